"""Sending the selected calls, one at a time, in the order of the recording."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from extender.analysis.replay.differences import Difference, differences
from extender.analysis.replay.selection import Selection
from extender.analysis.sending.reception import Response, receive
from extender.analysis.sending.targets import Target
from extender.analysis.sending.trial import Trial
from extender.calllog.call import Call, Payload
from extender.calllog.reader import CallReader
from extender.errors import InputError

_NO_CONNECTION = ("unreachable", "tls")


@dataclass
class Report:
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


def replay(reader: CallReader, selection: Selection, target: Target) -> Report:
    """Raises InputError if nothing is compared, so that a guard cannot pass by checking nothing."""
    report = Report(selection.extender_in(reader))
    for call, payload in selection.calls(reader, report.extender):
        if reason := selection.reason_to_skip(call, payload):
            report.skipped[reason] += 1
        else:
            _compare(call, payload, target, report)
    if not report.timings:
        raise InputError(f"{reader.path}: there is nothing to replay: {selection.why_empty(reader, report.skipped)}")
    return report


def _compare(call: Call, payload: Payload, target: Target, report: Report) -> None:
    trial = Trial.run(target, call.verb, payload.request)
    if trial.reception.failure in _NO_CONNECTION and not report.timings:
        raise InputError(trial.reception.error)
    recorded = Response(call.status, payload.reply, call.failure, call.error)
    if found := differences(receive(call.verb, trial.offer, recorded), trial.reception):
        report.changes.append((call, found))
    report.timings[call.verb].append((call.duration_ms, trial.duration_ms))
    report.redacted += call.redacted


def _spread(milliseconds: Sequence[float]) -> dict[str, float]:
    ordered = sorted(milliseconds)
    shares = {"median": 0.5, "p99": 0.99, "max": 1}
    return {name: ordered[math.ceil(share * len(ordered)) - 1] for name, share in shares.items()}
