"""Which victims a disruption budget would rather keep."""

from collections import Counter
from collections.abc import Container, Iterable
from typing import NamedTuple

from extender import Cluster, InputError, KubeObject, PodInfo, Selector, Watch

BUDGETS = Watch("PodDisruptionBudget", fields=("spec.selector", "status.disruptionsAllowed", "status.disruptedPods"))


class _Budget(NamedTuple):
    name: str
    selector: Selector
    allowed: int
    disrupted: Container[str]
    """The pods that `allowed` accounts for already."""


class Budgets:
    """The cluster's budgets during one hook. A namespace's are read on first use."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._by_namespace: dict[str, list[_Budget]] = {}

    def exceeded_by(self, pods: Iterable[PodInfo]) -> set[str]:
        """The UIDs of the pods that would exceed a budget, if all were removed in this order."""
        spent: Counter[tuple[str, str]] = Counter()
        exceeding = set()
        for pod in pods:
            # As in kube-scheduler, no budget covers a pod without labels, even one that selects by absence.
            for budget in self._in(pod.namespace) if pod.labels else ():
                if budget.selector.matches(pod.labels) and pod.name not in budget.disrupted:
                    spent[pod.namespace, budget.name] += 1
                    if spent[pod.namespace, budget.name] > budget.allowed:
                        exceeding.add(pod.uid)
        return exceeding

    def _in(self, namespace: str) -> list[_Budget]:
        if namespace not in self._by_namespace:
            found = map(_read, self._cluster.objects(BUDGETS.kind, namespace))
            self._by_namespace[namespace] = [budget for budget in found if budget]
        return self._by_namespace[namespace]


def _read(budget: KubeObject) -> _Budget | None:
    """None for a budget that kube-scheduler ignores: one whose selector is empty or invalid."""
    status = budget.raw.get("status") or {}
    try:
        selector = Selector.parse((budget.raw.get("spec") or {}).get("selector"))
    except InputError:
        return None
    allowed = status.get("disruptionsAllowed") or 0
    if not isinstance(allowed, int):
        raise InputError(
            f"PodDisruptionBudget {budget.namespace}/{budget.name}: "
            f"status.disruptionsAllowed must be a whole number, not {allowed!r}"
        )
    return _Budget(budget.name, selector, allowed, status.get("disruptedPods") or ()) if selector.requirements else None
