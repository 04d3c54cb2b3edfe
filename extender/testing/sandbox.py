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
from extender.engine.binding import Binding, Refused
from extender.engine.failures import AttemptError
from extender.engine.filtering import filter_one, run_filter, run_post_filter, run_pre_filter
from extender.engine.scoring import run_pre_score, run_score, totals
from extender.framework.protocols import Cluster, Handle
from extender.framework.records import Note, Record, discard
from extender.framework.status import Status
from extender.model.pod import Pod
from extender.schedconfig.profiles import ProfileConfig, parse_profiles, read_profiles

Json = Mapping[str, Any]


@dataclass
class Outcome:
    """What the plugins made of one pod."""

    feasible: list[str] = field(default_factory=list)
    statuses: dict[str, Status] = field(default_factory=dict)
    """For each rejected node."""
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
        if isinstance(profile, Mapping):
            configs = parse_profiles({"profiles": [profile]}, "profile")
        else:
            configs = read_profiles(Path(profile)) if profile else [ProfileConfig()]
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
        with self._engine.deciding(cycle.pod):
            candidates = cycle.cluster.nodes if nodes is None else cycle.cluster.select(nodes)
            run_pre_filter(cycle)
            filtered = run_filter(cycle, candidates)
            verdicts = zip(filtered.node_names, filtered.outcomes.tolist(), strict=True)
            outcome.statuses = {name: filtered.verdicts[index].status for name, index in verdicts if index}
            if feasible := candidates.where(filtered.outcomes == 0):
                scored = run_score(cycle, feasible, run_pre_score(cycle, feasible))
                names = outcome.feasible = feasible.names
                outcome.scores = {
                    each.plugin: dict(zip(names, each.normalized.tolist(), strict=True)) for each in scored.scores
                }
                outcome.totals = dict(zip(names, totals(scored).tolist(), strict=True))
            else:
                outcome.nominated = run_post_filter(cycle, filtered)
        outcome.notes = {record.key: record.value for record in records if isinstance(record, Note)}
        return outcome

    def schedule(self, pod: Json) -> str | None:
        """Bind the pod to its best node and return that, or None if no node fits."""
        if best := self.evaluate(pod).best:
            self.bind(pod, best)
        return best

    def bind(self, pod: Json, node_name: str) -> None:
        """Check the node, then run the hooks from reserve to post_bind. It blocks while permit waits."""
        cycle = self._engine.new_cycle(Pod.parse(pod), discard)
        self._memory.meet(cycle.pod)
        with self._engine.deciding(cycle.pod):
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


def evaluate(plugin: assembly.PluginSpec, pod: Json, *objects: Json | Iterable[Json] | Path | str) -> Outcome:
    """What one plugin makes of one pod in a cluster of these objects."""
    with Sandbox(*objects, plugins=[plugin]) as sandbox:
        return sandbox.evaluate(pod)
