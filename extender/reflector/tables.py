"""Result annotations as JSON values, and what they say about each node."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import msgspec

from extender.errors import InputError
from extender.results import ANNOTATION_PREFIX, PASSED_FILTER_MESSAGE
from extender.wire.results import ExtenderFilterResult, Result, read_result

SELECTED_NODE = ANNOTATION_PREFIX + "selected-node"
HISTORY = ANNOTATION_PREFIX + "result-history"
BY_NODE = tuple(ANNOTATION_PREFIX + f"{name}-result" for name in ("filter", "postfilter", "score", "finalscore"))

Tables = Mapping[str, dict[str, Any]]


def parse_tables(annotations: Mapping[str, str]) -> Tables:
    """Those of our own keys that hold a JSON object."""
    tables = {}
    for key, text in annotations.items():
        if key.startswith(ANNOTATION_PREFIX):
            try:
                tables[key] = msgspec.json.decode(text, type=dict[str, Any])
            except (msgspec.DecodeError, RecursionError):
                continue
    return tables


def table(tables: Tables, name: str) -> dict[str, Any]:
    return tables.get(ANNOTATION_PREFIX + name, {})


def replies(tables: Tables, verb: str) -> Iterator[tuple[str, Result]]:
    """Each proxied extender's reply that kube-scheduler could read."""
    for extender, reply in table(tables, f"extender-{verb}-result").items():
        with suppress(InputError):
            yield extender, read_result(verb, msgspec.json.encode(reply))


def cells(row: object) -> dict[str, Any]:
    """A row's values by plugin. Another result store may have put anything there."""
    return row if isinstance(row, dict) else {}


def rejections(tables: Tables) -> Iterator[tuple[str, str, str]]:
    """Each rejected node, who rejected it, and why."""
    for node, row in table(tables, "filter-result").items():
        for plugin, reason in cells(row).items():
            if reason != PASSED_FILTER_MESSAGE:
                yield node, plugin, str(reason)
    for extender, result in replies(tables, "filter"):
        if isinstance(result, ExtenderFilterResult):
            yield from ((node, extender, reason) for node, reason in (result.failed | result.unresolvable).items())
