"""Asking what would happen in a cluster that is a little different. The caller holds the cache's lock."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Self

from extender.cluster.cache import reads_placed_pods
from extender.engine.binding import Refused
from extender.engine.cycle import ActiveCycle, is_final, trial_cycle
from extender.engine.filtering import UNKNOWN_NODE, pre_filter_with, run_filter, run_pre_filter
from extender.engine.guard import AttemptError
from extender.engine.runtime import Runtime
from extender.framework.plugin import Plugin
from extender.framework.records import Verdict
from extender.framework.status import Code, Status
from extender.model.node import Node
from extender.model.pod import Pod, PodInfo


class Reservation:
    """What the plugins would claim for a pod, held until `release`. `cycle` is on trial, and has passed the node.

    Creating it raises AttemptError if a plugin refuses.
    """

    def __init__(self, cycle: ActiveCycle, node: Node) -> None:
        self._cycle, self.node = cycle, node
        try:
            with cycle.engine.rehearsal():
                for plugin in cycle.profile.reversible:
                    if (status := cycle.run(plugin, "reserve", node)).is_rejected:
                        raise Refused("reserve", Verdict(plugin.name, status))
        except BaseException:
            self.release()
            raise

    def release(self) -> None:
        with self._cycle.engine.rehearsal():
            for plugin in reversed(self._cycle.profile.reversible):
                with suppress(AttemptError), self._cycle.running(plugin, "unreserve"):
                    plugin.unreserve(self._cycle, self.node)


class Fork:
    """The cluster with some changes, which everything sees until the `with` block ends. Forks can be nested."""

    def __init__(self, engine: Runtime) -> None:
        self._cache = engine.cache
        self._undo = ExitStack()

    def __enter__(self) -> Self:
        self._outer, self._cache.fork = self._cache.fork, self._undo
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()
        self._cache.fork = self._outer

    def commit(self) -> None:
        """Leave the changes so far to the fork around this one."""
        assert self._outer is not None
        self._outer.enter_context(self._undo.pop_all())

    def remove(self, pods: Iterable[PodInfo]) -> None:
        self._undo.enter_context(self._cache.pods.overlay([pod.uid for pod in pods]))

    def add(self, pods: Iterable[PodInfo]) -> None:
        """Each has its node's name."""
        self._undo.enter_context(self._cache.pods.overlay((), pods))

    def place(self, cycle: ActiveCycle, node: Node) -> None:
        """Put the cycle's pod on the node with what the plugins reserve for it; or raise AttemptError."""
        with Fork(cycle.engine) as step:
            with beside_nominees(cycle, node) as crowded:
                step.add([cycle.pod.placed_on(node.name, self._cache.needs.pod_annotations)])
                step._undo.callback(Reservation(cycle, crowded).release)
            step.commit()

    def set_node(self, node: Node) -> None:
        """Add it, or put it in the place of its namesake."""
        table = self._cache.table
        row = table.present.get(node.name)
        self._undo.callback(table.set_node, node.name, None if row is None else table.bare[row])
        table.set_node(node.name, node)


def dry_run(cycle: ActiveCycle, node: Node, without: Sequence[PodInfo] = (), adding: Sequence[PodInfo] = ()) -> Verdict:
    """What the filters would say about the node with other pods on it. `cycle` has been through pre_filter."""
    if nominees := cycle.engine.nominator.ahead_of(cycle.pod, node.name):
        crowded = filter_changed(cycle, node, without, adding, nominees)
        if not crowded.status.is_success:
            return crowded
    # Nominees may never arrive, so the pod's affinity cannot rest on them.
    return filter_changed(cycle, node, without, adding)


@contextmanager
def reserving(engine: Runtime, nominees: Sequence[Pod], node: Node) -> Iterator[Node]:
    """The node with its nominees on it, each with what the plugins would reserve for it."""
    view, annotations = engine.cache.view, engine.cache.needs.pod_annotations
    with ExitStack() as held:
        for pod in nominees:
            cycle, before = trial_cycle(engine, pod), view.node(node.name)
            if cycle.profile.reversible:
                run_pre_filter(cycle)
                run_filter(cycle, view.select([node.name]))
            held.enter_context(engine.cache.pods.overlay((), [pod.placed_on(node.name, annotations)]))
            if before and cycle.profile.reversible and not cycle.is_hopeless:
                with suppress(AttemptError):  # It still takes up its room.
                    held.callback(Reservation(cycle, before).release)
        yield view.node(node.name) or node


def beside_nominees(cycle: ActiveCycle, node: Node) -> AbstractContextManager[Node]:
    """For `reserve`, which must leave them what the filters did."""
    nominees = cycle.engine.nominator.ahead_of(cycle.pod, node.name) if cycle.profile.reversible else []
    return reserving(cycle.engine, nominees, node) if nominees else nullcontext(node)


def filter_changed(
    cycle: ActiveCycle, node: Node, without: Sequence[PodInfo], adding: Sequence[PodInfo], nominees: Sequence[Pod] = ()
) -> Verdict:
    """One half of a dry run."""
    placed = cycle.cache.pods.placed
    arriving = [pod.placed_on(node.name, cycle.cache.needs.pod_annotations) for pod in (*adding, *nominees)]
    # Only a pod that is counted now can stop being counted, and one that moves here leaves its old node.
    leaving = {pod.uid: placed[pod.uid] for pod in (*without, *arriving) if pod.uid in placed}.values()
    changes = [("remove_pod", pod) for pod in leaving] + [("add_pod", pod) for pod in arriving]
    trial = cycle.clone()
    with Fork(cycle.engine) as fork:
        fork.remove(leaving)
        fork.add(arriving[: len(adding)])
        if nominees:
            fork._undo.enter_context(reserving(cycle.engine, nominees, node))
        for plugin in trial.profile.at["pre_filter"] if changes else ():
            _catch_up(trial, plugin, changes)
        record = run_filter(trial, trial.cluster.select([node.name]))
    return record.verdicts[int(record.outcomes[0])] if record.node_names else Verdict("", UNKNOWN_NODE)


def _catch_up(trial: ActiveCycle, plugin: Plugin, changes: Sequence[tuple[str, PodInfo]]) -> None:
    """Bring what the plugin's pre_filter wrote into line with the changed pods."""
    if (result := trial.pre_filtered.get(plugin)) is None or is_final(result):
        return
    incremental = all(plugin.implements(hook) for hook, _ in changes)
    prepared = not isinstance(result, Status) or result.code == Code.SUCCESS
    if incremental and prepared:
        for hook, pod in changes:
            node = trial.cluster.node(pod.node_name)
            if node is not None and (status := trial.run(plugin, hook, pod, node)).is_rejected:
                trial.pre_filtered[plugin] = status
    elif reads_placed_pods(plugin):
        pre_filter_with(trial, plugin)
