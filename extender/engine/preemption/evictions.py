"""Holding room for preemptors and removing their victims. The caller holds the cache's lock."""

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from typing import Any, NamedTuple

from extender.engine.binding import Binding
from extender.engine.cycle import trial_cycle
from extender.engine.guard import AttemptError
from extender.engine.preemption.feuds import Feuds
from extender.engine.preemption.victims import Preemption, companions
from extender.engine.runtime import Runtime
from extender.errors import ClusterError
from extender.model.objects import KubeObject
from extender.model.pod import Pod, PodInfo

log = logging.getLogger(__name__)

DOOMED = "kube-extender/preempted-by"
"""A label on victims that may have to go together. All get it before any is deleted, so any replica can finish that.

Its value is `PREEMPTOR_COUNT_OWN`: a preemptor's UID, how many victims there are, and the start of this one's UID.
"""
_SWEEP_SECONDS = 3.0
_MOST_WRITERS = 16
_NO_LONGER_THAT_POD = HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT, HTTPStatus.UNPROCESSABLE_ENTITY


class _Removal(NamedTuple):
    victim: PodInfo
    preemptor: Pod
    waiting: bool


class Evictions:
    def __init__(self, engine: Runtime, bindings: Mapping[str, Binding]) -> None:
        self.listeners: list[Callable[[PodInfo, Pod, str], None]] = []
        """Told under the cache's lock of a victim, its preemptor, and why it could not be removed, if so."""
        self.feuds = Feuds(engine.clock)
        self._engine = engine
        self._pods = engine.cache.pods
        self._bindings = bindings
        self._under_way: dict[str, set[str]] = {}
        self._labelling = engine.backend.live and any(each.at["companions"] for each in engine.profiles.values())
        self._doomed: dict[str, str] = {}
        """`PREEMPTOR_COUNT` for each labelled pod that has not been deleted."""
        self._sweeping = False
        if self._labelling:
            engine.cache.listeners.append(self._on_change)

    def choose(self, preemption: Preemption) -> None:
        """The room is the pod's from now on, and its victims count as leaving. `start` or `cancel` must follow."""
        self._engine.nominator.nominate(preemption.pod, preemption.node_name, preemption.victims)
        for victim in preemption.victims:
            self._pods.choose(victim.uid)

    def cancel(self, preemption: Preemption) -> None:
        for victim in preemption.victims:
            self._pods.reprieve(victim.uid)

    def start(self, preemptions: Sequence[Preemption], mark: str = "") -> None:
        """`mark` is that of an earlier start which this one finishes."""
        removals = [
            self._begin(victim, pod)
            for pod, _, victims, _ in preemptions
            for victim in victims
            if victim.uid not in self._under_way.get(pod.uid, ())
        ]
        if self._labelling and len(removals) > 1:
            mark = mark or f"{removals[0].preemptor.uid}_{sum(not each.waiting for each in removals)}"
            self._engine.clock.run_async(partial(self._label_all, removals, mark))
        else:
            self._remove_all(removals)

    def under_way(self, preemptor_uid: str) -> bool:
        return preemptor_uid in self._under_way

    def evict(self, victim: PodInfo, preemptor: Pod) -> None:
        self.start([Preemption(preemptor, victim.node_name, [victim])])

    def _begin(self, victim: PodInfo, preemptor: Pod) -> _Removal:
        self._under_way.setdefault(preemptor.uid, set()).add(victim.uid)
        self._pods.choose(victim.uid)
        self.feuds.note(preemptor, victim)
        if (binding := self._bindings.get(victim.uid)) and binding.wait and binding.wait.pending_plugins:
            binding.wait.reject("", "preempted")
            return _Removal(victim, preemptor, waiting=True)
        return _Removal(victim, preemptor, waiting=False)

    def _label_all(self, removals: Sequence[_Removal], mark: str) -> None:
        try:
            with ThreadPoolExecutor(_MOST_WRITERS) as pool:
                list(pool.map(partial(self._label, mark), (each.victim for each in removals if not each.waiting)))
        except ClusterError as error:
            for each in removals:
                self._end(each, str(error))
        else:
            self._remove_all(removals)

    def _label(self, mark: str | None, victim: PodInfo) -> None:
        # Through the status, which is all of a pod that a scheduler may patch.
        patch = {"metadata": {"uid": victim.uid, "labels": {DOOMED: mark and f"{mark}_{victim.uid[:8]}"}}}
        try:
            self._engine.backend.patch_object("Pod", KubeObject(victim.name, victim.namespace, {}, {}), patch, "status")
        except ClusterError as error:
            if error.status not in _NO_LONGER_THAT_POD:
                raise

    def _spare(self, victim: PodInfo) -> None:
        try:
            self._label(None, victim)
        except ClusterError as error:
            log.warning("pod %s is spared, but keeps its label %s for now: %s", victim, DOOMED, error)

    def _remove_all(self, removals: Sequence[_Removal]) -> None:
        for each in removals:
            self._engine.clock.run_async(partial(self._remove, each))

    def _remove(self, removal: _Removal) -> None:
        failure = ""
        try:
            self._engine.backend.preempt(removal.victim, removal.preemptor, waiting=removal.waiting)
        except ClusterError as error:
            failure = str(error)
        finally:
            self._end(removal, failure)

    def _end(self, removal: _Removal, failure: str) -> None:
        victim, preemptor, _ = removal
        with self._engine.cache.lock:
            if failure:
                log.warning("pod %s could not be preempted for %s: %s", victim, preemptor, failure)
                self._pods.reprieve(victim.uid)
            self._under_way[preemptor.uid].remove(victim.uid)
            if not self._under_way[preemptor.uid]:
                del self._under_way[preemptor.uid]
            for listener in self.listeners:
                listener(victim, preemptor, failure)

    def _on_change(self, kind: str, old: Any, new: Any) -> None:
        if kind != "Pod":
            return
        self._doomed.pop((new or old).uid, None)
        if new and DOOMED in new.labels and not new.terminating:
            mark, _, own = new.labels[DOOMED].rpartition("_")
            if own == new.uid[:8]:  # And not a copy of that pod's manifest.
                self._doomed[new.uid] = mark
                self._sweep_later()

    def _sweep_later(self) -> None:
        if self._doomed and not self._sweeping:
            self._sweeping = True
            self._engine.clock.call_later(_SWEEP_SECONDS, self._sweep)

    def _sweep(self) -> None:
        """Remove those that a crash or a failed call has left."""
        with self._engine.cache.lock:
            left = defaultdict(list)
            for uid, mark in () if self._engine.unready() else self._doomed.items():
                if (victim := self._pods.placed.get(uid)) and not victim.terminating:
                    left[mark].append(victim)
            for mark, victims in left.items():
                with suppress(AttemptError):  # The guard has logged a plugin's failure.
                    self._finish(mark, victims)
            self._sweeping = False
            self._sweep_later()

    def _finish(self, mark: str, labelled: Sequence[PodInfo]) -> None:
        """If none has gone yet, and the preemptor is bound or gone itself, they can all stay."""
        uid, _, count = mark.partition("_")
        spec = {"schedulerName": next(iter(self._engine.profiles))}
        pod = Pod.parse({"metadata": {"name": uid, "uid": uid}, "spec": spec})
        victims = [*labelled, *companions(trial_cycle(self._engine, pod), labelled)]
        some_went = count.isdecimal() and sum(not each.terminating for each in victims) < int(count)
        if some_went or uid in self._pods.pending:
            self.start([Preemption(pod, "", victims)], mark)
        else:
            for each in labelled:
                self._engine.clock.run_async(partial(self._spare, each))
