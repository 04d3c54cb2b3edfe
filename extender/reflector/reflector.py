"""Gathering a pod's results when its attempt has ended, and writing them."""

import logging
import threading
import time
from collections.abc import Mapping
from typing import Any, Protocol

from extender.errors import ClusterError
from extender.kube.client import asked_wait
from extender.model.pod import Pod, PodInfo
from extender.reflector.dedupe import RecentVerdicts, digest, is_dead_end
from extender.reflector.patches import VERDICT, annotation_patch
from extender.reflector.queue import PodKey, PodQueue, Work
from extender.reflector.tables import SELECTED_NODE, Tables, parse_tables
from extender.results import ResultStore
from extender.threads import CoreThread

log = logging.getLogger(__name__)

_WRITERS = 2
_LOOKS_BEFORE_WRITING_ANYWAY = 3
_LOOKS_BEFORE_GIVING_UP = 20


class Store(Protocol):
    """Where results come from. The pod is given as a manifest with its namespace, name and UID."""

    def get_stored_result(self, pod: Mapping[str, Any]) -> Mapping[str, str] | None: ...

    def delete_data(self, pod: Mapping[str, Any]) -> None: ...


class PodApi(Protocol):
    def fetch_pod(self, namespace: str, name: str) -> PodInfo: ...

    def patch_pod(self, pod: PodInfo, patch: Mapping[str, Any]) -> PodInfo: ...


class Reflector:
    def __init__(self, pods: PodApi) -> None:
        self.writes = 0
        self.failures = 0
        """How many writes failed, or found no room on the pod."""
        self._pods = pods
        self._stores: dict[str, Store] = {}
        self._queue = PodQueue()
        self._recent = RecentVerdicts()
        self._threads = [CoreThread(target=self._run, name="reflector", daemon=True) for _ in range(_WRITERS)]

    def add_result_store(self, store: Store, key: str) -> None:
        """The calls that a ResultStore traces set off writes by themselves. For other results, call `reflect`."""
        if isinstance(store, ResultStore) and store not in self._stores.values():
            store.call_listeners.append(self._on_call)
        self._stores[key] = store

    def reflect(self, namespace: str, name: str, uid: str = "") -> None:
        """Write the pod's results soon."""
        for ended in (False, True):
            self._on_call(namespace, name, uid, "bind", ended)

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self, seconds: float = 10.0) -> None:
        """Give each pod that is still to be written one last try."""
        self._queue.close()
        deadline = time.monotonic() + seconds
        for thread in filter(threading.Thread.is_alive, self._threads):
            thread.join(deadline - time.monotonic())

    def _on_call(self, namespace: str, name: str, uid: str, verb: str, ended: bool) -> None:
        if ended:
            self._queue.call_ended(PodKey(namespace, name, uid))
        else:
            self._queue.call_began(PodKey(namespace, name, uid), verb)

    def _run(self) -> None:
        while work := self._queue.take():
            try:
                done = self._look(work)
                work.failures, work.looks = 0, work.looks + 1
            except Exception as error:
                done, work.failures = False, work.failures + 1
                self.failures += 1
                self._queue.pause(asked_wait(error))
                unexpected = not isinstance(error, ClusterError)
                log.warning("results cannot be put on a pod, and will be retried: %s", error, exc_info=unexpected)
            if done:
                self._queue.finish(work, self._forget)
            else:
                self._queue.put_back(work)

    def _look(self, work: Work) -> bool:
        """Write what is ready, and say whether that is all."""
        if (pod := self._fetch(work.pod)) is None:
            return True
        results: dict[str, str] = {}
        for store in {id(store): store for store in self._stores.values()}.values():
            results |= store.get_stored_result(_manifest(work.pod)) or {}
        if work.disturbed or not results:
            return not work.disturbed
        if pod.node_name:
            results[SELECTED_NODE] = pod.node_name
        tables = parse_tables(results)
        ended = bool(pod.node_name) or work.bind_called or is_dead_end(tables, pod.failed_scheduling)
        if (ended or self._queue.closing or work.looks >= _LOOKS_BEFORE_WRITING_ANYWAY) and results != work.written:
            self._write(pod, results, tables, same_attempt=bool(work.written))
            work.written = {} if ended else results
        return ended or work.looks >= _LOOKS_BEFORE_GIVING_UP

    def _fetch(self, key: PodKey) -> Pod | None:
        try:
            pod = self._pods.fetch_pod(key.namespace, key.name)
        except ClusterError as error:
            if error.status != 404:
                raise
            return None
        return pod if isinstance(pod, Pod) and key.uid in ("", pod.uid) else None

    def _write(self, pod: Pod, results: Mapping[str, str], tables: Tables, same_attempt: bool) -> None:
        verdict = "" if pod.node_name else digest(tables, results.get(SELECTED_NODE, ""))
        if verdict and (verdict == pod.annotations.get(VERDICT) or self._recent.is_circling(pod.uid, verdict)):
            return
        if patch := annotation_patch(pod.annotations, results, tables, verdict, same_attempt=same_attempt):
            self._pods.patch_pod(pod, {"metadata": {"annotations": patch}})
            self.writes += 1
            self._recent.note(pod.uid, verdict)
        else:
            self.failures += 1
            log.warning("pod %s has no room left for annotations", pod)

    def _forget(self, key: PodKey) -> None:
        for store in self._stores.values():
            store.delete_data(_manifest(key))


def _manifest(key: PodKey) -> dict[str, Any]:
    return {"metadata": key._asdict()}
