"""Taints and tolerations."""

from collections.abc import Iterable

from extender.model.frozen import Value


class Toleration(Value, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: "Taint") -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        return self.operator == "Exists" or (self.operator == "Equal" and self.value == taint.value)


class Taint(Value, frozen=True):
    key: str
    value: str = ""
    effect: str = "NoSchedule"

    def tolerated_by(self, tolerations: Iterable[Toleration]) -> bool:
        return any(toleration.tolerates(self) for toleration in tolerations)
