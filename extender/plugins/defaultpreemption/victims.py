"""Choosing the victims on one node."""

from collections.abc import Sequence
from typing import NamedTuple

from extender import Cycle, Handle, Node, PodInfo, Status
from extender.plugins.defaultpreemption.budgets import Budgets
from extender.plugins.defaultpreemption.costs import Cost, cost_of, importance


class Candidate(NamedTuple):
    node_name: str
    victims: Sequence[PodInfo]
    cost: Cost


def select_victims(handle: Handle, cycle: Cycle, node: Node, budgets: Budgets) -> Candidate | Status:
    """Remove every pod of lower priority, then put back those that leave room. A status says why that is no use."""
    lower = sorted((pod for pod in node.pods if pod.priority < cycle.pod.priority), key=importance, reverse=True)
    if not (status := handle.dry_run(cycle, node, without=lower)).is_success:
        return status
    protected = budgets.exceeded_by(lower)
    undecided = sorted(lower, key=lambda pod: pod.uid not in protected)
    victims: list[PodInfo] = []

    def reprieve(start: int, end: int) -> None:
        # Most pods are spared, so trying whole runs of them takes far fewer dry runs than trying each in turn.
        if not handle.dry_run(cycle, node, without=[*victims, *undecided[end:]]).is_success:
            if end - start == 1:
                victims.append(undecided[start])
            else:
                reprieve(start, (start + end) // 2)
                reprieve((start + end) // 2, end)

    reprieve(0, len(undecided))
    if not victims:
        return Status.unresolvable("node(s) were rejected, but passed a dry run with no victims")
    victims.sort(key=importance, reverse=True)
    if not (status := handle.review_victims(cycle, node, victims)).is_success:
        return status
    return Candidate(node.name, victims, cost_of(victims, sum(pod.uid in protected for pod in victims)))
