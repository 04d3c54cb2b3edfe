"""Pods bound per second in a burst, with `serve` answering all four verbs and kube-scheduler deciding."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.bursts import STOCK, STOCK_SAMPLING, Burst, Setup, compare, serving
from benchmarks.floor import floor_server
from benchmarks.measuring import Figure

OURS = Setup("ours", extender=serving(), verbs=("filter", "prioritize", "preempt", "bind"))
FLOOR = Setup(
    "do-nothing", extender=lambda _, folder: floor_server(folder), verbs=("filter", "prioritize"), spreads=False
)
# The targets are against stock, and against the do-nothing extender.
BURSTS = (
    (Burst(500, 0, 600, 9), 0.38, 0.8),
    (Burst(5000, 0, 600, 3), 0.55, 0.8),
    (Burst(5000, 50_000, 600, 3), 1.2, None),
)


def run(folder: Path) -> Iterator[Figure]:
    for burst, against_stock, against_floor in BURSTS:
        yield from compare(
            folder,
            burst,
            (OURS, STOCK, against_stock),
            (OURS, FLOOR, against_floor),
            (OURS, STOCK_SAMPLING, None),
            (FLOOR, STOCK, None),
        )
