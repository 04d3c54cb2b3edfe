"""The recent pods and the extenders' traffic. Unless it is a search, the work does not grow with the log."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from extender.explain.model import AttemptSummary
from extender.explain.pods import NotRecorded, PodHistory
from extender.recording.calllog.call import Call
from extender.recording.calllog.reader import LARGEST_ID, CallReader, PodName
from extender.wire.protocol import VERBS

PODS_ON_A_PAGE = 25
RECENT_CALLS = 5000
_CALLS_OF_A_POD = 300
_BUCKETS = 48
_SHORTEST_BUCKET = 0.001


class RecentPod(NamedTuple):
    name: PodName
    latest: AttemptSummary
    all_counted: bool
    """If not, it has had more attempts than the latest one's number says."""


class PodPage(NamedTuple):
    pods: list[RecentPod]
    older: int | None
    """The `before` of the next page."""


class Load(NamedTuple):
    calls: int
    errors: int
    median_ms: float
    p99_ms: float

    @staticmethod
    def of(calls: list[Call]) -> "Load":
        times = sorted(call.duration_ms for call in calls) or [0.0]
        median, p99 = (times[math.ceil(share * len(times)) - 1] for share in (0.5, 0.99))
        return Load(len(calls), sum(bool(call.failure) for call in calls), median, p99)


class Traffic(NamedTuple):
    extender: str
    load: Load
    by_verb: dict[str, Load]
    buckets: list[Load]
    """Equal spans of time from `start` to `end`, which all extenders share."""
    start: float
    end: float
    last_failure: Call | None


def recent_pods(reader: CallReader, search: str = "", before: int = 0) -> PodPage:
    """Newest first, each with its latest attempt."""
    older = None
    if search:
        names = reader.pods_containing(search, before or LARGEST_ID, PODS_ON_A_PAGE + 1)
    else:
        ids = reader.id_range()
        # A few stuck pods can fill the log, so a page looks only so far back.
        window = range(ids.start, min(before or ids.stop, ids.stop))[-RECENT_CALLS:]
        names = reader.pods_last_seen_in(window, PODS_ON_A_PAGE + 1)
        if window and (earlier := reader.calls(before=window.start, newest=True, limit=1)):
            older = (earlier[0].id or 0) + 1
    if len(names) > PODS_ON_A_PAGE:
        del names[PODS_ON_A_PAGE:]
        older = names[-1].last_id
    pods = []
    for name in names:
        with suppress(NotRecorded):
            history = PodHistory(reader, name.namespace, name.pod, _CALLS_OF_A_POD)
            pods.append(RecentPod(name, history.summary(), history.is_whole))
    return PodPage(pods, older)


def recent_traffic(reader: CallReader) -> list[Traffic]:
    calls = reader.calls(newest=True, limit=RECENT_CALLS)
    if not calls:
        return []
    start, last = min(call.time for call in calls), max(call.time for call in calls)
    span = max((last - start) / _BUCKETS, _SHORTEST_BUCKET)
    found = []
    for extender, own in sorted(_grouped(calls, lambda call: call.extender).items()):
        by_verb = _grouped(own, lambda call: call.verb)
        by_time = _grouped(own, lambda call: min(int((call.time - start) / span), _BUCKETS - 1))
        verbs = {verb: Load.of(by_verb[verb]) for verb in VERBS if verb in by_verb}
        buckets = [Load.of(by_time[index]) for index in range(_BUCKETS)]
        failure = next((call for call in reversed(own) if call.failure), None)
        found.append(Traffic(str(extender), Load.of(own), verbs, buckets, start, start + span * _BUCKETS, failure))
    return found


def _grouped(calls: Iterable[Call], key: Callable[[Call], str | int]) -> dict[str | int, list[Call]]:
    groups = defaultdict(list)
    for call in calls:
        groups[key(call)].append(call)
    return groups
