"""Telling from a pod's calls where one attempt ends and the next begins."""

import time
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from extender.framework.records import FilterRecord, HookRecord, Note, PostFilterRecord, Record, ScoreRecord
from extender.results.annotations import Cell


class Step(NamedTuple):
    """One call of an attempt."""

    extender: str
    verb: str


@dataclass(eq=False)
class Attempt:
    uid: str
    """Empty for results that were added by name alone."""
    number: int = field(default_factory=lambda: time.time_ns() // 1000)
    """Microseconds since 1970 at its start, so that numbers stay distinct in the call log across restarts."""
    steps: dict[Step, list[Record | Cell]] = field(default_factory=dict)
    given: dict[Hashable, Record | Cell] = field(default_factory=dict)
    """Single values by what they are the value of, so that writing one again takes no more room."""
    size: int = 0
    whole: bool = True

    def hollowed(self) -> "Attempt":
        """Without its results, but enough for its later calls to be known as its own."""
        return Attempt(self.uid, self.number, {step: [] for step in self.steps}, whole=False)

    @property
    def records(self) -> list[Record | Cell]:
        return [record for records in (*self.steps.values(), self.given.values()) for record in records]

    def continues_with(self, uid: str, step: Step) -> bool:
        """kube-scheduler calls each extender's filter once, before any other verb. Else any verb can be first."""
        if uid and self.uid and uid != self.uid:
            return False
        calls = list(self.steps)
        if step.verb == "filter":
            return step not in calls and all(each.verb == "filter" for each in calls)
        return step not in calls[:1] or step.verb == "bind"


def slot_of(record: Record | Cell) -> Hashable:
    match record:
        case Cell():
            return record[:3]
        case Note():
            return Note, record.key
        case PostFilterRecord():
            return PostFilterRecord, record.plugin, tuple(record.node_names)
    return type(record).__name__


def size_of(record: Record | Cell) -> int:
    """Roughly the bytes that it keeps alive. Node names are shared with the cache, so they cost a pointer each."""
    match record:
        case FilterRecord():
            return 500 + 12 * len(record.node_names) + 300 * len(record.verdicts)
        case ScoreRecord():
            return 500 + (8 + 9 * len(record.scores)) * len(record.node_names) + 300 * len(record.scores)
        case PostFilterRecord():
            return 200 + 8 * len(record.node_names)
        case HookRecord():
            return 200 + len(record.status.message) + 8 * len(record.node_names or ())
        case Note():
            return 200 + len(record.key) + len(record.value)
        case Cell():
            return 300 + len(record.value if isinstance(record.value, msgspec.Raw) else str(record.value))
    return 200
