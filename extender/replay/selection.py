"""Which of the recorded calls are sent again, and in what order."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from extender.errors import InputError, suggestion
from extender.framework.records import ClusterRecord, HookRecord
from extender.framework.status import Code
from extender.plugins import DefaultBinder
from extender.recording.calllog.call import Call, Payload
from extender.recording.calllog.reader import CallReader
from extender.text import some
from extender.wire.outcome import read_offer
from extender.wire.protocol import EXTENDER_NAME, VERBS, Failure

_NEIGHBOURS = 50
_BATCH = 16


@dataclass(frozen=True)
class CallSelection:
    extender: str = ""
    """Its name, or a part that only its name has."""
    pod: str = ""
    """With or without the namespace."""
    verbs: Sequence[str] = VERBS
    last: int | None = None
    bind: bool = False
    since: float = 0.0
    """Seconds since 1970."""

    def extender_in(self, reader: CallReader) -> str:
        """Empty while the log holds no call to one."""
        if not (names := sorted({name for name, _ in reader.census() if name})):
            return ""
        matches = [self.extender] if self.extender in names else [name for name in names if self.extender in name]
        if len(matches) != 1:
            problem = "it has several extenders" if matches else f"it has no extender {self.extender}"
            raise InputError(f"{reader.path}: {problem}; choose one with --extender: {some(matches or names, 20)}")
        return matches[0]

    def calls(self, reader: CallReader, extender: str, ids: range) -> Iterator[tuple[Call, Payload]]:
        """In the order in which they were decided."""
        namespace, _, pod = self.pod.rpartition("/")
        found = reader.stream(ids, extender=extender, namespace=namespace, pod=pod, since=self.since)
        wanted = ((call, payload) for call, payload in found if call.verb in self.verbs)
        if not self.bind:
            yield from wanted
            return
        moments = {call.id or 0: _moment(call, payload) for call, payload in wanted}
        order = sorted(moments, key=moments.__getitem__)
        for start in range(0, len(order), _BATCH):
            yield from sorted(reader.whole(order[start : start + _BATCH]), key=lambda each: _moment(*each))

    def reason_to_skip(self, call: Call, payload: Payload) -> str:
        if call.verb == "bind" and not self.bind:
            return "bind"
        if call.failure == Failure.NOT_FOUND:
            return "undelivered"
        try:
            read_offer(call.verb, payload.request)
        except InputError:
            return "unreadable"
        return "" if call.pod else "unreadable"

    def why_empty(self, reader: CallReader, skipped: Counter[str]) -> str:
        namespace, _, pod = self.pod.rpartition("/")
        if pod and not reader.calls(namespace=namespace, pod=pod, limit=1):
            near = [str(each) if namespace else each.pod for each in reader.pods_around(pod, _NEIGHBOURS)]
            return f"no call is about the pod {self.pod}{suggestion(self.pod, near)}"
        if skipped["bind"]:
            return "only bind calls match, and those are sent only with --bind"
        return "no call that matches has a request that can be sent again" if skipped else "no call matches the flags"


def _moment(call: Call, payload: Payload) -> tuple[int, float]:
    """A bind reserves as it begins, and is logged much later. A filter call may first wait for that."""
    position = next((each.position for each in payload.records if isinstance(each, ClusterRecord)), 0)
    return position, call.time + (0 if call.verb == "bind" else call.duration_ms / 1000)


def reason_beyond_plugins(call: Call, payload: Payload) -> str:
    """Why no state of the cluster could bring the plugins to the answer on record; usually empty."""
    hooks = [each for each in payload.records if isinstance(each, HookRecord)]
    if call.verb == "preempt" and any(each.plugin == EXTENDER_NAME for each in hooks):
        return "preempting"
    objectors = {each.plugin for each in hooks if each.status.is_rejected or each.status.code == Code.ERROR}
    return "fault" if call.failure and call.extender == EXTENDER_NAME and objectors <= {"", DefaultBinder.name} else ""
