"""`simulate` over time: 100,000 pods that come and go, against 10,000."""

import random
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import clusters
from benchmarks.measuring import Figure
from extender import testing
from tests.support.server import COMMAND
from tests.support.workloads import timed, workload

NODES, FEW, MANY = 100, 10_000, 100_000
ALIVE = 1000
_WITH_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def run(folder: Path) -> Iterator[Figure]:
    for title, manifests in (("a trace of bare pods", _trace), ("one Job", _job)):
        nodes = [testing.node(f"node-{n}", cpu=16) for n in range(NODES)]
        files = {pods: clusters.write_list(folder / f"{pods}.json", nodes, manifests(pods)) for pods in (FEW, MANY)}
        (few_seconds, few_bytes), (many_seconds, many_bytes) = (_simulate(file, pods) for pods, file in files.items())
        detail = f"{many_seconds:.1f} s against {few_seconds:.1f}"
        yield Figure(f"{title}, time", many_seconds / few_seconds, detail, at_most=12)
        detail = f"{many_bytes / 1e6:.0f} MB against {few_bytes / 1e6:.0f}"
        yield Figure(f"{title}, kB for each further pod", (many_bytes - few_bytes) / (MANY - FEW) / 1000, detail)


def _trace(pods: int) -> Iterator[clusters.Manifest]:
    draw = random.Random(0)
    for number in range(pods):
        yield timed(testing.pod(f"pod-{number}", cpu=1), f"{number}s", f"{draw.randrange(1, 2 * ALIVE)}s")


def _job(pods: int) -> list[clusters.Manifest]:
    return [timed(workload("Job", "job", {"cpu": 1}, parallelism=ALIVE, completions=pods), None, "10m")]


def _simulate(file: Path, pods: int) -> tuple[float, int]:
    """The whole command's seconds, and its peak memory."""
    began = time.monotonic()
    # A child's peak starts at its parent's size, so a small process stands in between.
    command = [sys.executable, "-c", _WITH_PEAK, *COMMAND, "simulate", file]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    if f"{pods:,} pods placed, 0 pending" not in printed:
        raise RuntimeError(f"simulate did not place {pods} pods: {printed[-500:]}")
    return time.monotonic() - began, int(printed.split()[-1]) * 1024
