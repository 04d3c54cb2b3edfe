"""What plugins can do."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from extender.cluster.memory import patched
from extender.engine.cycle import ActiveCycle
from extender.engine.filtering import review_victims
from extender.engine.guard import AttemptError
from extender.engine.profile import Profile
from extender.engine.steps import try_node
from extender.engine.trial import fit_together
from extender.engine.waiting_pods import Wait
from extender.framework.cycle import Cycle
from extender.framework.protocols import Fit
from extender.framework.status import Status
from extender.model.node import Node
from extender.model.objects import KubeObject
from extender.model.pod import Pod, PodInfo

if TYPE_CHECKING:
    from extender.engine.engine import Engine

log = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 1.0


class EngineHandle:
    """Implements `Handle`."""

    def __init__(self, engine: "Engine") -> None:
        self.activators: list[Callable[[Iterable[PodInfo]], None]] = []
        """The standalone scheduler's queue, if there is one."""
        self.filters_before: Sequence[Profile] | None = None
        """What a pod must pass before its own profile. Whoever adds an activator sets it."""
        self.most_waiting_pods = math.inf
        self.cluster = engine.cache.view
        self._engine = engine
        self._cache = engine.cache

    def bind(self, pod: Pod, node_name: str, annotations: Mapping[str, str] | None = None) -> None:
        self._engine.backend.bind(pod, node_name, annotations or {})
        if annotations:
            with self._cache.lock:
                if reserved := self._cache.pods.placed.get(pod.uid):
                    self._amend(reserved.annotated(annotations))

    def patch_pod(self, pod: PodInfo, patch: Mapping[str, Any]) -> None:
        self._amend(self._engine.backend.patch_pod(pod, patch))

    def patch_object(self, kind: str, target: KubeObject, patch: Mapping[str, Any]) -> None:
        self._engine.backend.patch_object(kind, target, patch)

    def assume_object(self, kind: str, target: KubeObject, patch: Mapping[str, Any]) -> KubeObject:
        self._cache.assume(kind, assumed := patched(target, patch))
        return assumed

    def forget_object(self, kind: str, assumed: KubeObject) -> None:
        self._cache.forget(kind, assumed)

    def wait_until(self, cycle: Cycle, condition: Callable[[], bool], seconds: float) -> bool:
        binding, deadline, pause = self._engine.bindings.get(cycle.pod.uid), self.now() + seconds, _FIRST_PAUSE
        while binding and not self._engine.stopping:
            with self._cache.lock:
                if condition() or not self._engine.backend.live:
                    return True
            if (left := deadline - self.now()) <= 0 or binding.ended.wait(min(pause, left)):
                break
            pause = min(2 * pause, _LONGEST_PAUSE)
        return False

    def evict(self, pod: PodInfo, *, preempted_by: Pod | None = None) -> None:
        if preempted_by is None:
            if (call := self._engine.guard.current) and call.hook == "post_filter":
                log.warning("plugin %s evicts without `preempted_by`, so nothing checks its victims", call.plugin)
            self._engine.backend.evict(pod)
        else:
            self._engine.preemptions.begin(pod, preempted_by)

    def now(self) -> float:
        return self._engine.clock.now()

    def call_later(self, seconds: float, callback: Callable[[], object]) -> None:
        def call() -> None:
            owner = getattr(callback, "__qualname__", "code")
            with self._cache.lock, suppress(AttemptError), self._engine.guard.running(owner, "call_later"):
                callback()

        if not 0 <= seconds < math.inf:
            raise ValueError(f"a delay must be finite and 0 seconds or more, not {seconds!r}")
        self._engine.clock.call_later(seconds, call)

    def activate(self, pods: Iterable[PodInfo]) -> None:
        for activate in self.activators:
            activate(pods)

    def nominated_pods(self, node_name: str) -> list[Pod]:
        with self._cache.lock:
            return self._engine.nominator.on(node_name)

    def waiting_pod(self, uid: str) -> Wait | None:
        with self._cache.lock:
            binding = self._engine.bindings.get(uid)
            return binding.wait if binding and binding.wait and binding.wait.pending_plugins else None

    def waiting_pods(self) -> list[Wait]:
        with self._cache.lock:
            return [each.wait for each in self._engine.bindings.values() if each.wait and each.wait.pending_plugins]

    def subscribe(self, listener: Callable[[str, Any, Any], object]) -> None:
        def call(kind: str, old: Any, new: Any) -> None:
            with suppress(AttemptError), self._engine.guard.running(owner, "subscribe"):
                listener(kind, old, new)

        owner, pods = getattr(listener, "__qualname__", "code"), self._cache.pods
        with self._cache.lock:
            for uid in pods.pending | pods.placed:
                if pod := pods.observed(uid):
                    call("Pod", None, pod)
            self._cache.listeners.append(call)
            pods.forget_listeners.append(lambda pod: call("Reservation", pod, None))

    def fit_together(self, groups: Iterable[tuple[Sequence[Pod], int]]) -> list[Fit] | None:
        with self._cache.lock:
            return None if self.filters_before is None else fit_together(self._engine, self.filters_before, groups)

    def review_victims(self, cycle: Cycle, node: Node, victims: Sequence[PodInfo]) -> Status:
        assert isinstance(cycle, ActiveCycle)
        with self._cache.lock:
            veto = review_victims(cycle, node, victims)
        if veto is None:
            return Status.success()
        return veto.status if veto.status.message else Status.unschedulable(f"plugin {veto.plugin} vetoed the victims")

    def dry_run(
        self, cycle: Cycle, node: Node, *, without: Iterable[PodInfo] = (), adding: Iterable[PodInfo] = ()
    ) -> Status:
        assert isinstance(cycle, ActiveCycle)
        with self._cache.lock:
            return try_node(cycle, node, list(without), list(adding)).status

    def _amend(self, pod: PodInfo) -> None:
        """Show a write to a reserved pod at once; the next cycle may come before the watch does."""
        with self._cache.lock:
            self._cache.pods.amend_assumed(pod, self._cache.needs.pod_annotations)
