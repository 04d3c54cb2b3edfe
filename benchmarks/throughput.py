"""Pods bound per second in a burst, with `serve --decide` behind the real kube-scheduler."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.bursts import STOCK, STOCK_SAMPLING, Burst, Setup, compare, serving
from benchmarks.floor import floor_server
from benchmarks.measuring import Figure

OURS = Setup("ours", extender=serving("--decide"))
OURS_SAMPLING = OURS._replace(name="ours with sampling", sampling=True)
RECORDING = Setup("ours with --record-cluster", extender=serving("--decide", "--record-cluster"))
FLOOR = Setup("do-nothing", extender=lambda _, folder: floor_server(folder), verbs=("any",), spreads=False)
# The targets are against stock: without sampling, and with it on both sides.
BURSTS = (
    (Burst(500, 0, 600, 3), 0.6, None),
    (Burst(5000, 0, 400, 3), 1.2, 0.75),
    (Burst(5000, 50_000, 400, 3), 2.0, 1.7),
)


def run(folder: Path) -> Iterator[Figure]:
    for burst, target, with_sampling in BURSTS:
        yield from compare(
            folder,
            burst,
            (OURS, STOCK, target),
            (OURS, STOCK_SAMPLING, None),
            (OURS_SAMPLING, STOCK_SAMPLING, with_sampling),
            (RECORDING, OURS, 0.9),
            (FLOOR, STOCK, None),
        )
