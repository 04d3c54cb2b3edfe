"""Two ways to share GPUs, from Weng et al., "Beware of Fragmentation" (USENIX ATC 2023), for `simulate`.

A pod requests thousandths of a GPU: below 1000 a share of one card, and from there on whole cards.
"""

import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from extender import Cycle, Node, Nodes, Plugin, Pod, Rejection, Status, column

GPU = "example.com/gpu-milli"
CARDS = "example.com/gpu-cards"
WHOLE = 1000

Free = tuple[int, ...]
"""What is idle on each card of a node."""
Mix = tuple[tuple[float, ...], ...]
"""The usual tasks: CPU, GPU, and the share of all tasks that ask for that."""


class BestFit(Plugin):
    """Takes the node with the least left over, and its tightest cards."""

    pod_annotations = (CARDS,)

    def filter_nodes(self, cycle: Cycle, nodes: Nodes) -> Iterator[Rejection]:
        yield Status.unschedulable("node(s) had no GPU with enough left").where(~fits(nodes, cycle.pod.requests[GPU]))

    def score_nodes(self, cycle: Cycle, nodes: Nodes) -> ArrayLike:
        cpu, gpu = (left(nodes, name) - cycle.pod.requests[name] for name in ("cpu", GPU))
        return np.array(100 * (1 - cpu / 128_000 / 2 - gpu / 8000 / 2), int).clip(0)  # Of the trace's largest node.

    def cards_for(self, pod: Pod, node: Node) -> tuple[int, ...]:
        free = free_cards(node)
        return min(choices(free, pod.requests[GPU]), key=lambda cards: sum(free[card] for card in cards))

    def reserve(self, cycle: Cycle, node: Node) -> None:
        cycle.state.write(self, ",".join(map(str, self.cards_for(cycle.pod, node))))

    def pre_bind(self, cycle: Cycle, node: Node) -> None:
        # `simulate` binds a pod before it tries the next. For a live cluster, see the claims in gpu_share.py.
        self.handle.patch_pod(cycle.pod, {"metadata": {"annotations": {CARDS: cycle.state.read(self)}}})


class FragmentationAware(BestFit):
    """Takes the node and cards that leave the least GPU which the usual tasks could not use."""

    usual_tasks: Mix

    def score_nodes(self, cycle: Cycle, nodes: Nodes) -> ArrayLike:
        return improvement(nodes, cycle.pod.requests["cpu"], cycle.pod.requests[GPU], self.usual_tasks)

    def cards_for(self, pod: Pod, node: Node) -> tuple[int, ...]:
        scores = scored_choices(node, pod.requests["cpu"], pod.requests[GPU], self.usual_tasks)
        return max(scores, key=scores.__getitem__)


@column
def left(node: Node, resource: str) -> int:
    return node.allocatable[resource] - node.requested[resource]


@column
def fits(node: Node, gpu: int) -> bool:
    return bool(choices(free_cards(node), gpu))


@column
def improvement(node: Node, cpu: int, gpu: int, mix: Mix) -> int:
    return max(scored_choices(node, cpu, gpu, mix).values(), default=0)


def free_cards(node: Node) -> Free:
    free = (WHOLE,) * (node.allocatable[GPU] // WHOLE)
    for pod in node.pods:
        if cards := pod.annotations.get(CARDS):
            free = after(free, tuple(map(int, cards.split(","))), pod.requests[GPU])
    return free


def choices(free: Free, gpu: int) -> list[tuple[int, ...]]:
    """The sets of cards that could take the request. Idle cards are alike, so one set of those will do."""
    roomy = [card for card, idle in enumerate(free) if idle >= min(gpu, WHOLE)]
    if 0 < gpu < WHOLE:
        return [(card,) for card in roomy]
    return [tuple(roomy[: gpu // WHOLE])] if len(roomy) >= gpu // WHOLE else []


def after(free: Free, cards: tuple[int, ...], gpu: int) -> Free:
    return tuple(idle - min(gpu, WHOLE) * (card in cards) for card, idle in enumerate(free))


def scored_choices(node: Node, cpu: int, gpu: int, mix: Mix) -> dict[tuple[int, ...], int]:
    """From 0 to 100, where 50 leaves the fragmentation as it is."""
    free, cpu_left = free_cards(node), left(node, "cpu")
    before = fragmentation(cpu_left, free, mix)
    gains = {
        cards: before - fragmentation(cpu_left - cpu, after(free, cards, gpu), mix) for cards in choices(free, gpu)
    }
    return {cards: int(100 / (1 + math.exp(-gain / WHOLE))) for cards, gain in gains.items()}


@lru_cache(maxsize=100_000)
def fragmentation(cpu_left: int, free: Free, mix: Mix) -> float:
    """The idle GPU that the next task could not use, on average."""

    def useless(cpu: float, gpu: int) -> int:
        can_run = gpu and cpu <= cpu_left and choices(free, gpu)
        return sum(idle for idle in free if not can_run or idle < min(gpu, WHOLE))

    return sum(share * useless(cpu, int(gpu)) for cpu, gpu, share in mix)
