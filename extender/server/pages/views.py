"""The part of an analysis that one page shows."""

import json
import math
from typing import NamedTuple

from extender.analysis.bodies import readable_body, result_tables
from extender.analysis.explain.model import AttemptSummary, Explanation, NodeResult
from extender.analysis.explain.pods import PodHistory
from extender.analysis.overview import Traffic
from extender.calllog.call import Payload

NODES_ON_A_PAGE = 50
_NEIGHBOURS = 3
_LONGEST_BODY = 200_000


class NodeTable(NamedTuple):
    rows: list[NodeResult]
    matches: int
    page: int
    pages: int
    rejection: int | None
    stages: list[int]
    """The filters that rejected any node. The others would be columns of ticks."""

    @staticmethod
    def of(found: Explanation, rejection: int | None, page: int) -> "NodeTable":
        """The chosen node comes first, since its rank could put it on any page."""
        rows = sorted(found.nodes, key=lambda node: node.name != found.attempt.verdict.node)
        if rejection is not None:
            rows = [node for node in rows if node.rejection == rejection]
        if found.node:
            rows = [node for node in rows if found.node.name in node.name]
        pages = max(math.ceil(len(rows) / NODES_ON_A_PAGE), 1)
        page = min(page, pages)
        shown = rows[(page - 1) * NODES_ON_A_PAGE : page * NODES_ON_A_PAGE]
        return NodeTable(shown, len(rows), page, pages, rejection, sorted({each.stage for each in found.rejections}))


class Chart(NamedTuple):
    """The tops of the two scales, and the latency lines in a box that is one unit a bucket wide and 100 high."""

    most_calls: int
    longest_ms: float
    median: str
    p99: str

    @staticmethod
    def of(traffic: Traffic) -> "Chart":
        busy = [(index + 0.5, load) for index, load in enumerate(traffic.buckets) if load.calls]
        longest = max(load.p99_ms for _, load in busy)

        def line(points: list[tuple[float, float]]) -> str:
            # The first point comes twice, so that a lone one is drawn as a dot.
            return " ".join(f"{x},{100 - 100 * value / (longest or 1):.1f}" for x, value in [points[0], *points])

        median, p99 = line([(x, load.median_ms) for x, load in busy]), line([(x, load.p99_ms) for x, load in busy])
        return Chart(max(load.calls for _, load in busy), longest, median, p99)


class Part(NamedTuple):
    title: str
    text: str
    is_cut: bool


def attempts_around(history: PodHistory, shown: AttemptSummary) -> list[AttemptSummary]:
    """The neighbours of one attempt, with the first and the last; newest first."""
    near = range(max(shown.number - _NEIGHBOURS, 1), min(shown.number + _NEIGHBOURS, len(history)) + 1)
    numbers = sorted({1, *near, len(history)}, reverse=True)
    return [shown if number == shown.number else history.summary(number) for number in numbers]


def parts_of(payload: Payload) -> list[Part]:
    texts = {"Request": readable_body(payload.request), "Reply": readable_body(payload.reply)}
    if results := result_tables(payload):
        texts["Results"] = json.dumps(results, indent=2, ensure_ascii=False)
    return [Part(title, text[:_LONGEST_BODY], len(text) > _LONGEST_BODY) for title, text in texts.items()]
