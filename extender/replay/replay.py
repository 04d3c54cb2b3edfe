"""Sending some of the recorded calls again, one at a time, in the order of the recording."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from extender.engine.scoring import totals
from extender.errors import InputError, suggestion
from extender.framework.records import DecisionRecord, FilterRecord, ScoreRecord
from extender.recording.calllog.call import Call, Payload
from extender.recording.calllog.reader import CallReader
from extender.replay.differences import Difference, choice_differences, differences
from extender.replay.targets import InProcess, Target, Trial
from extender.text import some
from extender.wire import replies
from extender.wire.outcome import CallOutcome, FailedNode, read_offer, read_outcome
from extender.wire.protocol import VERBS, Failure

_NEIGHBOURS = 50

_NO_CONNECTION = (Failure.UNREACHABLE, Failure.TLS)


@dataclass(frozen=True)
class CallSelection:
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


@dataclass
class ReplayReport:
    extender: str
    changes: list[tuple[Call, list[Difference]]] = field(default_factory=list)
    timings: dict[str, list[tuple[float, float]]] = field(default_factory=lambda: defaultdict(list))
    """By verb, the milliseconds of each call as recorded and as replayed."""
    skipped: Counter[str] = field(default_factory=Counter)
    redacted: int = 0

    def as_json(self) -> dict[str, Any]:
        changed = Counter(call.verb for call, _ in self.changes)
        return {
            "extender": self.extender,
            "replayed": sum(map(len, self.timings.values())),
            "changed": len(self.changes),
            "changedPods": list(dict.fromkeys(f"{call.namespace}/{call.pod}" for call, _ in self.changes)),
            "redacted": self.redacted,
            "skipped": dict(self.skipped),
            "verbs": [
                {
                    "verb": verb,
                    "calls": len(pairs),
                    "changed": changed[verb],
                    "recordedMs": _spread([recorded for recorded, _ in pairs]),
                    "replayedMs": _spread([replayed for _, replayed in pairs]),
                }
                for verb, pairs in self.timings.items()
            ],
            "changes": [
                call.as_json() | {"differences": [each._asdict() for each in found]} for call, found in self.changes
            ],
        }


def replay(reader: CallReader, selection: CallSelection, target: Target) -> ReplayReport:
    """Raises InputError if nothing is compared, so that a guard cannot pass by checking nothing."""
    report = ReplayReport(selection.extender_in(reader))
    for call, payload in selection.calls(reader, report.extender):
        if reason := selection.reason_to_skip(call, payload):
            report.skipped[reason] += 1
        else:
            _compare(call, payload, target, report)
    if not report.timings:
        raise InputError(f"{reader.path}: there is nothing to replay: {selection.why_empty(reader, report.skipped)}")
    return report


def _compare(call: Call, payload: Payload, target: Target, report: ReplayReport) -> None:
    before = read_outcome(call.verb, read_offer(call.verb, payload.request), call.reply(payload.reply))
    if isinstance(target, InProcess):
        target.tie_winner = next(iter(before.feasible), "")
        before = _as_judged(before, payload)
    trial = Trial.run(target, call.verb, payload.request)
    if trial.outcome.failure in _NO_CONNECTION and not report.timings:
        raise InputError(trial.outcome.error)
    if any(isinstance(each, DecisionRecord) for each in payload.records):
        found = choice_differences(before, trial.outcome, () if isinstance(target, InProcess) else _tied(payload))
    else:
        found = differences(before, trial.outcome)
    if found:
        report.changes.append((call, found))
    report.timings[call.verb].append((call.duration_ms, trial.duration_ms))
    report.redacted += call.redacted


def _as_judged(got: CallOutcome, payload: Payload) -> CallOutcome:
    """On a live cluster `serve` sends every rejection as unresolvable. In this process it keeps its own code."""
    records = (each for each in payload.records if isinstance(each, FilterRecord))
    curable = {name for record in records for name in replies.failed_nodes(record)[0]} & got.rejected.keys()
    return replace(
        got, rejected={**got.rejected, **{name: FailedNode(got.rejected[name].reason, False) for name in curable}}
    )


def _tied(payload: Payload) -> list[str]:
    """The nodes that had the highest total on record."""
    scored = ((each.node_names, totals(each)) for each in payload.records if isinstance(each, ScoreRecord))
    return [names[index] for names, total in scored for index in (total == total.max()).nonzero()[0].tolist()]


def _spread(milliseconds: Sequence[float]) -> dict[str, float]:
    ordered = sorted(milliseconds)
    shares = {"median": 0.5, "p99": 0.99, "max": 1}
    return {name: ordered[math.ceil(share * len(ordered)) - 1] for name, share in shares.items()}
