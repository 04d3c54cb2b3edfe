"""Changes in the cluster, and whether one is worth another attempt."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from extender.engine.failures import plugin_failure
from extender.framework.events import Action, ClusterEvent
from extender.model.pod import Pod

Wakers: TypeAlias = tuple[ClusterEvent, ...]
"""What a rejected pod is waiting for."""

ANY_CHANGE = ClusterEvent("*")


class Change(NamedTuple):
    kind: str
    old: Any
    new: Any

    def matching(self, wakers: Wakers) -> list[ClusterEvent]:
        action = Action.ADD if self.old is None else Action.DELETE if self.new is None else Action.UPDATE
        return [each for each in wakers if each.kind in (self.kind, ANY_CHANGE.kind) and action in each.actions]

    def helps(self, pod: Pod, matching: Sequence[ClusterEvent]) -> bool:
        if self.kind == "Pod" and self.new is None and self.old.uid == pod.uid:
            return False  # The room that it has just given up itself.
        return any(self._hinted(event, pod) for event in matching)

    def _hinted(self, event: ClusterEvent, pod: Pod) -> bool:
        try:
            return event.hint is None or bool(event.hint(pod, self.old, self.new))
        except Exception as error:
            plugin_failure(getattr(event.hint, "__qualname__", "code"), "a hint", error)
            return True  # An attempt too many is better than a pod left waiting.


def differs(old: Pod, new: Pod) -> bool:
    """Whether more changed than the status, which the scheduler writes itself."""
    return (old.labels, old.annotations, old.raw.get("spec")) != (new.labels, new.annotations, new.raw.get("spec"))
