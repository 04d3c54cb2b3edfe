"""Choosing the victims on one node, and what they cost in kube-scheduler's order of concerns."""

import math
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from extender import Cycle, Handle, Node, PodInfo, Status, column
from extender.plugins.defaultpreemption.budgets import Budgets
from extender.plugins.interpodaffinity.terms import NO_NAMESPACE

_LOWEST_PRIORITY = -(2**31)
UNSEEN_AFFINITY = "DefaultPreemption/unseen-affinity"
"""If the cycle's state has this key, the pod's affinity is checked by a scheduler that no dry run asks."""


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


class Candidate(NamedTuple):
    node_name: str
    victims: Sequence[PodInfo]
    cost: Cost


def select_victims(
    handle: Handle, cycle: Cycle, node: Node, among: Iterable[PodInfo], budgets: Budgets, given: Sequence[PodInfo] = ()
) -> Candidate | Status:
    """Remove all of these pods, then put back those that leave room. A status says why that is no use.

    The `given` victims go in any case.
    """
    lower = sorted((pod for pod in among if not _is_company(pod, cycle)), key=importance, reverse=True)
    if not (status := handle.dry_run(cycle, node, without=[*given, *lower])).is_success:
        return status
    protected = budgets.exceeded_by([*given, *lower])
    undecided = sorted(lower, key=lambda pod: pod.uid not in protected)
    victims = list(given)

    def reprieve(start: int, end: int) -> None:
        # Most pods are spared, so trying whole runs of them takes far fewer dry runs than trying each in turn.
        if not handle.dry_run(cycle, node, without=[*victims, *undecided[end:]]).is_success:
            if end - start == 1:
                victims.append(undecided[start])
            else:
                reprieve(start, (start + end) // 2)
                reprieve((start + end) // 2, end)

    if undecided:
        reprieve(0, len(undecided))
    if not victims:
        return Status.unresolvable("node(s) were rejected, but passed a dry run with no victims")
    victims.sort(key=importance, reverse=True)
    if not (status := handle.review_victims(cycle, node, victims)).is_success:
        return status
    return Candidate(node.name, victims, cost_of(victims, sum(pod.uid in protected for pod in victims)))


def _is_company(other: PodInfo, cycle: Cycle) -> bool:
    """Whether the pod may need the other one beside it."""
    terms = cycle.pod.pod_affinity.required if UNSEEN_AFFINITY in cycle.state else ()
    return bool(terms) and all(
        term.selector.matches(other.labels)
        and (other.namespace in term.namespaces or term.namespace_selector != NO_NAMESPACE)
        for term in terms
    )
