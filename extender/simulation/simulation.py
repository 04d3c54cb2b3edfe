"""The standalone scheduler on a cluster in memory and a virtual clock, and what it found."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

from extender.assembly import lenient, make_engine
from extender.cluster.admission import Admission
from extender.cluster.cache import Needs
from extender.cluster.manifests import Manifest
from extender.engine.clock import VirtualClock
from extender.engine.profile import Profile
from extender.kube.client import ApiClient
from extender.model import schema
from extender.model.pod import Pod, PodInfo
from extender.plugins.volumes.storage import WATCHES
from extender.scheduler import Failure, Observer, Recording, Scheduler
from extender.scheduler.extenders import Extenders
from extender.simulation.controllers import Budget, Controllers
from extender.simulation.initial_state import InitialState
from extender.simulation.objects import KINDS, Objects, read_snapshot
from extender.simulation.storage import Storage
from extender.simulation.warnings import warn_of_doubts

_UNDECIDED = "it was still waiting when nothing more could happen"


class Placement(schema.Partial, frozen=True):
    namespace: str
    name: str
    node: str | None
    message: str
    """Why the pod is pending; empty if it is placed."""
    workload: str


class Departure(schema.Partial, frozen=True):
    namespace: str
    name: str
    node: str | None
    message: str


class Victim(schema.Partial, frozen=True):
    namespace: str
    name: str
    node: str
    preemptor: str
    replacement: str | None
    """The name of the pod that its workload made in its place."""


class NodeUse(schema.Partial, frozen=True):
    name: str
    added: int
    """How many pods the simulation put there."""
    requested: dict[str, int]
    allocatable: dict[str, int]


class SimulationResult(schema.Partial, frozen=True):
    pods: list[Placement]
    victims: list[Victim]
    removed: list[Departure]
    """The pods of workloads that a file changed or scaled down."""
    nodes: list[NodeUse]

    @property
    def pending(self) -> list[Placement]:
        return [each for each in self.pods if each.node is None]


class Simulation(Observer):
    """Creating it reads the input, and raises InputError for what is wrong with it. It runs once."""

    def __init__(self, profiles: Sequence[Profile], files: Iterable[Manifest], client: ApiClient | None = None) -> None:
        needs = Needs.of(plugin for profile in profiles for plugin in profile.plugins)
        watches = needs.watches.values()
        unavailable: dict[str, str] = {}
        objects = Objects(
            read_snapshot(client, watches, unavailable) if client else (), files, {each.kind for each in watches}
        )
        admission = Admission(strict=True)
        admission.learn(entry.manifest for kind in KINDS for entry in objects.of_kind(kind))
        self._state = InitialState(objects, admission)
        self._controllers = Controllers(objects, self._state, admission)
        by_namespace = defaultdict(list)
        for member in self._state.members.values():
            by_namespace[member.pod.namespace].append(member.pod)
        self._budgets = [Budget(each, by_namespace[each.namespace]) for each in objects.of_kind("PodDisruptionBudget")]
        self._engine = make_engine(
            lenient(profiles), self._manifests(objects), clock=VirtualClock(), optional=[*WATCHES.values()]
        )
        self._cluster = self._engine.memory
        self._cluster.cache.unavailable.update(unavailable)
        self._storage = Storage(objects, self._cluster)
        warn_of_doubts(objects, self._state, self._controllers, self._engine.profiles, self._storage.missing)
        self._placements: dict[str, Placement] = {}
        self._victims: list[Victim] = []
        self._gone: set[str] = set()
        self._tried: set[str] = set()
        self._progress: Callable[[int, int], None] = lambda tried, total: None
        for pod in self._cluster.cache.pods.pending.values():
            if not pod.terminating:
                self._expect(pod)

    def run(
        self,
        seed: int = 0,
        recording: Recording | None = None,
        progress: Callable[[int, int], None] | None = None,
        extenders: Extenders | None = None,
    ) -> SimulationResult:
        """`progress` is told how many pods have been tried, and of how many."""
        self._progress = progress or self._progress
        self._cluster.cache.listeners.append(self._on_change)
        if extenders:
            extenders = extenders._replace(manifest_of=lambda pod: bytes(self._state.members[str(pod)].manifest.json))
        self._engine.start()
        try:
            Scheduler(
                self._engine, observer=self, recording=recording, takes=lambda pod: True, seed=seed, extenders=extenders
            ).run_until_idle()
            removed = [
                Departure(pod.namespace, pod.name, pod.node_name or None, reason)
                for pod, reason in self._controllers.removals
            ]
            return SimulationResult(list(self._placements.values()), list(self._victims), removed, self._node_use())
        finally:
            self._engine.stop()

    def placed(self, pod: Pod, node_name: str) -> None:
        self._note(pod, node_name, "")

    def failed(self, pod: Pod, failure: Failure) -> None:
        self._note(pod, None, failure.message)

    def gated(self, pod: Pod, message: str) -> None:
        self._note(pod, None, message)

    def preempted(self, victim: PodInfo, preemptor: Pod) -> None:
        if victim.uid not in self._gone:
            return  # It only waited on a permit, and is pending again.
        spent = [budget for budget in self._budgets if budget.covers(victim)]
        for budget in spent:
            budget.spend()
        changes = [budget.manifest for budget in spent]
        if successor := self._controllers.replace(victim):
            self._placements.pop(victim.uid, None)
            self._tried.discard(victim.uid)
            if not successor.pod.node_name:
                self._expect(successor.pod)
            changes.append(successor.manifest)
        elif victim.uid in self._placements:
            self._note(victim, None, f"preempted by {preemptor}")
        replacement = successor.pod.name if successor else None
        self._victims.append(Victim(victim.namespace, victim.name, victim.node_name, str(preemptor), replacement))
        self._engine.clock.run_async(partial(self._cluster.load, changes))

    def _on_change(self, kind: str, old: PodInfo | None, new: PodInfo | None) -> None:
        if kind == "Pod" and old is not None and new is None:
            self._gone.add(old.uid)
            if old.uid in self._placements:
                self._note(old, None, "it was evicted by a plugin")

    def _expect(self, pod: PodInfo) -> None:
        if pod.volumes and isinstance(pod, Pod):
            self._storage.make_claims(pod, *self._controllers.claim_templates(pod))
        self._placements[pod.uid] = Placement(
            pod.namespace, pod.name, None, _UNDECIDED, self._controllers.workload_of(pod)
        )

    def _note(self, pod: PodInfo, node_name: str | None, message: str) -> None:
        workload = self._controllers.workload_of(pod)
        self._placements[pod.uid] = Placement(pod.namespace, pod.name, node_name, message, workload)
        self._tried.add(pod.uid)
        self._progress(len(self._tried), len(self._placements))

    def _manifests(self, objects: Objects) -> Iterator[Manifest]:
        yield from self._controllers.replica_sets()
        for kind in KINDS:
            if kind not in ("Node", "Pod", "PodDisruptionBudget"):
                yield from (entry.manifest for entry in objects.of_kind(kind))
        yield from objects.others
        yield from (budget.manifest for budget in self._budgets)
        yield from self._state.manifests()

    def _node_use(self) -> list[NodeUse]:
        requested: dict[str, Counter[str]] = defaultdict(Counter)
        for pod in self._cluster.cache.pods.placed.values():
            requested[pod.node_name].update({**pod.requests, "pods": 1})
        added = Counter(each.node for each in self._placements.values())
        return [
            NodeUse(node.name, added[node.name], _by_name(requested[node.name]), _by_name(node.allocatable))
            for node in self._state.nodes.values()
        ]


def _by_name(amounts: Mapping[str, int]) -> dict[str, int]:
    return dict(sorted(amounts.items()))
