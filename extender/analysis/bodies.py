"""One call's request, reply and results, made readable."""

import json
from contextlib import suppress
from typing import Any

import msgspec

from extender.analysis.text import visible
from extender.calllog.call import Payload
from extender.framework.records import Note
from extender.results.annotations import ANNOTATION_PREFIX, render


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
