"""The standalone scheduler on a cluster in memory and a virtual clock, with the controllers that answer it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from extender import findings
from extender.assembly import lenient, make_engine, needs_of
from extender.engine.clock import VirtualClock
from extender.engine.profile import Profile
from extender.manifests.files import Manifest
from extender.model.pod import Pod, PodInfo
from extender.plugins import devices
from extender.plugins.coscheduling.gangs import POD_GROUPS
from extender.plugins.devices.allocator import TIMED_OUT
from extender.plugins.volumes.storage import WATCHES
from extender.scheduler import Failure, Observer, Recording, Scheduler
from extender.scheduler.extenders import Extenders
from extender.simulation.apiserver.initial_state import InitialState, Removal, SimulatedPod
from extender.simulation.apiserver.objects import KINDS, Objects, StoredObject
from extender.simulation.apiserver.quotas import Quotas
from extender.simulation.apiserver.validation import Validation, suggest_tolerations
from extender.simulation.apiserver.webhooks import Webhooks
from extender.simulation.checks import PodChecks
from extender.simulation.controllers.budgets import DisruptionController
from extender.simulation.controllers.devices import ResourceClaims
from extender.simulation.controllers.disruptions import belongs_to_node, displaced, select_nodes
from extender.simulation.controllers.drain import Drain
from extender.simulation.controllers.manager import Controllers
from extender.simulation.controllers.storage import Storage
from extender.simulation.report.result import Departure, Placement, SimulationResult, Victim
from extender.simulation.report.usage import Usage
from extender.simulation.scenario import Scenario, read_input

_UNDECIDED = "it was still waiting when nothing more could happen"


class Simulation(Observer):
    """It runs once. Creating it raises InputError for what is wrong with the input, which may be `given` as read."""

    def __init__(
        self,
        profiles: Sequence[Profile],
        scenario: Scenario,
        expect: Callable[[int], None] = lambda work: None,
        given: InitialState | None = None,
    ) -> None:
        self._scenario = scenario
        given = given or read_input(profiles, scenario)
        added = [*scenario.added_parts, *scenario.added_nodes]
        self.state = state = given.fork(added, starting_get_ready=scenario.starting_get_ready)
        objects = state.objects
        answered = scenario.dry_run.answered if scenario.dry_run else None
        self._webhooks = Webhooks(scenario.snapshot.manifests, scenario.files, scenario.namespace, answered)
        state.lose(select_nodes("--lose", scenario.lose, given.nodes))
        if select_nodes("--lose", scenario.lose, state.nodes | given.nodes) - state.lost:
            cause = "the added nodes match --lose too, but count as working"
            findings.doubt("added-nodes-lost", "", cause, "Change the labels of the Node in --add-nodes.")
        state.cordon(select_nodes("--drain", scenario.drain, given.nodes))
        listed = KINDS.keys() - scenario.snapshot.unavailable.keys() if scenario.snapshot.manifests else ()
        self._validation = Validation(objects, state.admission, listed, asked=bool(scenario.dry_run))
        self._quotas = Quotas(objects, state.members.values(), asked=bool(scenario.dry_run))
        self._controllers = Controllers(state, expect, scenario.idle)
        self._budgets = DisruptionController(state, self._controllers.by_pod)
        self._drain = Drain(state, self._budgets)
        self._clock = VirtualClock()
        self._engine = make_engine(
            lenient(profiles),
            self._manifests(objects),
            clock=self._clock,
            optional=[*WATCHES.values(), *devices.WATCHES],
        )
        self._cluster = self._engine.memory
        for node in state.nodes.values():
            self._cluster.add("Node", node, node.json)
        self._cluster.cache.unavailable.update(scenario.snapshot.unavailable)
        self._storage = Storage(objects, self._cluster, state.nodes.values())
        self._usage = Usage(state.nodes, self._clock)
        self._checks = PodChecks(state, self._usage, self._engine.profiles, self._storage.missing)
        self._claims = ResourceClaims(state, self._cluster, self._usage, self._checks)
        if needs_of(profiles).watches.keys() & {each.key for each in POD_GROUPS.values()}:
            self._checks.check_gangs(state.members.values(), self._controllers.by_pod, self._cluster.cache.view)
        self._placements: dict[str, Placement] = {}
        self._victims: list[Victim] = []
        self._removed: list[tuple[Removal, PodInfo | None]] = []
        """Each with its replacement."""
        self._awaited: set[str] = set()
        """The UIDs of the controllers' pods that have yet to arrive."""
        self._freed: set[str] = set()
        """The namespaces that a pod has left."""
        self._tried = 0
        self._to_arrive = len(state.later)
        self._timed = bool(state.later)
        self._draining = False
        self._progress: Callable[[int, int], None] = lambda tried, total: None
        self._cluster.cache.listeners.append(self._on_change)
        self._begin()

    def run(
        self,
        recording: Recording | None = None,
        progress: Callable[[int, int], None] | None = None,
        extenders: Extenders | None = None,
    ) -> SimulationResult:
        """`progress` is told how many pods have been tried, and of how many."""
        self._progress = progress or self._progress
        if extenders:
            extenders = extenders._replace(manifest_of=lambda pod: bytes(self.state.members[str(pod)].manifest.json))
        self._engine.start()
        try:
            scheduler = Scheduler(
                self._engine,
                observer=self,
                recording=recording,
                takes=lambda pod: True,
                seed=self._scenario.seed,
                extenders=extenders,
                first_of_equals=self._scenario.first_of_equals,
            )
            scheduler.run_until_idle()
            if self._scenario.drain and not self._draining:
                self._start_drain()
                scheduler.run_until_idle()
            self._controllers.report()
            self._claims.report()
            self._set_aside_undecided()
            self._checks.report()
            self._webhooks.report()
            waiting = {uid for uid, each in self._placements.items() if not each.node}
            suggest_tolerations(
                (each for each in self.state.members.values() if each.pod.uid in waiting), self.state.nodes
            )
            if dry_run := self._scenario.dry_run:
                dry_run.judge_quotas(self._freed | {removal.pod.namespace for removal, _ in self._removed})
            return self._result()
        finally:
            self._engine.stop()

    def placed(self, pod: Pod, node_name: str) -> None:
        self._webhooks.check_binding(pod)
        self._note(pod, node=node_name, message="", placed_at=self._now)
        self._clock.run_async(partial(self._started, self.state.members[str(pod)], node_name))

    def failed(self, pod: Pod, failure: Failure) -> None:
        self._note(pod, message=failure.message)

    def gated(self, pod: Pod, message: str) -> None:
        self._note(pod, message=message)

    def preempted(self, victim: PodInfo, preemptor: Pod) -> None:
        if self._is_there(victim):
            return  # It only waited on a permit, and is pending again.
        self._webhooks.check_deletion(victim)
        if successor := self._controllers.replace(victim):
            self._check_volumes(victim)
            self._tried -= self._placements.pop(victim.uid, None) is not None
            self._clock.run_async(partial(self._carry_out, [successor]))
        elif victim.uid in self._placements:
            self._note(victim, message=f"preempted by {preemptor}")
        elif victim.owner and not (victim.terminating or self._controllers.workload_of(victim)):
            cause = "preempted, and its replacement is not tried: no workload here owns it"
            self._checks.add("missing-object", f"Pod {victim}", cause)
        replacement = successor.pod.name if successor else None
        name, workload = victim.name, self._controllers.workload_of(victim)
        self._victims.append(Victim(victim.namespace, name, victim.node_name, str(preemptor), replacement, workload))

    def _set_aside_undecided(self) -> None:
        """kube-scheduler's limits on a search for devices are not ours."""
        for uid, each in self._placements.items():
            if TIMED_OUT in each.message or "kube-extender gave up" in each.message:
                self._checks.untried.add(uid)
                subject = each.workload or f"Pod {each}"
                self._checks.add("not-ported", subject, "the search for its devices was given up")

    def _begin(self) -> None:
        state = self.state
        leaving = list(displaced(state))
        for removal in self._controllers.removals:
            self._quotas.release(removal.pod)
            self._webhooks.check_deletion(removal.pod)
            self._removed.append((removal, None))
        for member in sorted(state.members.values(), key=lambda each: each.arrival):
            self._submit(member, initial=True)
        for moment, entry in state.later:
            self._clock.expect(moment, partial(self._arrive, entry))
        self._evict(leaving)
        self._carry_out(self._controllers.rollout_steps())
        if self._timed:
            self._start_drain()

    def _start_drain(self) -> None:
        """Unless pods come and go over time, the changes come to rest first, so that no race decides the answer."""
        self._draining = True
        self._go_on_draining()

    def _arrive(self, entry: StoredObject) -> None:
        member = self.state.member(entry)
        self.state.members[str(member.pod)] = member
        self._to_arrive -= 1
        self._create(member)

    def _submit(self, member: SimulatedPod, initial: bool = False) -> None:
        timing = member.timing
        self._timed |= timing.given
        if timing.arrives_after and timing.arrives_after > self._clock.now():
            self._clock.expect(timing.arrives_after, partial(self._create_awaited, member, initial))
            self._awaited.add(member.pod.uid)
        else:
            self._create(member, initial)

    def _create_awaited(self, member: SimulatedPod, initial: bool) -> None:
        if member.pod.uid in self._awaited:
            self._awaited.remove(member.pod.uid)
            self._create(member, initial)

    def _delete(self, pod: PodInfo) -> None:
        if pod.uid in self._awaited:
            self._awaited.remove(pod.uid)
            self._on_deletion(pod)
        else:
            self._cluster.evict(pod)

    def _create(self, member: SimulatedPod, initial: bool = False) -> None:
        """The budgets and rollouts have counted an `initial` pod already."""
        pod, subject = member.pod, self._subject(member.pod)
        if not member.dumped and (member.made or not (initial and pod.node_name)):
            self._webhooks.check_pod(pod, subject)
            for kind, name, _ in member.companions():
                if not self.state.objects.get(kind, pod.namespace, name):
                    self._webhooks.check_claim(kind, pod.namespace)
            if self._scenario.dry_run:
                self._scenario.dry_run.created(subject)
        refusal = self._validation.refusal(member, *self._controllers.claim_templates(pod))
        refusal = refusal or self._quotas.admit(member)
        if refusal or not (pod.node_name or pod.finished or pod.terminating):
            earlier = self._placements.get(pod.uid)
            since = earlier.arrived_at if earlier else self._now
            workload = self._controllers.workload_of(pod)
            self._tried += bool(refusal) - bool(earlier)
            self._placements[pod.uid] = Placement(pod.namespace, pod.name, None, refusal or _UNDECIDED, workload, since)
            if refusal:
                return
            if pod.volumes and isinstance(pod, Pod):
                self._storage.make_claims(pod, *self._controllers.claim_templates(pod))
        elif pod.uid in self._placements:  # A quota had held it back.
            self._note(pod, node=pod.node_name, message="", placed_at=self._now)
        member = self._claims.prepare(member, subject)
        self._cluster.add("Pod", member.pod, member.manifest.json)
        self._checks.check_created(member, subject)
        if pod.node_name and initial:
            self._await_end(member)
            if member.made:
                self._checks.check_started(member, pod.node_name, subject)
        elif pod.node_name:
            self._clock.expect(self._clock.now(), partial(self._started, member, pod.node_name))

    def _started(self, member: SimulatedPod, node_name: str) -> None:
        pod = member.pod
        self._checks.check_started(member, node_name, self._subject(pod))
        for claim in self._storage.attached_elsewhere(pod, node_name) if pod.volumes else ():
            cause = f"it cannot start while a pod on another node has the ReadWriteOnce claim {claim}"
            self._checks.add("multi-attach", self._subject(pod), cause)
        self._await_end(member)
        if budgets := self._budgets.count(pod, +1, self._controllers.becomes_ready(pod)):
            self._cluster.load(budgets)
        self._carry_out(self._controllers.rollout_steps(pod, node_name))
        if budgets and self._draining:
            self._go_on_draining()

    def _await_end(self, member: SimulatedPod) -> None:
        if (seconds := member.timing.runs_for) is not None:
            self._clock.expect(self._clock.now() + seconds, partial(self._end, member.pod))

    def _end(self, pod: PodInfo) -> None:
        if not self._is_there(pod):
            return
        placement = self._placements.get(pod.uid)
        self._quotas.finish(pod)
        self._cluster.evict(pod)
        if placement:
            self._placements[pod.uid] = replace(placement, ended_at=self._now)
        if follower := self._controllers.follow(pod):
            self._submit(follower)

    def _carry_out(self, steps: Iterable[SimulatedPod | Removal]) -> None:
        for step in steps:
            if isinstance(step, SimulatedPod):
                self._submit(step)
            else:
                self._webhooks.check_deletion(step.pod)
                self._delete(step.pod)
                self._tried -= self._placements.pop(step.pod.uid, None) is not None
                self._removed.append((step, None))

    def _go_on_draining(self) -> None:
        for removal in self._drain.evictions():
            self._webhooks.check_eviction(removal.pod)
            self._evict([removal])

    def _evict(self, removals: Iterable[Removal]) -> None:
        for removal in removals:
            pod = removal.pod
            self._delete(pod)
            successor = self._controllers.replace(pod, copying=True)
            self._removed.append((removal, successor.pod if successor else None))
            if successor:
                self._check_volumes(pod)
                self._checks.check_replaced(pod)
                self._submit(successor)
            elif not (pod.terminating or belongs_to_node(pod) or self._controllers.workload_of(pod)):
                known = pod.node_name in self.state.node_entries
                code = "not-replaced" if known else "missing-object"
                self._checks.add(code, f"Pod {pod}", f"{removal.reason}, and nothing replaces it")

    def _check_volumes(self, replaced: PodInfo) -> None:
        if self._storage.lacks_volume_of(replaced):
            cause = "the input lacks its volume, which may tie its replacement to a zone"
            self._checks.add("missing-object", f"Pod {replaced}", cause)

    def _on_change(self, kind: str, old: PodInfo | None, new: PodInfo | None) -> None:
        if kind != "Pod":
            return
        if old:
            self._usage.count(old, -1)
        if new:
            self._usage.count(new, +1)
        elif old:
            self._on_deletion(old)

    def _on_deletion(self, pod: PodInfo) -> None:
        self._drain.forget(pod)
        self._claims.release(pod.uid)
        self._freed.add(pod.namespace)
        if pod.uid in self._placements:  # Unless whoever deleted it knows better.
            self._note(pod, node=None, message="it was evicted by a plugin", ended_at=self._now)
        if pod.node_name and (budgets := self._budgets.count(pod, -1)):
            self._cluster.load(budgets)
        if self._quotas.release(pod):
            self._clock.expect(self._clock.now(), lambda: self._carry_out(self._quotas.retries()))

    def _note(self, pod: PodInfo, **changes: object) -> None:
        if before := self._placements.get(pod.uid):
            self._placements[pod.uid] = replace(before, **changes)
            self._tried += before.message == _UNDECIDED
            self._progress(self._tried, len(self._placements) + self._to_arrive)

    @property
    def _now(self) -> float:
        return round(self._clock.now(), 9)

    def _is_there(self, pod: PodInfo) -> bool:
        return self._cluster.cache.pods.observed(pod.uid) is not None

    def _subject(self, pod: PodInfo) -> str:
        return self._controllers.workload_of(pod) or f"Pod {pod}"

    def _manifests(self, objects: Objects) -> Iterator[Manifest]:
        yield from self._controllers.replica_sets()
        for kind in KINDS:
            if kind not in ("Node", "Pod", "PodDisruptionBudget"):
                yield from (entry.manifest for entry in objects.of_kind(kind))
        yield from objects.others
        yield from self._budgets.manifests()

    def _result(self) -> SimulationResult:
        pods = [each for uid, each in self._placements.items() if uid not in self._checks.untried]
        timeline = self._usage.timeline() if self._timed else None
        return SimulationResult(
            pods=pods,
            victims=list(self._victims),
            removed=[self._departure(*each) for each in self._removed],
            blocked=[*self._controllers.obstacles(), *self._drain.obstacles()],
            nodes=self._usage.by_node(pods),
            added_nodes=len(self._scenario.added_nodes),
            summary=self._usage.summary(pods, len(self._victims), timeline),
            timeline=timeline,
        )

    def _departure(self, removal: Removal, successor: PodInfo | None) -> Departure:
        pod = removal.pod
        departure = Departure(pod.namespace, pod.name, pod.node_name or None, removal.reason)
        if successor is None:
            return departure
        node = self._placements[successor.uid].node if successor.uid in self._placements else successor.node_name
        return replace(departure, replacement=successor.name, moved_to=node or None)
