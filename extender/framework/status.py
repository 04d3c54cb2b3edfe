"""What hooks return."""

import enum
import math
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from extender.model.frozen import Value
from extender.text import encodable


class Code(enum.IntEnum):
    """kube-scheduler's status codes."""

    SUCCESS = 0
    ERROR = 1
    """Something broke. The attempt ends and the pod is retried after a backoff."""
    UNSCHEDULABLE = 2
    """The pod does not fit now, but evicting other pods could change that."""
    UNSCHEDULABLE_AND_UNRESOLVABLE = 3
    """The pod does not fit, and evicting other pods would not help."""
    WAIT = 4
    """From `permit`: hold the pod until the plugin allows it, or reject it at the timeout."""
    SKIP = 5
    """From `pre_filter` or `pre_score`: leave out the plugin's filter or score. From `bind`: try the next binder."""
    PENDING = 6
    """The pod waits for something outside the scheduler. An extender can only report it as unresolvable."""


_REJECTING = frozenset({Code.UNSCHEDULABLE, Code.UNSCHEDULABLE_AND_UNRESOLVABLE, Code.PENDING})


class Status(Value, frozen=True):
    """A hook's verdict. Returning None is the same as `Status.success()`."""

    code: Code = Code.SUCCESS
    reasons: tuple[str, ...] = ()
    timeout: float = 0.0
    """Seconds, for `Code.WAIT`."""

    def __post_init__(self) -> None:
        if not isinstance(self.reasons, tuple) or not all(isinstance(reason, str) for reason in self.reasons):
            raise TypeError(f"reasons must be strings, as in Status.unschedulable('why'), not {self.reasons!r}")
        if not all(map(str.isascii, self.reasons)):
            msgspec.structs.force_setattr(self, "reasons", tuple(map(encodable, self.reasons)))

    @staticmethod
    def success() -> "Status":
        return Status()

    @staticmethod
    def error(*reasons: str) -> "Status":
        return Status(Code.ERROR, reasons)

    @staticmethod
    def unschedulable(*reasons: str) -> "Status":
        return Status(Code.UNSCHEDULABLE, reasons)

    @staticmethod
    def unresolvable(*reasons: str) -> "Status":
        return Status(Code.UNSCHEDULABLE_AND_UNRESOLVABLE, reasons)

    @staticmethod
    def pending(*reasons: str) -> "Status":
        return Status(Code.PENDING, reasons)

    @staticmethod
    def skip() -> "Status":
        return _SKIP

    @staticmethod
    def wait(timeout: float | timedelta) -> "Status":
        seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else float(timeout)
        if not 0 <= seconds < math.inf:
            raise ValueError(f"a timeout must be finite and 0 seconds or more, not {timeout!r}")
        return Status(Code.WAIT, timeout=seconds)

    @property
    def message(self) -> str:
        return ", ".join(self.reasons)

    @property
    def is_success(self) -> bool:
        return self.code == Code.SUCCESS

    @property
    def is_rejected(self) -> bool:
        return self.code in _REJECTING

    def where(self, mask: ArrayLike) -> "Rejection":
        """For `filter_nodes` to yield: this status for the nodes where `mask` is true."""
        array = np.asarray(mask)
        if array.ndim != 1 or (array.dtype != np.bool_ and array.size):
            raise TypeError(f"where() takes one bool for each node, not {array.dtype} in the shape {array.shape}")
        return Rejection(self, array.nonzero()[0], len(array))


_SKIP = Status(Code.SKIP)


class Rejection(Value, frozen=True, eq=False):
    """A status for some of a batch of nodes. Make one with `Status.where`."""

    status: Status
    positions: NDArray[np.intp]
    batch_size: int

    @staticmethod
    def merged(rejections: "Iterable[Rejection]") -> "list[Rejection]":
        """Give a node the reasons of all the rejections that cover it, not just the first one's.

        Each reason comes once, in the order given. A node is unresolvable if any of its statuses is.
        """
        found = [each for each in rejections if len(each.positions)]
        if len(found) < 2:
            return found
        statuses, outcomes = [Status()], np.zeros(found[0].batch_size, np.intp)
        for rejection in found:
            before, after = outcomes[rejection.positions], np.zeros(len(statuses), np.intp)
            for outcome in np.bincount(before).nonzero()[0].tolist():
                after[outcome] = len(statuses)
                statuses.append(_both(statuses[outcome], rejection.status))
            outcomes[rejection.positions] = after[before]
        return [statuses[each].where(outcomes == each) for each in np.bincount(outcomes).nonzero()[0].tolist() if each]


class PreFilterResult(Value, frozen=True):
    """From `pre_filter`: only these nodes can take the pod. All others are rejected as unresolvable."""

    node_names: Iterable[str]


class Nomination(Value, frozen=True):
    """From `post_filter`: the pod is expected to fit on this node in a later attempt.

    An empty name clears the pod's nomination and asks the next plugin. `message` is added to the pod's
    FailedScheduling text, as that of a rejection is.
    """

    node_name: str
    message: str = ""


def _both(one: Status, other: Status) -> Status:
    code = Code.ERROR if Code.ERROR in (one.code, other.code) else max(one.code, other.code)
    return Status(code, tuple(dict.fromkeys(one.reasons + other.reasons)))


def not_a_status(result: Any) -> TypeError:
    advice = "return None to pass, or a Status such as Status.unschedulable('why')"
    return TypeError(f"it returned {type(result).__name__} {result!r:.60}; {advice}")
