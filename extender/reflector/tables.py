"""Result annotations as JSON values, and what they say about each node."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from extender.results import ANNOTATION_PREFIX, PASSED_FILTER_MESSAGE

SELECTED_NODE = ANNOTATION_PREFIX + "selected-node"
HISTORY = ANNOTATION_PREFIX + "result-history"
BY_NODE = tuple(ANNOTATION_PREFIX + f"{name}-result" for name in ("filter", "postfilter", "score", "finalscore"))
FAILURE_FIELDS = ("failednodes", "failedandunresolvablenodes")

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


def fields_of(value: object) -> dict[str, Any]:
    """An object's members by their keys in lower case, since an extender may spell them in any."""
    return {key.lower(): each for key, each in value.items()} if isinstance(value, dict) else {}


def rejections(tables: Tables) -> Iterator[tuple[str, str, str]]:
    """Each rejected node, who rejected it, and why."""
    for node, row in table(tables, "filter-result").items():
        for plugin, reason in row.items() if isinstance(row, dict) else ():
            if reason != PASSED_FILTER_MESSAGE:
                yield node, plugin, str(reason)
    for extender, reply in table(tables, "extender-filter-result").items():
        for reasons in map(fields_of(reply).get, FAILURE_FIELDS):
            for node, reason in reasons.items() if isinstance(reasons, dict) else ():
                yield node, extender, str(reason)
