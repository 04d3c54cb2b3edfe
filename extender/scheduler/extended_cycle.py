"""A cycle in which HTTP extenders have their say."""

import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from extender.cluster.memory import merge_patch
from extender.engine import steps
from extender.engine.binding import Refused
from extender.engine.clock import VirtualClock
from extender.engine.cycle import ActiveCycle
from extender.engine.engine import Engine
from extender.engine.filtering import run_pre_filter
from extender.engine.guard import AttemptError
from extender.engine.preemption.evaluator import Plan
from extender.engine.preemption.victims import Preemption
from extender.engine.scoring import totals
from extender.errors import ClusterError
from extender.framework.records import FilterRecord, Verdict, discard
from extender.framework.status import Status
from extender.model.node import Node
from extender.model.pod import Pod, PodInfo
from extender.queue.scheduling import SchedulingQueue
from extender.scheduler.extenders import Extenders, ask
from extender.scheduler.failures import FitError
from extender.scheduler.transcript import Transcript
from extender.wire.outcome import CallOutcome, Offer
from extender.wire.protocol import SCORE_SCALE, Failure
from extender.wire.requests import bind_request, names_request, nodes_request, preempt_request
from extender.wire.results import ExtenderPreemptionResult, read_result

if TYPE_CHECKING:
    from extender.proxy import Extender

_DELETED = Verdict("", Status.unresolvable("node(s) were deleted while an extender was asked"))


class ExtendedCycle:
    """`held` holds `engine.locked`, which is let go during each call. So nodes are kept by name, not as a batch."""

    def __init__(
        self,
        engine: Engine,
        cycle: ActiveCycle,
        extenders: Extenders,
        transcript: Transcript,
        held: ExitStack,
        queue: SchedulingQueue,
    ) -> None:
        self._cycle, self._pod, self._engine = cycle, cycle.pod, engine
        self._extenders = extenders.interested_in(cycle.pod)
        self._manifest_of = extenders.manifest_of or self._fetched
        self._transcript = transcript
        self._held = held
        self._queue = queue
        self._stale = False
        """Whether the cluster may have changed since pre_filter."""

    def choose(self, ties: random.Random | None) -> Node:
        """Everything before reserve. Raises AttemptError."""
        names = self._feasible()
        name = self._best(names, ties) if len(names) > 1 else names[0]
        self._transcript.begin("bind", [name])
        if not self._stale:
            return self._cycle.cluster.select([name])[0]
        try:
            return steps.recheck(self._cycle, name)
        except Refused as refusal:  # Other nodes may fit, so the pod must not wait for an event.
            raise AttemptError(str(refusal)) from None

    def bind(self, node_name: str) -> bool:
        """Whether an extender bound the pod. On a cluster in memory none is asked: it would bind a real pod."""
        backend = self._engine.backend
        if not backend.live:
            return False
        for extender in self._with("bind"):
            if reason := backend.fence():
                raise AttemptError(reason)
            request = bind_request(self._pod, node_name)
            outcome, _ = ask(extender, "bind", request, Offer([node_name], True), self._transcript)
            if outcome.failure and not extender.config.ignorable:
                raise AttemptError(outcome.error)
            return not outcome.failure
        return False

    def _feasible(self, nominated_first: bool = True) -> list[str]:
        cycle, nodes = self._cycle, self._cycle.cluster.nodes
        record, feasible = steps.filter_nodes(cycle, nodes, nominated_first=nominated_first)
        alone = len(record.node_names) < len(nodes)
        names, rejected = feasible.names, dict[str, Verdict]()
        for extender in self._with("filter"):
            if not names:
                break
            outcome = self._ask_about(extender, "filter", names)
            if not outcome.failure:
                rejected.update(_verdicts(extender.name, outcome))
                names = cycle.cluster.select(outcome.feasible).names
            elif not extender.config.ignorable:
                if not alone:
                    self._transcript.end()  # The failure is not the plugins'.
                    raise AttemptError(outcome.error)
                names = []
        if names:
            return names
        if alone:  # The nominated node will not do, so all are offered.
            self._transcript.begin("filter", cycle.cluster.nodes.names)
            return self._feasible(nominated_first=False)
        record = _with_verdicts(record, rejected)
        self._refresh()
        plan = self._engine.evaluator.evaluate(cycle, record, exhaustive=bool(self._with("preempt")))
        if plan.victims and self._with("preempt"):
            self._review(plan)
        self._engine.evaluator.record(cycle, record, plan)
        self._engine.evaluator.carry_out(self._pod, plan)
        raise FitError.of(cycle, record, plan)

    def _best(self, names: list[str], ties: random.Random | None) -> str:
        self._transcript.begin("prioritize", names)
        self._refresh()
        scores = totals(steps.score_nodes(self._cycle, self._cycle.cluster.select(names))).tolist()
        total = dict(zip(names, scores, strict=True))
        for extender in self._with("prioritize"):
            for name, score in self._ask_about(extender, "prioritize", names).scores.items():
                total[name] += score * extender.config.weight * SCORE_SCALE
        if not len(nodes := self._cycle.cluster.select(names)):
            raise AttemptError("every node that fit was deleted while the extenders were asked")
        return steps.select_node(nodes, np.array([total[name] for name in nodes.names]), ties).name

    def _review(self, plan: Plan) -> None:
        """A pod alone may choose among all that the extenders keep. A group needs each of its members' nodes."""
        offers = [plan.candidates] if plan.candidates else [[each] for each in plan.preemptions]
        try:
            plan.preemptions = [self._best_kept(each) if each[0].victims else each[0] for each in offers]
        except FitError as refusal:
            plan.nominated, plan.message, plan.preemptions = None, str(refusal), ()
            plan.answers[-1] = plan.answers[-1][0], Status.unschedulable(plan.message)
        else:
            plan.nominated = next((each.node_name for each in plan.preemptions if each.pod.uid == self._pod.uid), "")

    def _best_kept(self, candidates: Sequence[Preemption]) -> Preemption:
        """Each extender is offered what the one before it kept."""
        preemptor = candidates[0].pod
        pods = dict(self._engine.cache.pods.placed)
        placed = {uid: pod.node_name for uid, pod in pods.items()}
        for extender in self._with("preempt"):
            if not candidates:
                break
            by_name = extender.config.node_cache_capable
            offer = Offer([each.node_name for each in candidates], by_name, placed, every_pod=True)
            with self._unlocked():
                victims = {
                    node: ([{"UID": pod.uid} if by_name else self._whole(pod) for pod in them], violations)
                    for _, node, them, violations in candidates
                }
                request = preempt_request(preemptor, victims, by_name)
                outcome, reply = ask(extender, "preempt", request, offer, self._transcript)
            if outcome.failure and not extender.config.ignorable:
                raise FitError(f"preemption: {outcome.error}")
            if outcome.failure in (Failure.NONE, Failure.NO_VICTIMS):  # An ignorable one loses only those nodes.
                result = read_result("preempt", reply.body)
                assert isinstance(result, ExtenderPreemptionResult)
                candidates = [
                    Preemption(preemptor, node, them, violations)
                    for node, (uids, violations) in result.victims.items()
                    if (them := [pods[uid] for uid in uids])
                ]
        if not candidates:
            raise FitError("preemption: no candidate node for preemption")
        return min(candidates, key=lambda each: (each.cost, each.node_name))

    def _whole(self, pod: PodInfo) -> object:
        return merge_patch(msgspec.json.decode(self._manifest_of(pod)), {"spec": {"nodeName": pod.node_name}})

    def _fetched(self, pod: PodInfo) -> bytes:
        try:
            whole = self._engine.backend.fetch_pod(pod.namespace, pod.name)
        except ClusterError as error:
            raise AttemptError(f"the victim {pod} cannot be read for an extender: {error}") from None
        assert isinstance(whole, Pod)
        return whole.json

    def _ask_about(self, extender: "Extender", verb: str, names: list[str]) -> CallOutcome:
        if by_name := extender.config.node_cache_capable:
            request = names_request(self._pod, names)
        else:
            request = nodes_request(self._pod, self._cycle.cluster.select(names))
        with self._unlocked():
            return ask(extender, verb, request, Offer(names, by_name), self._transcript)[0]

    def _with(self, verb: str) -> list["Extender"]:
        return [each for each in self._extenders if verb in each.config.verbs]

    def _refresh(self) -> None:
        if self._stale:
            run_pre_filter(self._cycle.recorded_by(discard))

    @contextmanager
    def _unlocked(self) -> Iterator[None]:
        self._transcript.pause()
        self._held.close()
        try:
            yield
        finally:
            self._held.enter_context(self._engine.locked(self._pod))
        self._stale = not isinstance(self._engine.clock, VirtualClock)
        if self._pod not in self._queue:
            raise AttemptError("the pod left the queue while an extender was asked")


def _verdicts(extender: str, outcome: CallOutcome) -> Iterator[tuple[str, Verdict]]:
    for name, (reason, unresolvable) in outcome.rejected.items():
        if not reason:  # A node that is merely left out has no reason, and preemption passes it over.
            yield name, Verdict(extender, Status.unresolvable())
        else:
            yield name, Verdict(extender, (Status.unresolvable if unresolvable else Status.unschedulable)(reason))


def _with_verdicts(record: FilterRecord, rejected: Mapping[str, Verdict]) -> FilterRecord:
    numbers: dict[Verdict, int] = {}
    outcomes = record.outcomes.copy()
    for position in (outcomes == 0).nonzero()[0].tolist():
        verdict = rejected.get(record.node_names[position], _DELETED)
        outcomes[position] = numbers.setdefault(verdict, len(record.verdicts) + len(numbers))
    return record._replace(verdicts=[*record.verdicts, *numbers], outcomes=outcomes)
