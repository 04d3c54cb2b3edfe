"""Results from the call log, for the attempts that memory no longer holds."""

from collections.abc import Mapping
from typing import Any

from extender.framework.records import Record
from extender.recording.calllog.call import Call, Payload
from extender.recording.calllog.reader import CallReader
from extender.results import ResultStore
from extender.results.annotations import Cell, extender_reply, render
from extender.wire.protocol import EXTENDER_NAME


class LoggedResults:
    """Implements the reflector's `Store`. It has nothing to add for a pod whose whole attempt is in `memory`."""

    def __init__(self, memory: ResultStore, calls: CallReader) -> None:
        self._memory = memory
        self._calls = calls

    def get_stored_result(self, pod: Mapping[str, Any]) -> dict[str, str]:
        if self._memory.holds_whole(pod):
            return {}
        metadata = pod["metadata"]
        calls = self._calls.latest_attempt(metadata["namespace"], metadata["name"])
        if not calls or any(call.uid and metadata.get("uid") not in (None, "", call.uid) for call, _ in calls):
            return {}
        return render(record for call in calls for record in results_of(*call))

    def delete_data(self, pod: Mapping[str, Any]) -> None:
        """The log keeps its calls."""


def results_of(call: Call, payload: Payload) -> list[Record | Cell]:
    """A proxied extender's result is its reply, which the log holds only once."""
    if call.extender == EXTENDER_NAME or not call.attempt:
        return list(payload.records)
    return [extender_reply(call.extender, call.verb, call.reply(payload.reply)), *payload.records]
