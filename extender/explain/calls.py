"""One recorded call: as kube-scheduler read it, and as people can."""

import json
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from extender.engine.binding import CONFIRM_BIND
from extender.errors import InputError
from extender.framework.records import DecisionRecord, EntryRecord, HookRecord, Note
from extender.recording.calllog.call import Call, Payload
from extender.results.annotations import ANNOTATION_PREFIX, render
from extender.text import visible
from extender.wire.outcome import Offer, read_offer, read_outcome
from extender.wire.protocol import EXTENDER_NAME

_Kind = TypeVar("_Kind")


class RecordedCall:
    def __init__(self, call: Call, payload: Payload) -> None:
        self.call = call
        self.payload = payload
        self.verb = call.verb
        self.extender = call.extender or "an unknown extender"
        self.is_ours = call.extender == EXTENDER_NAME
        self.entry = next(iter(self.records(EntryRecord)), None)
        self.is_ignorable = self.entry is not None and self.entry.ignorable
        try:
            self.offer = read_offer(call.verb, payload.request)
        except InputError:
            self.offer = Offer([], True)
        self.reply = call.reply(payload.reply)
        self.outcome = read_outcome(call.verb, self.offer, self.reply)
        self.error = call.error or self.outcome.error or self.outcome.failure
        self.decides = bool(self.records(DecisionRecord))
        self.may_have_bound = self.reply.may_have_bound or any(
            each.hook == CONFIRM_BIND for each in self.records(HookRecord)
        )

    def records(self, kind: type[_Kind]) -> list[_Kind]:
        return [each for each in self.payload.records if isinstance(each, kind)]


def readable_body(body: bytes) -> str:
    """Indented if it is JSON, with its numbers and keys as they were sent."""
    with suppress(msgspec.DecodeError, RecursionError):
        body = msgspec.json.format(body, indent=2)
    return visible(body.decode(errors="backslashreplace"), "\n")


def body_value(body: bytes) -> Any:
    """As JSON values, or else as text."""
    try:
        return msgspec.json.decode(body)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return body.decode(errors="backslashreplace")


def result_tables(payload: Payload) -> dict[str, Any]:
    """The plugins' results, without the empty tables."""
    notes = {each.key: each.value for each in payload.records if isinstance(each, Note)}
    rendered = render(each for each in payload.records if not isinstance(each, Note))
    tables = {key.removeprefix(ANNOTATION_PREFIX): value for key, value in rendered.items() if value != "{}"}
    return {key: value if key == "selected-node" else json.loads(value) for key, value in tables.items()} | notes
