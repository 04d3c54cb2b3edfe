"""Gangs: pods that are bound together or not at all."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

from cachetools import FIFOCache
from marshmallow import validate

from extender import Action, ClusterEvent, Cycle, Handle, Node, Plugin, Pod, PodInfo, Status, format_duration, tally
from extender.plugins.hints import own_change

NAME = "pod-group.scheduling.sigs.k8s.io/name"
MIN_AVAILABLE = "pod-group.scheduling.sigs.k8s.io/min-available"
_MOST_REMEMBERED_GANGS = 1000


class Gang(NamedTuple):
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"gang {self.namespace}/{self.name}"


@dataclass(eq=False)
class _Round:
    """One try at gathering a gang. Its members stand or fall together, and a later round is not affected."""

    gang: Gang
    needed: int = 0
    gathered: int = 0
    members: dict[str, PodInfo] = field(default_factory=dict)


@tally
def _placed_members(pod: PodInfo) -> Iterator[tuple[Gang, int]]:
    if (gang := _gang_of(pod)) and not pod.terminating:
        yield gang, 1


class Coscheduling(Plugin):
    """Binds no member of a gang until enough of them are reserved or bound."""

    reads_pods = True

    permit_waiting_time_seconds: Annotated[float, validate.Range(0, 900, min_inclusive=False)] = 10

    def start(self, handle: Handle) -> None:
        self._gathering: dict[Gang, _Round] = {}
        self._sent_back: FIFOCache[Gang, dict[str, PodInfo]] = FIFOCache(_MOST_REMEMBERED_GANGS)
        self._giving_way: dict[Gang, dict[str, Pod]] = {}

    def events_to_register(self) -> list[ClusterEvent]:
        # A member that is merely reserved is no event; `permit` wakes the others itself.
        return [
            ClusterEvent("Pod", Action.ADD | Action.UPDATE, _member_was_bound),
            own_change(lambda pod: (pod.labels.get(NAME), pod.labels.get(MIN_AVAILABLE))),
        ]

    def pre_filter(self, cycle: Cycle) -> Status | None:
        return _label_fault(cycle.pod)

    def permit(self, cycle: Cycle, node: Node) -> Status | None:
        pod, gang = cycle.pod, _gang_of(cycle.pod)
        if (fault := _label_fault(pod)) or gang is None:
            return fault
        if gang in self._giving_way:
            self._giving_way[gang][pod.uid] = pod
            return Status.unschedulable(f"{gang} is giving way to other gangs after its timeout")
        placed = int(_placed_members(cycle.cluster.nodes, gang).sum())
        current = self._round_of(gang, placed)
        leaving = self._recall(gang, pod)
        cycle.state.write(self, current)
        current.members[pod.uid] = pod.placed_on(node.name)
        current.needed = max(current.needed, int(pod.labels[MIN_AVAILABLE]))
        # Without a cluster only the last request's nodes are known, and the round may have members on others.
        current.gathered = max(placed - leaving, len(current.members))
        if current.gathered >= current.needed:
            del self._gathering[gang]
            # Not at once, since a later plugin's `permit` may still refuse this member.
            self.handle.call_later(0, lambda: self._release(current))
            return None
        if len(current.members) == 1:
            # This timer comes before any member's own, and no member can arrive while it runs.
            self.handle.call_later(self.permit_waiting_time_seconds, lambda: self._at_deadline(current))
        return Status.wait(self.permit_waiting_time_seconds)

    def unreserve(self, cycle: Cycle, node: Node) -> None:
        gang = _gang_of(cycle.pod)
        # A member that failed before our `permit` has no round of its own.
        if gang and (failed := cycle.state.read(self, self._gathering.get(gang))):
            failed.members.pop(cycle.pod.uid, None)
            self._break_up(failed, _lost(gang, cycle.pod))

    def _round_of(self, gang: Gang, placed: int) -> _Round:
        current = self._gathering.get(gang)
        if current and max(placed, len(current.members) + 1) >= current.needed:
            # It looks complete, but something else may have rejected a member whose `unreserve` is yet to run.
            rejected = (each for each in current.members.values() if not self.handle.waiting_pod(each.uid))
            if member := next(rejected, None):
                self._break_up(current, _lost(gang, member))
        return self._gathering.setdefault(gang, _Round(gang))

    def _recall(self, gang: Gang, arriving: Pod) -> int:
        """Have the members of failed rounds tried again. Returns how many have not left their nodes yet."""
        others = self._sent_back.pop(gang, {})
        others.pop(arriving.uid, None)
        self.handle.activate(list(others.values()))
        if leaving := {uid: member for uid, member in others.items() if self._holds_node(member)}:
            self._sent_back[gang] = leaving
        return len(leaving)

    def _holds_node(self, member: PodInfo) -> bool:
        node = self.handle.cluster.node(member.node_name)
        return node is not None and any(each.uid == member.uid for each in node.pods)

    def _release(self, complete: _Round) -> None:
        for uid in complete.members:
            if waiting := self.handle.waiting_pod(uid):
                waiting.allow(self.name)

    def _at_deadline(self, due: _Round) -> None:
        if self._gathering.get(due.gang) is not due:
            self._release(due)  # If it became whole at the last moment, its members' own timers must not come first.
            return
        waited = format_duration(self.permit_waiting_time_seconds)
        count = f"{due.gathered} of the {due.needed} members that it needs"
        self._break_up(due, f"rejected due to timeout after waiting {waited}: {due.gang} had {count}")
        if self._gathering:
            self._give_way(due.gang)

    def _give_way(self, gang: Gang) -> None:
        """Gangs that share room enough for only one of them would otherwise split it again on every try."""
        self._giving_way[gang] = {}
        self.handle.call_later(
            self.permit_waiting_time_seconds, lambda: self.handle.activate(self._giving_way.pop(gang).values())
        )

    def _break_up(self, failed: _Round, reason: str) -> None:
        """Reject the members that still wait, which after a release are those that another plugin holds."""
        released = self._gathering.get(failed.gang) is not failed
        if not released:
            del self._gathering[failed.gang]
        members, failed.members = failed.members, {}
        for uid, member in members.items():
            if waiting := self.handle.waiting_pod(uid):
                waiting.reject(self.name, reason)
            if waiting or not released:
                self._sent_back.setdefault(failed.gang, {})[uid] = member


def _gang_of(pod: PodInfo) -> Gang | None:
    return Gang(pod.namespace, name) if (name := pod.labels.get(NAME)) else None


def _label_fault(pod: Pod) -> Status | None:
    name, size = pod.labels.get(NAME), pod.labels.get(MIN_AVAILABLE)
    if name is None and size is None:
        return None
    if not name:
        return Status.unresolvable(f"a member of a gang needs the gang's name in the label {NAME}")
    if size is None:
        return Status.unresolvable(f"a member of a gang needs the label {MIN_AVAILABLE}")
    if not (size.isascii() and size.isdecimal() and len(size) < 64 and int(size) > 0):
        return Status.unresolvable(f"the label {MIN_AVAILABLE} must be a whole number from 1 up, not {size!r}")
    return None


def _lost(gang: Gang, member: PodInfo) -> str:
    return f"{gang} was sent back, since its member {member.name} lost its node"


def _member_was_bound(pod: Pod, old: PodInfo | None, new: PodInfo) -> bool:
    def counts(other: PodInfo | None) -> bool:
        return other is not None and bool(other.node_name) and _gang_of(other) == _gang_of(pod)

    return _gang_of(pod) is not None and counts(new) and not counts(old)
