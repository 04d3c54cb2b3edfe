"""A real cluster."""

import math
import time
from collections.abc import Callable, Container, Mapping
from contextlib import suppress
from typing import Any

import msgspec

from extender.cluster.cache import Cache
from extender.errors import ClusterError, InputError
from extender.kube.client import ApiClient, Inconclusive, patiently
from extender.kube.events import CONFLICT, NOT_FOUND, create_event, pod_path, set_condition
from extender.kube.informer import Informer, Journal
from extender.model.duration import format_duration
from extender.model.objects import KubeObject, decode_object
from extender.model.pod import Pod, PodInfo, decode_pod
from extender.threads import CoreThread

_LEAST_MAX_AGE = 2.0
_BIND_PATIENCE_SECONDS = 4.0
"""kube-scheduler gives an extender five by default."""


class LiveCluster:
    """Implements `Backend`."""

    live = True
    has_nodes = True

    def __init__(self, cache: Cache, client: ApiClient, max_age: float = math.inf) -> None:
        if max_age < _LEAST_MAX_AGE:
            least = format_duration(_LEAST_MAX_AGE)
            raise InputError(f"--max-cache-age must be at least {least}: a quiet cluster shows life only once a second")
        self.cache = cache
        self.client = client
        self.fence: Callable[[], str] = lambda: ""
        self._max_age = max_age
        self._informers = [Informer(client, cache, watch, max_age) for watch in cache.needs.watches.values()]
        self._journal: Journal | None = None
        self._catching_up: list[CoreThread] = []
        self._doubted_at = 0.0
        cache.pods.lag = self.age

    def __str__(self) -> str:
        return self.client.server

    def record_to(self, journal: Journal) -> None:
        """Before `start`."""
        self._journal = journal
        for informer in self._informers:
            informer.journal = journal

    def start(self) -> None:
        for informer in self._informers:
            informer.start()

    def stop(self) -> None:
        for informer in self._informers:
            informer.stop()
        self.client.close()

    def unready(self) -> str:
        for informer in self._informers:
            if informer.unavailable:
                continue
            if not informer.synced:
                problem = f"has not synced: {informer.kind} objects are not listed yet"
            elif informer.freshness.age() > self._max_age:
                # No figure that changes, or kube-scheduler would write each pod's condition anew at every attempt.
                limit = format_duration(self._max_age)
                problem = f"is stale: no news of {informer.kind} objects for more than {limit} (--max-cache-age)"
            else:
                continue
            return f"the cluster cache {problem}" + (f": {informer.error}" if informer.error else "")
        return ""

    def age(self) -> float:
        ages = [informer.freshness.age() for informer in self._informers if not informer.unavailable]
        if any(thread.is_alive() for thread in self._catching_up):
            ages.append(time.monotonic() - self._doubted_at)
        return max(ages, default=0.0)

    def catch_up(self, kinds: Container[str]) -> None:
        """Start making sure of these kinds, which another replica may have changed. `caught_up` says when it ends."""
        late = [each for each in self._informers if each.kind in kinds]
        threads = [CoreThread(target=each.catch_up, name=f"catch-up-{each.kind}", daemon=True) for each in late]
        for thread in threads:
            thread.start()
        self._doubted_at, self._catching_up = time.monotonic(), threads

    def caught_up(self, seconds: float = 0) -> bool:
        deadline = time.monotonic() + seconds
        for thread in self._catching_up:
            thread.join(deadline - time.monotonic())
        return not any(thread.is_alive() for thread in self._catching_up)

    def meet(self, pod: Pod) -> None:
        if self._journal:
            self._journal.meet(pod)

    def fetch_pod(self, namespace: str, name: str) -> PodInfo:
        return decode_pod(self.client.call("GET", pod_path(namespace, name)))

    def bind(self, pod: Pod, node_name: str, annotations: Mapping[str, str]) -> None:
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": pod.name, "namespace": pod.namespace, "uid": pod.uid, "annotations": annotations},
            "target": {"kind": "Node", "name": node_name},
        }

        def send() -> None:
            self._check_fence()
            self.client.call("POST", pod_path(pod.namespace, pod.name) + "/binding", binding)

        try:
            patiently(send, _BIND_PATIENCE_SECONDS)
        except ClusterError as error:
            # A conflict with an earlier try of ours, or a lost reply, may hide a binding that took effect.
            inconclusive = isinstance(error, Inconclusive)
            if not inconclusive and error.status != CONFLICT:
                raise
            if (bound_to := self._node_of(pod)) == node_name:
                return
            if bound_to or inconclusive:
                with self.cache.lock:
                    sent = self.cache.pods.placed.get(pod.uid, pod).annotated(annotations)  # With pre_bind's patches.
                    self.cache.pods.presume(sent.placed_on(bound_to or node_name, self.cache.needs.pod_annotations))
            raise

    def patch_pod(self, pod: PodInfo, patch: Mapping[str, Any]) -> PodInfo:
        # A UID cannot change, so the API server refuses this patch for a later pod of the same name.
        guarded = {**patch, "metadata": {**(patch.get("metadata") or {}), "uid": pod.uid}}
        return decode_pod(self.client.call("PATCH", pod_path(pod.namespace, pod.name), guarded))

    def patch_object(self, kind: str, target: KubeObject, patch: Mapping[str, Any], subresource: str) -> KubeObject:
        version = (target.raw.get("metadata") or {}).get("resourceVersion")
        guarded = dict(patch)
        if version:
            guarded["metadata"] = {**(patch.get("metadata") or {}), "resourceVersion": version}

        within = self.cache.needs.watches[kind]
        root, _, plural = msgspec.structs.replace(within, namespace="").path.rpartition("/")
        path = f"{root}{target.namespace and '/namespaces/'}{target.namespace}/{plural}/{target.name}/{subresource}"

        def send() -> bytes:
            self._check_fence()
            return self.client.call("PATCH", path.removesuffix("/"), guarded)

        return decode_object(patiently(send, _BIND_PATIENCE_SECONDS), within)

    def evict(self, pod: PodInfo) -> None:
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        }
        try:
            # The precondition guards a successor too, but the API server takes ten seconds to refuse.
            if self.fetch_pod(pod.namespace, pod.name).uid == pod.uid:
                self.client.call("POST", pod_path(pod.namespace, pod.name) + "/eviction", eviction)
        except ClusterError as error:
            if error.status != NOT_FOUND:
                raise

    def preempt(self, victim: PodInfo, preemptor: Pod, *, waiting: bool) -> None:
        self._check_fence()
        scheduler = preemptor.scheduler_name
        if not waiting:
            message = f"{scheduler}: preempting to accommodate a higher priority pod"
            mark = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler", "message": message}
            if not set_condition(self.client, victim, mark):
                return
            try:
                self.client.call(
                    "DELETE", pod_path(victim.namespace, victim.name), {"preconditions": {"uid": victim.uid}}
                )
            except ClusterError as error:
                if error.status not in (NOT_FOUND, CONFLICT):
                    raise
        note = f"Preempted by pod {preemptor.uid} on node {victim.node_name}"
        with suppress(ClusterError):  # The room is made, with or without an event.
            create_event(
                self.client, victim, scheduler, action="Preempting", reason="Preempted", note=note, related=preemptor
            )

    def _check_fence(self) -> None:
        if reason := self.fence():
            raise ClusterError(reason)

    def _node_of(self, pod: Pod) -> str:
        """Empty if it is pending or gone, or if there is no telling."""
        try:
            current = self.fetch_pod(pod.namespace, pod.name)
        except ClusterError:
            with self.cache.lock:
                return self.cache.pods.bound_node(pod.uid) or ""
        return current.node_name if current.uid == pod.uid else ""
