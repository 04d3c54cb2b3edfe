"""The per-node and batch forms of `filter` and `score`, each made from the other.

A class gets the form that it lacks from the one that it defines. So a subclass may override either form of any
plugin, and reach the parent's logic through `super()` in that same form.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from numbers import Real
from typing import Any

import numpy as np

from extender.framework.cycle import Cycle
from extender.framework.nodes import Nodes
from extender.framework.status import Rejection, Status, not_a_status
from extender.model.node import Node

Hook = Callable[..., Any]


def complete_forms(cls: type, base: type) -> None:
    for single, batch, to_batch, to_single in (
        ("filter", "filter_nodes", _filter_each, _filter_one),
        ("score", "score_nodes", _score_each, _score_one),
    ):
        owner = next(each for each in cls.__mro__ if single in vars(each) or batch in vars(each))
        if owner is base:
            continue
        if batch not in vars(owner):
            setattr(cls, batch, to_batch(vars(owner)[single]))
        elif single not in vars(owner):
            setattr(cls, single, to_single(vars(owner)[batch]))


def _filter_each(filter_node: Hook) -> Hook:
    def filter_nodes(self: object, cycle: Cycle, nodes: Nodes) -> Iterator[Rejection]:
        positions = defaultdict(list)
        for position, node in enumerate(nodes):
            try:
                status = filter_node(self, cycle, node)
            except Exception as error:
                error.add_note(f"on node {node.name}")
                raise
            if status is None:
                continue
            if not isinstance(status, Status):
                raise not_a_status(status)
            positions[status].append(position)
        for status, where in positions.items():
            yield Rejection(status, np.array(where), len(nodes))

    return filter_nodes


def _filter_one(filter_nodes: Hook) -> Hook:
    def filter(self: object, cycle: Cycle, node: Node) -> Status | None:
        rejections = filter_nodes(self, cycle, cycle.cluster.select([node.name])) or ()
        return next((each.status for each in rejections if len(each.positions)), None)

    return filter


def _score_each(score_node: Hook) -> Hook:
    def score_nodes(self: object, cycle: Cycle, nodes: Nodes) -> Any:
        scores = []
        for node in nodes:
            try:
                score = score_node(self, cycle, node)
                if type(score) not in (int, float) and (isinstance(score, bool) or not isinstance(score, Real)):
                    if isinstance(score, Status):
                        return score
                    raise TypeError(f"it returned {score!r:.60}; return a number")
            except Exception as error:
                error.add_note(f"on node {node.name}")
                raise
            scores.append(score)
        return scores

    return score_nodes


def _score_one(score_nodes: Hook) -> Hook:
    def score(self: object, cycle: Cycle, node: Node) -> Any:
        return score_nodes(self, cycle, cycle.cluster.select([node.name]))[0]

    return score
