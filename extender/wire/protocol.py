"""A reply, with what is to be recorded about it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from extender.framework.records import Record
from extender.model.frozen import FrozenDict
from extender.wire.replies import error_reply

VERBS = ("filter", "prioritize", "preempt", "bind")
EXTENDER_NAME = "kube-extender"
"""What the Python plugins' calls are recorded under."""

MAX_BODY_BYTES = 128 << 20


class Subject(NamedTuple):
    """The pod and the attempt that a call belongs to; empty if the request could not be read."""

    namespace: str = ""
    pod: str = ""
    uid: str = ""
    attempt: int = 0


class Answer(NamedTuple):
    status: int
    body: bytes
    error: str = ""
    failure: str = ""
    subject: Subject = Subject()
    records: Sequence[Record] = ()
    headers: Mapping[str, str] = FrozenDict({"Content-Type": "application/json"})

    @staticmethod
    def refusal(status: int, message: str) -> "Answer":
        return Answer(status, error_reply(message), message, "bad-request")
