"""An in-memory cluster with an engine on it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import msgspec

from extender import assembly
from extender.cluster.cache import key_of
from extender.cluster.manifests import manifests_in, read_manifests
from extender.cluster.memory import MemoryCluster
from extender.engine import filtering as dryrun
from extender.engine.binding import Binding, Refused
from extender.engine.filtering import filter_one, run_filter, run_post_filter, run_pre_filter
from extender.engine.guard import AttemptError
from extender.engine.scoring import run_pre_score, run_score, totals
from extender.errors import InputError, suggestion
from extender.framework.protocols import Cluster, Handle
from extender.framework.records import Note, Record, discard
from extender.framework.status import Status
from extender.model.node import Node
from extender.model.pod import Pod, PodInfo
from extender.schedconfig.profiles import parse_profiles, profiles_or_default

Json = Mapping[str, Any]


@dataclass
class Outcome:
    """What the plugins made of one pod."""

    feasible: list[str] = field(default_factory=list)
    statuses: dict[str, Status] = field(default_factory=dict)
    """For each rejected node."""
    rejected_by: dict[str, str] = field(default_factory=dict)
    """For each rejected node, the plugin that rejected it."""
    raw_scores: dict[str, dict[str, float]] = field(default_factory=dict)
    """Like `scores`, but before `normalize_score` and rounding."""
    scores: dict[str, dict[str, int]] = field(default_factory=dict)
    """From 0 to 100, by plugin and feasible node. A plugin that skipped is absent."""
    totals: dict[str, int] = field(default_factory=dict)
    """For each feasible node, the sum of its scores times their weights."""
    nominated: str = ""
    notes: dict[str, str] = field(default_factory=dict)

    @property
    def reasons(self) -> dict[str, str]:
        return {name: status.message for name, status in self.statuses.items()}

    @property
    def best(self) -> str | None:
        """The node with the highest total, and the first of them in a tie."""
        return max(self.totals, key=self.totals.__getitem__, default=None)


class Sandbox:
    """Takes manifests, lists of them, and paths of files or folders. A plugin's failure raises AttemptError.

    `profile` is one entry of a KubeSchedulerConfiguration's `profiles`, or the path of a whole one. The plugins are
    started at once; use the sandbox in a `with` block, or call `close`, if they need stopping.
    """

    def __init__(
        self,
        *objects: Json | Iterable[Json] | Path | str,
        plugins: Sequence[assembly.PluginSpec] = (),
        profile: Json | Path | str | None = None,
    ) -> None:
        if isinstance(plugins, str) or not isinstance(plugins, Iterable):
            raise InputError(f"plugins takes a list, as in plugins=[{plugins!r}]")
        if isinstance(profile, Mapping):
            configs = parse_profiles({"profiles": [profile]}, "profile")
        else:
            configs = profiles_or_default(profile)
        profiles = assembly.build_profiles(configs, plugins, assembly.BEHIND_KUBE_SCHEDULER)
        self._engine = assembly.memory_engine(profiles, ())
        assert isinstance(self._engine.backend, MemoryCluster)
        self._memory = self._engine.backend
        self.add(*objects)
        self._engine.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._engine.stop()

    @property
    def cluster(self) -> Cluster:
        return self._engine.cache.view

    @property
    def handle(self) -> Handle:
        return self._engine.handle

    def add(self, *objects: Json | Iterable[Json] | Path | str) -> None:
        """Create objects, or replace those of the same name."""
        for given in objects:
            if isinstance(given, Path | str):
                self._memory.load(read_manifests([Path(given)]))
            else:
                self._memory.load(manifests_in(given if isinstance(given, Mapping) else list(given), "objects"))

    def remove(self, *objects: Json) -> None:
        cache = self._engine.cache
        for manifest in manifests_in(objects, "objects"):
            if manifest.kind == "Pod":
                self._memory.evict(Pod.parse(msgspec.json.decode(manifest.json)))
            elif manifest.kind in cache.needs.watches:
                cache.remove(manifest.kind, key_of(cache.decode(manifest.kind, manifest.json)))

    def evaluate(self, pod: Json, nodes: Iterable[str] | None = None) -> Outcome:
        """Filter and score the named nodes, or all of them. Nothing changes."""
        records: list[Record] = []
        cycle = self._engine.new_cycle(Pod.parse(pod), records.append)
        outcome = Outcome()
        with self._engine.locked(cycle.pod):
            candidates = cycle.cluster.nodes if nodes is None else cycle.cluster.select(self._known(nodes))
            run_pre_filter(cycle)
            filtered = run_filter(cycle, candidates)
            for name, index in zip(filtered.node_names, filtered.outcomes.tolist(), strict=True):
                if index:
                    outcome.statuses[name] = filtered.verdicts[index].status
                    outcome.rejected_by[name] = filtered.verdicts[index].plugin
            if feasible := candidates.where(filtered.outcomes == 0):
                scored = run_score(cycle, feasible, run_pre_score(cycle, feasible))
                names = outcome.feasible = feasible.names
                for each in scored.scores:
                    outcome.raw_scores[each.plugin] = dict(zip(names, each.raw.tolist(), strict=True))
                    outcome.scores[each.plugin] = dict(zip(names, each.normalized.tolist(), strict=True))
                outcome.totals = dict(zip(names, totals(scored).tolist(), strict=True))
            else:
                outcome.nominated = run_post_filter(cycle, filtered).nominated or ""
        outcome.notes = {record.key: record.value for record in records if isinstance(record, Note)}
        return outcome

    def dry_run(
        self, pod: Json, node_name: str, *, without: Iterable[Json] = (), adding: Iterable[Json] = ()
    ) -> Status:
        """What the filters would say about the node with some pods taken off or put on, as preemption asks."""
        cycle = self._engine.new_cycle(Pod.parse(pod), discard)
        with self._engine.locked(cycle.pod):
            node, leaving = self._node(node_name), self._placed(without)
            run_pre_filter(cycle)
            return dryrun.dry_run(cycle, node, leaving, [Pod.parse(each) for each in adding]).status

    def review_victims(self, pod: Json, node_name: str, victims: Iterable[Json]) -> Status:
        """The first veto of evicting these pods for this one, or a success."""
        cycle = self._engine.new_cycle(Pod.parse(pod), discard)
        with self._engine.locked(cycle.pod):
            node, leaving = self._node(node_name), self._placed(victims)
            run_pre_filter(cycle)
            veto = dryrun.review_victims(cycle, node, leaving)
        return veto.status if veto else Status.success()

    def stored(self, pod: Json) -> PodInfo:
        """The pod as the cluster has it now, with its node and any labels and annotations that plugins wrote."""
        parsed = Pod.parse(pod)
        return self._memory.fetch_pod(parsed.namespace, parsed.name)

    def schedule(self, pod: Json) -> str | None:
        """Bind the pod to its best node and return that, or None if no node fits."""
        if best := self.evaluate(pod).best:
            self.bind(pod, best)
        return best

    def bind(self, pod: Json, node_name: str) -> None:
        """Check the node, then run the hooks from reserve to post_bind. It blocks while permit waits."""
        cycle = self._engine.new_cycle(Pod.parse(pod), discard)
        self._memory.meet(cycle.pod)
        with self._engine.locked(cycle.pod):
            if (node := cycle.cluster.node(node_name)) is None:
                raise AttemptError(f"there is no node {node_name}")
            if (
                cycle.pod.uid in self._engine.bindings
                or self._memory.fetch_pod(cycle.pod.namespace, cycle.pod.name).node_name
            ):
                raise AttemptError(f"pod {cycle.pod} has a node already")
            run_pre_filter(cycle)
            if (verdict := filter_one(cycle, node_name)).status.is_rejected:
                raise Refused("filter", verdict)
            binding = Binding(cycle, node, self._engine.bindings)
            binding.reserve()
            binding.permit()
        binding.finish()

    def _node(self, name: str) -> Node:
        if (node := self.cluster.node(name)) is None:
            raise InputError(f"there is no node {name}{suggestion(str(name), self.cluster.nodes.names)}")
        return node

    def _known(self, names: Iterable[str]) -> list[str]:
        listed = list(names)
        if isinstance(names, str) or not all(isinstance(name, str) for name in listed):
            raise InputError("nodes takes a list of names, as in nodes=['a']")
        return [self._node(name).name for name in dict.fromkeys(listed)]

    def _placed(self, pods: Iterable[Json]) -> list[PodInfo]:
        found = [self.stored(each) for each in pods]
        for pod in found:
            if not pod.node_name:
                raise InputError(f"pod {pod} is not on a node")
        return [pod.placed_on(pod.node_name, self._engine.cache.needs.pod_annotations) for pod in found]


def evaluate(plugin: assembly.PluginSpec, pod: Json, *objects: Json | Iterable[Json] | Path | str) -> Outcome:
    """What one plugin makes of one pod in a cluster of these objects."""
    with Sandbox(*objects, plugins=[plugin]) as sandbox:
        return sandbox.evaluate(pod)
