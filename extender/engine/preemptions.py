"""Removing victims, outside the cycle that chose them."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from extender.cluster.backend import Backend
from extender.engine.binding import Binding
from extender.engine.clock import Clock
from extender.errors import ClusterError
from extender.model.pod import Pod, PodInfo

log = logging.getLogger(__name__)


class Preemptions:
    def __init__(self, backend: Backend, bindings: Mapping[str, Binding], clock: Clock) -> None:
        self.listeners: list[Callable[[PodInfo, Pod, str], None]] = []
        """Told under the cache's lock of a victim, its preemptor, and why it could not be removed, if so."""
        self._backend = backend
        self._bindings = bindings
        self._clock = clock
        self._victims: dict[str, set[str]] = {}
        self._collected: list[PodInfo] | None = None

    @contextmanager
    def collecting(self) -> Iterator[list[PodInfo]]:
        """Only list the victims that plugins name meanwhile. The caller holds the cache's lock."""
        self._collected = []
        try:
            yield self._collected
        finally:
            self._collected = None

    def under_way(self, preemptor_uid: str) -> bool:
        return preemptor_uid in self._victims

    def begin(self, victim: PodInfo, preemptor: Pod) -> None:
        with self._backend.cache.lock:
            if self._collected is not None:
                self._collected.append(victim)
                return
            victims = self._victims.setdefault(preemptor.uid, set())
            if victim.uid in victims:
                return
            victims.add(victim.uid)
            binding = self._bindings.get(victim.uid)
            waiting = False
            if binding and binding.wait and binding.wait.pending_plugins:
                binding.wait.reject("", "preempted")
                waiting = True
        self._clock.run_async(lambda: self._remove(victim, preemptor, waiting))

    def _remove(self, victim: PodInfo, preemptor: Pod, waiting: bool) -> None:
        failure = ""
        try:
            self._backend.preempt(victim, preemptor, waiting=waiting)
        except ClusterError as error:
            failure = str(error)
            log.warning("pod %s could not be preempted for %s: %s", victim, preemptor, error)
        finally:
            with self._backend.cache.lock:
                self._victims[preemptor.uid].remove(victim.uid)
                if not self._victims[preemptor.uid]:
                    del self._victims[preemptor.uid]
                for listener in self.listeners:
                    listener(victim, preemptor, failure)
