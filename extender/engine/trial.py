"""Placing groups of pods for a moment, to see which would fit. The caller holds the cache's lock."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

from extender.engine import steps
from extender.engine.cycle import ActiveCycle
from extender.engine.guard import AttemptError
from extender.engine.profile import Profile
from extender.framework.nodes import Nodes
from extender.framework.protocols import Claimant, Fit
from extender.framework.records import discard
from extender.framework.status import Code
from extender.model.node import Node
from extender.model.pod import Pod, PodInfo

if TYPE_CHECKING:
    from extender.engine.engine import Engine

_MOST_TRIES = 8
_MOST_MISSES = 16


def fit_together(engine: "Engine", before: Sequence[Profile], groups: Iterable[tuple[Sequence[Pod], int]]) -> list[Fit]:
    with ExitStack() as kept:
        return [_fit(engine, before, pods, needed, kept) for pods, needed in groups]


def _fit(engine: "Engine", before: Sequence[Profile], pods: Sequence[Pod], needed: int, kept: ExitStack) -> Fit:
    left = [pod for pod in pods if pod.uid not in engine.cache.pods.placed]
    needed -= len(pods) - len(left)
    left.sort(key=lambda pod: (not engine.nominator.node_of(pod.uid), -pod.requests["cpu"], -pod.requests["memory"]))
    used: set[str] = set()
    for _ in range(_MOST_TRIES):
        with ExitStack() as changes:
            trial = _Trial(engine, before, used, changes)
            if trial.place(left, needed):
                # Their room is for this group alone, and not for the next.
                changes.enter_context(engine.cache.pods.overlay((), trial.victims))
                kept.enter_context(changes.pop_all())
                return Fit("", _packing(pods, engine.cache.pods.placed))
        if not (trial.nodes and trial.missed):
            break
        # Another order, or another first node, matters only to pods that differ, have volumes or must be together.
        first, missed = left[0], trial.missed[0]
        if not (missed.pod_affinity.required or missed.volumes) and _shape(first) == _shape(missed):
            break
        used.update(trial.nodes)
        left = [missed, *(pod for pod in left if pod is not missed)]
    return Fit(", ".join(sorted(trial.reasons)) or "no nodes are available", {})


def _packing(pods: Sequence[Pod], placed: Mapping[str, PodInfo]) -> dict[frozenset[str], list[str]]:
    shapes, alike = [_shape(pod) for pod in pods], defaultdict[int, list[str]](list)
    for pod, shape in zip(pods, shapes, strict=True):
        alike[shapes.index(shape)].append(pod.uid)
    return {frozenset(uids): sorted(placed[uid].node_name for uid in uids if uid in placed) for uids in alike.values()}


def _shape(pod: Pod) -> object:
    affinity = (pod.raw.get("spec") or {}).get("affinity")
    return pod.requests, pod.node_selector, pod.tolerations, affinity, pod.host_ports, len(pod.volumes)


class _Trial:
    """One try for one group, which closing `changes` undoes."""

    _cycle: ActiveCycle

    def __init__(self, engine: "Engine", before: Sequence[Profile], avoided: set[str], changes: ExitStack) -> None:
        self.nodes: list[str] = []
        self.missed: list[Pod] = []
        self.victims: list[PodInfo] = []
        self.reasons: set[str] = set()
        self._engine, self._before, self._avoided, self._changes = engine, before, avoided, changes

    def place(self, pods: Sequence[Pod], needed: int) -> bool:
        cache = self._engine.cache
        for pod in pods:
            if len(self.nodes) >= needed or len(self.missed) > min(len(pods) - needed, _MOST_MISSES):
                break
            try:
                if node_name := self._node_for(pod):
                    self._claim(cache.view.select([node_name])[0])
            except AttemptError as error:
                node_name = ""
                self.reasons.add(str(error))
            if node_name:
                self.nodes.append(node_name)
                self._changes.enter_context(
                    cache.pods.overlay((), [pod.placed_on(node_name, cache.needs.pod_annotations)])
                )
            else:
                self.missed.append(pod)
        return len(self.nodes) >= needed

    def _claim(self, node: Node) -> None:
        """For the pod that has just passed the filters."""
        for plugin in (each for each in self._cycle.profile.at["reserve"] if isinstance(each, Claimant)):
            with self._cycle.running(plugin, "trial_patches"):
                for kind, target, patch in plugin.trial_patches(self._cycle, node):
                    # Undone by assuming it as it was. To forget it would announce a change, and start another trial.
                    self._changes.callback(self._engine.cache.assume, kind, target)
                    self._engine.handle.assume_object(kind, target, patch)

    def _node_for(self, pod: Pod) -> str:
        cache, profiles = self._engine.cache, [*self._before, self._engine.profile_for(pod)]
        feasible, curable = self._filter(pod, profiles, cache.view.nodes)
        if len(feasible):
            fresh = feasible if self.nodes else feasible.where(~feasible.named(self._avoided))
            return (fresh if len(fresh) else feasible)[0].name
        preempts = (pod.raw.get("spec") or {}).get("preemptionPolicy") != "Never"
        if not (preempts and any(each.at["post_filter"] for each in profiles)):
            return ""
        nominated = self._engine.nominator.node_of(pod.uid)
        for node in sorted((node for nodes in curable for node in nodes), key=lambda node: node.name != nominated):
            if lower := [each for each in node.pods if each.priority < pod.priority]:
                with ExitStack() as eviction:
                    eviction.enter_context(cache.pods.overlay(each.uid for each in lower))
                    if len(self._filter(pod, profiles, cache.view.select([node.name]))[0]):
                        self._changes.enter_context(eviction.pop_all())
                        self.victims += lower
                        return node.name
        return ""

    def _filter(self, pod: Pod, profiles: Sequence[Profile], nodes: Nodes) -> tuple[Nodes, list[Nodes]]:
        """The nodes that pass, and those on which preemption might help."""
        curable, reasons = [], set[str]()
        for profile in profiles:
            cycle = self._cycle = ActiveCycle(self._engine, pod, profile, discard)
            record, feasible, _ = steps.filter_nodes(cycle, nodes, nominated_first=True, post_filter=False)
            for number, verdict in enumerate(record.verdicts):
                reasons.update(verdict.status.reasons)
                if verdict.status.code == Code.UNSCHEDULABLE and len(record.outcomes) == len(nodes):
                    curable.append(nodes.where(record.outcomes == number))
            if not len(nodes := feasible):
                self.reasons |= reasons
                break
        return nodes, curable
