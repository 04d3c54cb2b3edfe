"""The scheduling loop."""

import logging
import random
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import numpy as np
from numpy.typing import NDArray

from extender.engine import steps
from extender.engine.binding import Binding, Refused
from extender.engine.clock import VirtualClock
from extender.engine.cycle import SUCCESS, ActiveCycle
from extender.engine.engine import Engine
from extender.engine.filtering import run_filter
from extender.engine.guard import AttemptError
from extender.engine.scoring import run_pre_score, run_score, totals
from extender.engine.waiting_pods import LONGEST_WAIT
from extender.framework.events import Action, ClusterEvent
from extender.framework.nodes import Nodes
from extender.framework.protocols import WaitingPod
from extender.framework.records import Recorder, discard
from extender.framework.status import Code, Status
from extender.model.node import Node
from extender.model.pod import Pod
from extender.queue.hints import QueueHooks, Wakers
from extender.queue.scheduling import SchedulingQueue
from extender.recording.recorder import Recording
from extender.scheduler.eventhandlers import EventHandlers
from extender.scheduler.extended_cycle import ExtendedCycle
from extender.scheduler.extenders import Extenders
from extender.scheduler.failures import FitError
from extender.scheduler.observer import Failure, Observer
from extender.scheduler.transcript import Transcript

log = logging.getLogger(__name__)

MOST_FRUITLESS_ATTEMPTS = 10
_PAUSE_SECONDS = 0.1


class Scheduler:
    """Schedules the pending pods of a started engine's cluster, from its creation until `stop`.

    `takes` says which pods are its own: by default those whose `schedulerName` names a profile. `seed` makes the
    choice among equal nodes repeatable, and `first_of_equals` makes it in the nodes' order. The `run_*_plugins` methods
    are the steps of `schedule_one`: to call them yourself, hold `lock`. They raise AttemptError, which `error_func`
    takes. Only `schedule_one` asks `extenders`.
    """

    def __init__(
        self,
        engine: Engine,
        *,
        observer: Observer | None = None,
        recording: Recording | None = None,
        takes: Callable[[Pod], bool] | None = None,
        seed: int | None = None,
        extenders: Extenders | None = None,
        first_of_equals: bool = False,
    ) -> None:
        self.engine = engine
        self._observer = observer or Observer()
        self._recording = recording
        self._extenders = extenders
        self._ties = None if first_of_equals else random.Random(seed)
        self.lock = engine.cache.lock
        self._hooks = QueueHooks(engine)
        self._held: dict[str, Binding] = {}
        self._placed = 0
        self._stopped = False
        self.scheduling_queue = SchedulingQueue(self._hooks, engine.clock, self.lock, self._observer.gated)
        self._handlers = EventHandlers(
            engine, self.scheduling_queue, self._observer, takes or (lambda pod: pod.scheduler_name in engine.profiles)
        )
        with self.lock:
            self._handlers.open()

    def run(self) -> None:
        """Run cycles on this thread, one at a time, until `stop`. Binds run beside them."""
        self.scheduling_queue.keep_flushing()
        while self.scheduling_queue.wait():
            if self.engine.unready():
                time.sleep(_PAUSE_SECONDS)  # Failing each pod would cost it its place, and the API server two writes.
            elif pod := self.scheduling_queue.pop():
                try:
                    self.schedule_one(pod)
                except Exception:
                    log.exception("the end of pod %s's attempt could not be reported", pod)
                    self.scheduling_queue.put_back(pod, None)

    def run_until_idle(self) -> None:
        """Schedule all that can be, on this thread alone. Backoffs and permits move the engine's VirtualClock on.

        Errors and gangs that time out would be retried for ever, so a pod rests once it has failed
        MOST_FRUITLESS_ATTEMPTS times with no other pod placed, and no change that the clock expected.
        """
        clock, queue = self.engine.clock, self.scheduling_queue
        if not isinstance(clock, VirtualClock):
            raise TypeError("run_until_idle needs an engine with a VirtualClock; with a real one, call run")
        attempts: Counter[str] = Counter()
        resting: list[Pod] = []
        progress, last_attempt = self._placed + clock.changes, clock.now()
        while (pod := queue.pop()) or clock.step(
            max(last_attempt, clock.last_expected) + LONGEST_WAIT * bool(len(queue))
        ):
            if pod and attempts[pod.uid] >= MOST_FRUITLESS_ATTEMPTS:
                resting.append(pod)
            elif pod:
                attempts[pod.uid] += 1
                last_attempt = clock.now()
                self.schedule_one(pod)
            clock.advance()
            if progress != self._placed + clock.changes:
                progress = self._placed + clock.changes
                attempts.clear()
                while resting:
                    queue.put_back(resting.pop(), None)
        for pod in resting:
            queue.put_back(pod, None)

    def stop(self, reason: str = "the scheduler is stopping") -> None:
        """Take no more pods, and give up every node whose bind has not been sent yet."""
        with self.lock:
            self.close()
            for binding in list(self._held.values()):
                binding.cancel(reason)

    def close(self) -> None:
        """Take no more pods. Those that hold a node go on."""
        with self.lock:
            if not self._stopped:
                self._stopped = True
                self._handlers.close()

    def schedule_one(self, pod: Pod) -> None:
        """One whole cycle, for a pod from the queue."""
        transcript = Transcript(self._recording, self.engine, pod)
        with ExitStack() as held:
            held.enter_context(self.engine.locked(pod))
            if pod not in self.scheduling_queue:
                return
            try:
                nodes = self.engine.cache.view.nodes
                transcript.begin("filter", nodes._names)
                cycle = self.new_cycle(pod, transcript)
                if self._extenders and len(nodes):
                    extended = ExtendedCycle(
                        self.engine, cycle, self._extenders, transcript, held, self.scheduling_queue
                    )
                    self.run_permit_plugins(cycle, node := extended.choose(self._ties))
                    self._held[pod.uid].first_binder = partial(extended.bind, node.name)
                else:
                    self.run_permit_plugins(cycle, self._choose(cycle, nodes, transcript))
            except Exception as error:
                self._fail(pod, error, transcript)
        transcript.write()
        self._bind_when_permitted(pod, transcript)

    def new_cycle(self, pod: Pod, record: Recorder = discard) -> ActiveCycle:
        return self.engine.new_cycle(pod, record)

    def run_filter_plugins(self, cycle: ActiveCycle, nodes: Nodes) -> Nodes:
        """The nodes that fit, after pre_filter and filter. With none, post_filter runs and FitError is raised."""
        if not len(nodes):
            cycle.record(run_filter(cycle, nodes))
            raise FitError("no nodes available to schedule pods")
        filtered = steps.filter_nodes(cycle, nodes, nominated_first=True)
        if not len(filtered.feasible):
            self.engine.evaluator.carry_out(cycle.pod, plan := self.engine.evaluator.conclude(cycle, filtered.record))
            raise FitError.of(cycle, filtered.record, plan)
        return filtered.feasible

    def run_pre_score_plugins(self, cycle: ActiveCycle, nodes: Nodes) -> None:
        run_pre_score(cycle, nodes)

    def run_score_plugins(self, cycle: ActiveCycle, nodes: Nodes) -> NDArray[np.int64]:
        """For each node, the weighted sum of its normalised scores."""
        return totals(run_score(cycle, nodes))

    def run_permit_plugins(self, cycle: ActiveCycle, node: Node) -> Status:
        """Reserve the node, and ask for permits. The status is a success, or a wait."""
        binding = self._held[cycle.pod.uid] = self.engine.assume(cycle, node)
        return Status(Code.WAIT) if binding.wait else SUCCESS

    def get_waiting_pod(self, uid: str) -> WaitingPod | None:
        return self.engine.handle.waiting_pod(uid)

    def wait_on_permit(self, pod: Pod) -> Status:
        """Block until a waiting pod is allowed or rejected. For any other pod it is a success at once."""
        binding = self._held.get(pod.uid)
        rejection = binding.wait.outcome() if binding and binding.wait else None
        return rejection.status if rejection else SUCCESS

    def bind(self, pod: Pod) -> None:
        """Run pre_bind, bind and post_bind for the reserved node, without the lock. A failure frees the node."""
        binding = self._held[pod.uid]
        bound = False
        try:
            binding.finish()
            bound = True
        finally:
            with self.lock:
                del self._held[pod.uid]
                if bound:
                    self._placed += 1
                    self._observer.placed(pod, binding.node.name)
                else:
                    self._handlers.bind_failed(pod, binding.node.name)

    def error_func(self, pod: Pod, error: Exception) -> None:
        """Report a failed attempt, and return the pod to the queue until what stopped it may have changed."""
        if isinstance(error, Refused):
            error = FitError.on_chosen_node(error)
        with self.lock:
            if pod not in self.scheduling_queue:
                return
            if (nominated := error.nominated if isinstance(error, FitError) else "") is not None:
                self.engine.nominator.nominate(pod, nominated)
            reason = "Unschedulable" if isinstance(error, FitError) else "SchedulerError"
            self._observer.failed(pod, Failure(reason, str(error), self.engine.nominator.node_of(pod.uid)))
            self._handlers.put_back(pod, self._wakers(pod, error))

    def _choose(self, cycle: ActiveCycle, nodes: Nodes, transcript: Transcript) -> Node:
        nodes = self.run_filter_plugins(cycle, nodes)
        if len(nodes) == 1:
            node = nodes[0]
        else:
            transcript.begin("prioritize", nodes._names)
            self.run_pre_score_plugins(cycle, nodes)
            node = steps.select_node(nodes, self.run_score_plugins(cycle, nodes), self._ties)
        transcript.begin("bind", [node.name])
        return node

    def _wakers(self, pod: Pod, error: Exception) -> Wakers | None:
        if not isinstance(error, FitError) or "" in error.plugins:
            return None  # No plugin objected: something broke, or the pod was a victim.
        if not error.plugins:
            return (ClusterEvent("Node", Action.ADD),)
        # A change may also let those that preempt find victims.
        at = self.engine.profile_for(pod).at
        return self._hooks.wakers(pod, error.plugins | {each.name for each in (*at["post_filter"], *at["may_preempt"])})

    def _bind_when_permitted(self, pod: Pod, transcript: Transcript) -> None:
        def finish() -> None:
            try:
                self.bind(pod)
                transcript.end()
            except Exception as error:
                self._fail(pod, error, transcript)
            transcript.write()

        if binding := self._held.get(pod.uid):
            binding.when_permitted(finish)

    def _fail(self, pod: Pod, error: Exception, transcript: Transcript) -> None:
        if not isinstance(error, AttemptError):
            log.error("scheduling pod %s failed", pod, exc_info=error)
            error = AttemptError(f"kube-extender failed: {type(error).__name__}: {error}")
        transcript.end("" if isinstance(error, FitError) else str(error))
        self.error_func(pod, error)
