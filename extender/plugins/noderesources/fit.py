import re
from collections.abc import Iterator, Sequence
from typing import Annotated

import numpy as np
from marshmallow import validate

from extender import Action, Cause, ClusterEvent, Cycle, Handle, Node, Nodes, Plugin, Pod, PodInfo, Rejection, Status
from extender.plugins.causes import described, joined
from extender.plugins.devices.extended import backing_class, free_devices
from extender.plugins.noderesources.explaining import lowerings, shortage
from extender.plugins.noderesources.strategies import ScoringStrategy
from extender.plugins.noderesources.usage import (
    BASIC,
    CPU_AND_MEMORY,
    POD_COUNT,
    Amounts,
    allocatable,
    is_extended,
    is_scalar,
    requested,
    usages,
)
from extender.text import counted

_WORD = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?\Z"
_NAME = validate.Regexp(
    re.compile(rf"([a-z0-9]([-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_WORD}"), error="must be a name such as example.com/gpu"
)
_GROUP = validate.Regexp(_WORD, error="must be the part of a name before the slash, such as example.com")
_TOO_MANY_PODS = Status.unschedulable("Too many pods")


class NodeResourcesFit(Plugin):
    """Keeps a pod off nodes that lack room for its requests, and scores nodes by how full they would be."""

    ignored_resources: Sequence[Annotated[str, _NAME]] | None = ()
    ignored_resource_groups: Sequence[Annotated[str, _GROUP]] | None = ()
    scoring_strategy: ScoringStrategy = ScoringStrategy("LeastAllocated")

    reads_pods = True
    counts_devices = False
    """Whether a DeviceClass can back a resource. That takes kube-scheduler, which makes the claim."""

    def start(self, handle: Handle) -> None:
        requested.prepare(handle.cluster.nodes)

    def events_to_register(self) -> list[ClusterEvent]:
        return [
            ClusterEvent("Pod", Action.UPDATE | Action.DELETE, _makes_room),
            ClusterEvent("Node", Action.ADD | Action.UPDATE, self._offers_more),
        ]

    def pre_filter(self, cycle: Cycle) -> Status | None:
        """There is nothing to prepare, but kube-scheduler's profiles may name this plugin at preFilter."""

    def filter_nodes(self, cycle: Cycle, nodes: Nodes) -> Iterator[Rejection]:
        yield from Rejection.merged(self._shortages(cycle, nodes))

    def explain(self, cycle: Cycle, nodes: Nodes, status: Status) -> Cause | None:
        pod, causes, free = cycle.pod, [], {}
        if _TOO_MANY_PODS.message in status.reasons:
            limits = allocatable(nodes, "pods").tolist()
            cause = described(nodes, limits, lambda most: f"is full at {counted(most, 'pod')}")
            causes.append(cause._replace(by_node=cause.by_node or dict.fromkeys(nodes.names, cause.summary)))
        nominated = [
            (position, other)
            for position, name in enumerate(nodes.names if self.handle.nominated_pods() else ())
            for other in self.handle.nominated_pods(name)
            if other.priority >= pod.priority and other.uid != pod.uid
            if all(each.uid != other.uid for each in nodes[position].pods)  # A trial may have put it there.
        ]
        for name in self._checked(pod):
            if f"Insufficient {name}" in status.reasons:
                promised = np.zeros(len(nodes), np.int64)
                for position, other in nominated:
                    promised[position] += other.requests[name]
                backed = self._free_with_devices(cycle, nodes, name)
                room = allocatable(nodes, name) - requested(nodes, name) if backed is None else backed
                free[name] = (room - promised).clip(0)
                listed = backed is not None or bool(allocatable(cycle.cluster.nodes, name).any())
                causes.append(shortage(pod, name, nodes, free[name], promised, listed))
        whole = joined(causes)
        only_amounts = free and _TOO_MANY_PODS.message not in status.reasons
        return whole._replace(changes=lowerings(pod, free)) if whole and only_amounts else whole

    def pre_score(self, cycle: Cycle, nodes: Nodes) -> Status | None:
        """The same for preScore."""

    def score_nodes(self, cycle: Cycle, nodes: Nodes) -> Amounts:
        resources = self.scoring_strategy.resources or CPU_AND_MEMORY
        # kube-scheduler 1.34 leaves out this pod's pod-level requests here, though not those of the placed pods.
        wanted = cycle.pod.container_scoring_requests
        return self.scoring_strategy.scores(usages(nodes, resources, wanted, assuming=True), len(nodes))

    def _shortages(self, cycle: Cycle, nodes: Nodes) -> Iterator[Rejection]:
        pod = cycle.pod
        yield _TOO_MANY_PODS.where(requested(nodes, POD_COUNT) >= allocatable(nodes, "pods"))
        for name in self._checked(pod):
            amount, capacity = pod.requests[name], allocatable(nodes, name)
            short = capacity - requested(nodes, name) < amount
            if not np.count_nonzero(short):
                continue
            hopeless = capacity < amount
            if (free := self._free_with_devices(cycle, nodes, name)) is not None:
                short = free < amount
                hopeless &= short  # As in kube-scheduler, preemption frees no device.
            yield Status.unschedulable(reason := f"Insufficient {name}").where(short)
            yield Status.unresolvable(reason).where(hopeless)

    def _free_with_devices(self, cycle: Cycle, nodes: Nodes, name: str) -> Amounts | None:
        """None unless a DeviceClass backs the resource. A node that lists it has a device plugin for it instead."""
        if not (self.counts_devices and (device_class := backing_class(cycle.cluster, name))):
            return None
        capacity = allocatable(nodes, name)
        free: Amounts = capacity - requested(nodes, name)
        unlisted = capacity == 0
        free[unlisted] = free_devices(cycle, nodes.where(unlisted), name, device_class)
        return free

    def _checked(self, pod: Pod) -> list[str]:
        others = sorted(name for name in pod.requests if name not in BASIC and self._counts(name))
        return [name for name in (*BASIC, *others) if pod.requests[name]]

    def _counts(self, name: str) -> bool:
        ignored = name in (self.ignored_resources or ()) or name.split("/")[0] in (self.ignored_resource_groups or ())
        return is_scalar(name) and not (ignored and is_extended(name))

    def _offers_more(self, pod: Pod, old: Node | None, new: Node) -> bool:
        names = self._checked(pod)
        if any(new.allocatable[name] < pod.requests[name] for name in names):
            return False
        return old is None or any(new.allocatable[name] > old.allocatable[name] for name in ("pods", *names))


def _makes_room(pod: Pod, old: PodInfo, new: PodInfo | None) -> bool:
    if not old.node_name and old.uid != pod.uid:
        return False
    if new is None:
        return bool(old.node_name)
    return any(new.requests[name] < old.requests[name] for name in pod.requests | old.requests)
