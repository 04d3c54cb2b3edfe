"""What nodes offer of each resource, and how much of it their pods hold."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from marshmallow import validate
from numpy.typing import NDArray

from extender import Node, Nodes, PodInfo, Resources, column, tally

Amounts = NDArray[np.int64]

BASIC = ("cpu", "memory", "ephemeral-storage")
POD_COUNT = ("count", "pods")

_ASSUMED = {"cpu": ("assumed", "cpu"), "memory": ("assumed", "memory")}
_MOST_SCORED = 2**56  # A hundred times this still fits in 64 bits.


@dataclass(frozen=True)
class ResourceWeight:
    name: Annotated[str, validate.Length(min=1)]
    weight: Annotated[int, validate.Range(0, 100)] = 1
    """0 stands for 1, as in kube-scheduler."""


CPU_AND_MEMORY = (ResourceWeight("cpu"), ResourceWeight("memory"))


class Usage(NamedTuple):
    """One resource on each node, with the pod added."""

    weight: Amounts
    """0 where the node has none of the resource, which leaves it out of that node's score."""
    capacity: Amounts
    """At least 1."""
    free: Amounts
    """At least 0."""


def is_extended(name: str) -> bool:
    return "/" in name and "kubernetes.io/" not in name and not name.startswith("requests.")


def is_scalar(name: str) -> bool:
    """Whether kube-scheduler keeps count of this resource, besides the basic ones."""
    return is_extended(name) or "kubernetes.io/" in name or name.startswith(("hugepages-", "attachable-volumes-"))


@column(reads_pods=False)
def allocatable(node: Node, name: str) -> int:
    return node.allocatable[name]


@tally
def requested(pod: PodInfo) -> list[tuple[Hashable, int]]:
    return [
        *pod.requests.items(),
        (POD_COUNT, 1),
        (_ASSUMED["cpu"], pod.scoring_requests["cpu"]),
        (_ASSUMED["memory"], pod.scoring_requests["memory"]),
    ]


def usages(nodes: Nodes, resources: Sequence[ResourceWeight], wanted: Resources, *, assuming: bool) -> Iterator[Usage]:
    """With `assuming`, placed pods count with their `scoring_requests`."""
    for each in resources:
        name, amount = each.name, wanted[each.name]
        # A node's GPUs say nothing about a pod that wants none.
        if name in BASIC or (amount and is_scalar(name)):
            weight, capacity = nodes.kept(_weight_and_capacity, name, each.weight or 1)
            left = capacity - requested(nodes, _ASSUMED.get(name, name) if assuming else name)
            yield Usage(weight, capacity, np.maximum(left, amount) - amount)


def _weight_and_capacity(nodes: Nodes, name: str, weight: int) -> tuple[Amounts, Amounts]:
    capacity = allocatable(nodes, name)
    return (capacity != 0) * weight, np.minimum(capacity + (capacity == 0), _MOST_SCORED)
