"""Making results fit the room that a pod has for annotations."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import Any

import msgspec

from extender.reflector.tables import (
    BY_NODE,
    HISTORY,
    SELECTED_NODE,
    Tables,
    cells,
    rejections,
    replies,
    table,
)
from extender.results import ANNOTATION_PREFIX
from extender.wire.protocol import SCORE_SCALE, VERBS
from extender.wire.results import HostPriorityList, nodes_named, only_about

MAX_ANNOTATION_BYTES = 256 << 10
"""For all of a pod's annotations together, keys included."""
CUT = "kube-extender/results-cut"
"""Present when something was left out, and says what."""

_MOST_REASONS = 50
_SHORTENED_TEXT = 200

Annotations = dict[str, str]


def size_of(annotations: Mapping[str, str]) -> int:
    return sum(len(key.encode()) + len(value.encode()) for key, value in annotations.items())


def fit(results: Annotations, tables: Tables, history: list[Annotations], room: int) -> Annotations:
    """Leave out old history, then nodes, then the ends of long texts, then whole keys; each only as far as needed."""

    def with_history(dropped: int) -> Annotations:
        return results | {HISTORY: _json(history[dropped:])} | ({CUT: _json({"history": dropped})} if dropped else {})

    if fitted := _least_cut(with_history, len(history), room):
        return fitted
    nodes, essential = _by_interest(tables, results.get(SELECTED_NODE, ""))

    def with_nodes(dropped: int, longest_text: int | None = None) -> Annotations:
        kept = set(nodes[: len(nodes) - dropped])
        cut = {"history": len(history), "nodes": dropped} | ({"texts": longest_text} if longest_text else {})
        texts = {key: text if key == SELECTED_NODE else text[:longest_text] for key, text in results.items()}
        narrowed = {key: _json(_shortened(_narrowed(key, each, kept), longest_text)) for key, each in tables.items()}
        return texts | narrowed | {HISTORY: "[]", CUT: _json(cut)}

    if fitted := _least_cut(with_nodes, len(nodes) - essential, room):
        return fitted
    if fitted := _least_cut(lambda dropped: with_nodes(dropped, _SHORTENED_TEXT), max(len(nodes) - 1, 0), room):
        return fitted
    least = {key: results[key] for key in (SELECTED_NODE,) if key in results} | {CUT: _json({"all": True})}
    return least if size_of(least) <= room else {}


def _least_cut(cut: Callable[[int], Annotations], most: int, room: int) -> Annotations | None:
    amount = bisect_left(range(most + 1), True, key=lambda amount: size_of(cut(amount)) <= room)
    if amount == 1 and size_of(whole := cut(0)) <= room:  # Marking a cut takes room too.
        return whole
    return cut(amount) if amount <= most else None


def _by_interest(tables: Tables, selected: str) -> tuple[list[str], int]:
    """Every node, the most telling first, and how many must stay: the selected one, and one for each reason."""
    samples: dict[tuple[str, str], str] = {}
    rejected = []
    for node, who, why in rejections(tables):
        samples.setdefault((who, why), node)
        rejected.append(node)
    nominated = [node for node, row in table(tables, "postfilter-result").items() if row]
    essential = dict.fromkeys([*filter(None, [selected]), *nominated[:1], *list(samples.values())[:_MOST_REASONS]])
    named = sorted(_named_nodes(tables))
    best = [node for node, _ in _totals(tables).most_common()]
    return list(dict.fromkeys([*essential, *best, *rejected, *named])), len(essential)


def _totals(tables: Tables) -> Counter[str]:
    totals: Counter[str] = Counter()
    for node, row in table(tables, "finalscore-result").items():
        totals[node] = sum(int(score) for score in cells(row).values() if str(score).isdecimal())
    for _, result in replies(tables, "prioritize"):
        for host, score in result.scores if isinstance(result, HostPriorityList) else ():
            totals[host] += SCORE_SCALE * score
    return totals


def _named_nodes(tables: Tables) -> set[str]:
    named = {node for key in BY_NODE for node in tables.get(key, ())}
    named.update(
        str(node) for row in table(tables, "prefilter-result").values() if isinstance(row, list) for node in row
    )
    return named.union(*(nodes_named(result) for verb in VERBS for _, result in replies(tables, verb)))


def _narrowed(key: str, value: dict[str, Any], kept: Collection[str]) -> dict[str, Any]:
    """The table with only the kept nodes."""
    if key in BY_NODE:
        return {node: row for node, row in value.items() if node in kept}
    if key == ANNOTATION_PREFIX + "prefilter-result" or key.startswith(ANNOTATION_PREFIX + "extender-"):
        return {who: only_about(each, kept) for who, each in value.items()}
    return value


def _shortened(value: Any, longest: int | None) -> Any:
    if longest and isinstance(value, dict):
        return {key: _shortened(each, longest) for key, each in value.items()}
    return value[:longest] if isinstance(value, str) else value


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
