"""Turning an attempt's records into annotation keys and values."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec

from extender.framework.records import FilterRecord, HookRecord, Note, PostFilterRecord, Record, ScoreRecord, Selection
from extender.framework.status import Code
from extender.model.duration import format_duration
from extender.wire.protocol import Reply
from extender.wire.results import first_value

ANNOTATION_PREFIX = "kube-scheduler-simulator.sigs.k8s.io/"
PASSED_FILTER_MESSAGE = "passed"
SUCCESS_MESSAGE = "success"
WAIT_MESSAGE = "wait"
POST_FILTER_NOMINATED_MESSAGE = "preemption victim"

_HOOK_TABLES = {
    "pre_filter": "prefilter-result-status",
    "pre_score": "prescore-result",
    "reserve": "reserve-result",
    "permit": "permit-result",
    "wait_on_permit": "permit-result",
    "pre_bind": "prebind-result",
    "bind": "bind-result",
}
_TABLES = (
    *_HOOK_TABLES.values(),
    *("prefilter-result", "filter-result", "postfilter-result"),
    *("score-result", "finalscore-result", "permit-result-timeout"),
)


class Cell(NamedTuple):
    """One value, given directly: `table[row]`, or `table[row][column]`."""

    table: str
    row: str
    column: str | None
    value: object


def render(records: Iterable[Record | Cell]) -> dict[str, str]:
    tables: dict[str, dict[str, Any]] = {name: {} for name in _TABLES}
    texts = {}
    for record in records:
        match record:
            case Selection():
                texts[ANNOTATION_PREFIX + "selected-node"] = record.node_name
            case Note():
                texts[record.key] = record.value
            case Cell(table, row, None, value):
                tables.setdefault(table, {})[row] = value
            case Cell(table, row, column, value):
                _merge(tables[table], row, {column: value})
            case HookRecord():
                _add_hook(tables, record)
            case FilterRecord():
                _add_filter(tables["filter-result"], record)
            case PostFilterRecord(plugin, names, nominated):
                for name in names:
                    _merge(
                        tables["postfilter-result"],
                        name,
                        {plugin: POST_FILTER_NOMINATED_MESSAGE} if name == nominated else {},
                    )
            case ScoreRecord():
                _add_scores(tables, record)
    encoded = {
        ANNOTATION_PREFIX + name: msgspec.json.encode(table, order="sorted").decode() for name, table in tables.items()
    }
    return encoded | texts


def extender_reply(extender: str, verb: str, reply: Reply) -> Cell:
    """A proxied call as a result. A failure that brought no readable reply stands as an `Error`."""
    value = first_value(reply.body) if reply.failure.has_result else {"Error": reply.error}
    return Cell(f"extender-{verb}-result", extender, None, value)


def _merge(table: dict[str, Any], row: str, cells: dict[Any, Any]) -> None:
    # Never in place: nodes with the same verdict share a row.
    table[row] = table[row] | cells if row in table else cells


def _add_hook(tables: dict[str, dict[str, Any]], record: HookRecord) -> None:
    if record.hook not in _HOOK_TABLES or not record.plugin:
        return
    status = record.status
    text = {Code.SUCCESS: SUCCESS_MESSAGE, Code.WAIT: WAIT_MESSAGE}.get(status.code, status.message)
    tables[_HOOK_TABLES[record.hook]][record.plugin] = text
    if record.hook == "permit":
        tables["permit-result-timeout"][record.plugin] = format_duration(status.timeout)
    if record.node_names is not None:
        tables["prefilter-result"][record.plugin] = list(record.node_names)


def _add_filter(table: dict[str, Any], record: FilterRecord) -> None:
    rows = [dict.fromkeys(record.plugins, PASSED_FILTER_MESSAGE)]
    for plugin, status, after in record.verdicts[1:]:
        rows.append(dict.fromkeys(record.plugins[:after], PASSED_FILTER_MESSAGE) | {plugin: status.message})
    for name, outcome in zip(record.node_names, record.outcomes.tolist(), strict=True):
        if rows[outcome]:
            _merge(table, name, rows[outcome])


def _add_scores(tables: dict[str, dict[str, Any]], record: ScoreRecord) -> None:
    for plugin, weight, raw, normalized in record.scores:
        for name, score, final in zip(record.node_names, raw.tolist(), normalized.tolist(), strict=True):
            _merge(tables["score-result"], name, {plugin: str(score).removesuffix(".0")})
            _merge(tables["finalscore-result"], name, {plugin: str(final * weight)})
