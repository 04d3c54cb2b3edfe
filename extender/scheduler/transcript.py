"""An attempt, recorded as the calls that an extender would have seen."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import msgspec

from extender.engine.profile import Profile
from extender.engine.scoring import on_scale, totals
from extender.framework.nodes import Nodes
from extender.framework.records import FilterRecord, Record, SchedulerRecord, ScoreRecord
from extender.model.pod import Pod
from extender.recording.calllog.call import Call, Payload
from extender.recording.calllog.writer import CallLog
from extender.results.store import ResultStore, Trace
from extender.wire import replies
from extender.wire.protocol import EXTENDER_NAME

_TOP_SCORE = 10


class Recording(NamedTuple):
    results: ResultStore
    log: CallLog | None = None
    listener: Callable[[Call], None] | None = None
    """Told of each call that goes into the log."""


@dataclass
class _Step:
    verb: str
    node_names: Sequence[str]
    trace: Trace
    began: float
    timer: float
    milliseconds: float = 0.0
    error: str = ""


class Transcript:
    """Implements `Recorder`. Only `write` does I/O, so the rest may be called under the cache's lock."""

    def __init__(self, recording: Recording | None, pod: Pod, profile: Profile) -> None:
        self._recording = recording
        self._pod = pod
        self._profile = profile
        self._current: _Step | None = None
        self._ended: list[_Step] = []

    def __call__(self, record: Record) -> None:
        if step := self._current:
            step.trace(record)
            if isinstance(record, FilterRecord):
                step.node_names = record.node_names  # A nominated node is offered alone.

    def begin(self, verb: str, nodes: Nodes) -> None:
        """Start the call about these nodes, and end the one before it."""
        if self._recording:
            self.end()
            trace = self._recording.results.trace(
                self._pod.namespace, self._pod.name, self._pod.uid, EXTENDER_NAME, verb
            )
            self._current = _Step(verb, nodes.names, trace, time.time(), time.perf_counter())

    def end(self, error: str = "") -> None:
        if step := self._current:
            self._current = None
            step.milliseconds, step.error = round((time.perf_counter() - step.timer) * 1000, 3), error
            step.trace.end()
            self._ended.append(step)

    def write(self) -> None:
        """Put the calls that have ended into the log."""
        ended, self._ended = self._ended, []
        if self._recording and self._recording.log:
            for step in ended:
                records = [*step.trace.records, SchedulerRecord(self._profile.scheduler_name)]
                payload = Payload(self._request(step), self._reply(step), records)
                call = self._call(step)
                if self._recording.listener:
                    self._recording.listener(call)
                self._recording.log.append(call, payload)

    def _call(self, step: _Step) -> Call:
        subject = self._pod.namespace, self._pod.name, self._pod.uid, step.trace.attempt.number
        status = 500 if step.error and step.verb == "prioritize" else 200
        failure = "error" if step.error else ""
        return Call(
            None, step.began, step.verb, EXTENDER_NAME, *subject, status, step.milliseconds, step.error, failure
        )

    def _request(self, step: _Step) -> bytes:
        pod = self._pod
        if step.verb == "bind":
            subject = {"PodName": pod.name, "PodNamespace": pod.namespace, "PodUID": pod.uid}
            return msgspec.json.encode({**subject, "Node": step.node_names[0]})
        return msgspec.json.encode({"Pod": msgspec.Raw(pod.json), "Nodes": None, "NodeNames": step.node_names})

    def _reply(self, step: _Step) -> bytes:
        for record in () if step.error else step.trace.records:
            if isinstance(record, FilterRecord):
                passed = list(compress(record.node_names, (record.outcomes == 0).tolist()))
                return replies.names_reply(passed, *replies.failed_nodes(record))
            if isinstance(record, ScoreRecord):
                scores = on_scale(totals(record), self._profile.weights, _TOP_SCORE)
                return replies.prioritize_reply(record.node_names, scores.tolist())
        return replies.error_reply(step.error)
