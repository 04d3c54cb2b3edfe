"""An attempt, recorded as the calls that an extender would have seen."""

from collections.abc import Sequence
from dataclasses import dataclass

from extender.engine.engine import Engine
from extender.engine.scoring import on_scale, totals
from extender.framework.records import FilterRecord, Record, SchedulerRecord, ScoreRecord
from extender.model.pod import Pod
from extender.recording.recorder import CallRecorder, Recording
from extender.wire import replies
from extender.wire.protocol import EXTENDER_NAME, MAX_EXTENDER_SCORE, Reply, error_reply
from extender.wire.requests import bind_request, names_request


@dataclass
class _Step:
    call: CallRecorder
    node_names: Sequence[str]
    error: str = ""


class Transcript:
    """Implements `Recorder`. Only `write` does I/O, so the rest may be called under the cache's lock."""

    def __init__(self, recording: Recording | None, engine: Engine, pod: Pod) -> None:
        self._recording = recording
        self._clock = engine.clock
        self._pod = pod
        self._profile = engine.profile_for(pod)
        self._current: _Step | None = None
        self._ended: list[_Step] = []

    def __call__(self, record: Record) -> None:
        if step := self._current:
            step.call(record)
            if isinstance(record, FilterRecord):
                step.node_names = record.node_names  # A nominated node is offered alone.

    def begin(self, verb: str, node_names: Sequence[str]) -> None:
        """Start the call about these nodes, and end the one before it."""
        if self._recording:
            self.end()
            call = CallRecorder(self._recording, self._clock, EXTENDER_NAME, verb)
            call.join_attempt(self._pod.namespace, self._pod.name, self._pod.uid)
            call.mark()
            self._current = _Step(call, node_names)

    def end(self, error: str = "") -> None:
        if step := self._current:
            self._current, step.error = None, error
            step.call.end()
            self._ended.append(step)

    def write(self) -> None:
        """Put the calls that have ended into the log."""
        ended, self._ended = self._ended, []
        for step in ended if self._recording and self._recording.log else ():
            names, pod = step.node_names, self._pod
            request = bind_request(pod, names[0]) if step.call.verb == "bind" else names_request(pod, names)
            step.call.write(request, self._reply(step), SchedulerRecord(self._profile.scheduler_name))

    def _reply(self, step: _Step) -> Reply:
        if step.error:
            return Reply.of_error(step.call.verb, step.error)
        for record in step.call.records:
            if isinstance(record, FilterRecord):
                return Reply(200, replies.names_reply(replies.passed_nodes(record), *replies.failed_nodes(record)))
            if isinstance(record, ScoreRecord):
                scores = on_scale(totals(record), self._profile.weights, MAX_EXTENDER_SCORE)
                return Reply(200, replies.prioritize_reply(record.node_names, scores.tolist()))
        return Reply(200, error_reply(""))
