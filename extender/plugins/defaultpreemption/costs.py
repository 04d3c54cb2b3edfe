"""What it costs to remove pods, in kube-scheduler's order of concerns."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from extender import Node, PodInfo, column

_LOWEST_PRIORITY = -(2**31)


class Cost(NamedTuple):
    """The lower the better, field by field."""

    budget_violations: int
    highest_priority: int
    priority_sum: int
    """Counted from the lowest priority there is, so that one more victim never makes it smaller."""
    victims: int
    seniority: float
    """That of the longest-running victim of the highest priority."""


def importance(pod: PodInfo) -> tuple[int, float]:
    return pod.priority, _seniority(pod)


def cost_of(victims: Sequence[PodInfo], budget_violations: int = 0) -> Cost:
    priority, seniority = max(map(importance, victims))
    total = sum(each.priority - _LOWEST_PRIORITY for each in victims)
    return Cost(budget_violations, priority, total, len(victims), seniority)


@column
def least_cost(node: Node) -> Cost:
    """No set of victims on this node costs less."""
    return cost_of([min(node.pods, key=importance)]) if node.pods else Cost(0, _LOWEST_PRIORITY, 0, 0, -math.inf)


@column
def lowest_priority(node: Node) -> float:
    return min((pod.priority for pod in node.pods), default=math.inf)


def _seniority(pod: PodInfo) -> float:
    """Higher for an earlier start, and lowest for a pod that has not started."""
    try:
        start = datetime.fromisoformat(pod.start_time)
    except ValueError:
        return -math.inf
    return -start.replace(tzinfo=start.tzinfo or UTC).timestamp()
