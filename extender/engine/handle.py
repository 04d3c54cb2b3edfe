"""What plugins can do."""

from collections.abc import Iterable, Mapping
from typing import Any

from extender.cluster.backend import Backend
from extender.engine.active import ActiveCycle
from extender.engine.binding import Binding
from extender.engine.dryrun import dry_run
from extender.engine.waiting import Wait
from extender.framework.cycle import Cycle
from extender.framework.status import Status
from extender.model.node import Node
from extender.model.pod import Pod, PodInfo


class EngineHandle:
    """Implements `Handle`."""

    def __init__(self, backend: Backend, bindings: Mapping[str, Binding]) -> None:
        self.cluster = backend.cache.view
        self._backend = backend
        self._cache = backend.cache
        self._bindings = bindings

    def bind(self, pod: Pod, node_name: str, annotations: Mapping[str, str] | None = None) -> None:
        self._backend.bind(pod, node_name, annotations or {})
        if annotations:
            with self._cache.lock:
                if reserved := self._cache.pods.placed.get(pod.uid):
                    self._amend(reserved.annotated(annotations))

    def patch_pod(self, pod: PodInfo, patch: Mapping[str, Any]) -> None:
        self._amend(self._backend.patch_pod(pod, patch))

    def evict(self, pod: PodInfo) -> None:
        self._backend.evict(pod)

    def waiting_pod(self, uid: str) -> Wait | None:
        with self._cache.lock:
            binding = self._bindings.get(uid)
            return binding.wait if binding and binding.wait and binding.wait.pending_plugins else None

    def waiting_pods(self) -> list[Wait]:
        with self._cache.lock:
            return [each.wait for each in self._bindings.values() if each.wait and each.wait.pending_plugins]

    def dry_run(
        self, cycle: Cycle, node: Node, *, without: Iterable[PodInfo] = (), adding: Iterable[PodInfo] = ()
    ) -> Status:
        assert isinstance(cycle, ActiveCycle)
        with self._cache.lock:
            return dry_run(cycle, node, list(without), list(adding)).status

    def _amend(self, pod: PodInfo) -> None:
        """Show a write to a reserved pod at once; the next cycle may come before the watch does."""
        with self._cache.lock:
            self._cache.pods.amend_reservation(pod, self._cache.needs.pod_annotations)
