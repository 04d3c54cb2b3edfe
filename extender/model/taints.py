"""Taints and tolerations."""

from collections.abc import Iterable

from extender.model.frozen import Value
from extender.model.selectors import int64


class Toleration(Value, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: "Taint") -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator in ("Gt", "Lt"):
            own, other = int64(self.value), int64(taint.value)
            # Unlike in a selector, a plus sign or a leading zero makes it no number.
            if own is None or other is None or (str(own), str(other)) != (self.value, taint.value):
                return False
            return other > own if self.operator == "Gt" else other < own
        return self.operator == "Exists" or (self.operator == "Equal" and self.value == taint.value)


class Taint(Value, frozen=True):
    key: str
    value: str = ""
    effect: str = "NoSchedule"

    def tolerated_by(self, tolerations: Iterable[Toleration]) -> bool:
        return any(toleration.tolerates(self) for toleration in tolerations)
