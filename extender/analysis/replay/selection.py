"""Which of a recording's calls are replayed."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from extender.analysis.sending.reception import read_offer
from extender.analysis.text import some
from extender.calllog.call import Call, Payload
from extender.calllog.reader import CallReader
from extender.errors import InputError, suggestion
from extender.wire.answer import VERBS

_NEIGHBOURS = 50


@dataclass(frozen=True)
class Selection:
    extender: str = ""
    """Its name, or a part that only its name has."""
    pod: str = ""
    """With or without the namespace."""
    verbs: Sequence[str] = VERBS
    last: int | None = None
    bind: bool = False

    def extender_in(self, reader: CallReader) -> str:
        if not (names := sorted({name for name, _ in reader.census() if name})):
            raise InputError(f"{reader.path}: there is nothing to replay: it holds no call to an extender")
        matches = [self.extender] if self.extender in names else [name for name in names if self.extender in name]
        if len(matches) != 1:
            problem = "it has several extenders" if matches else f"it has no extender {self.extender}"
            raise InputError(f"{reader.path}: {problem}; choose one with --extender: {some(matches or names, 20)}")
        return matches[0]

    def calls(self, reader: CallReader, extender: str) -> Iterator[tuple[Call, Payload]]:
        """Those recorded by now: the extender under test may be adding to this very log."""
        namespace, _, pod = self.pod.rpartition("/")
        ids = reader.id_range()[-(self.last or 0) :]
        found = reader.stream(ids, extender=extender, namespace=namespace, pod=pod)
        return ((call, payload) for call, payload in found if call.verb in self.verbs)

    def reason_to_skip(self, call: Call, payload: Payload) -> str:
        if call.verb == "bind" and not self.bind:
            return "bind"
        if call.failure == "not-found":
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
