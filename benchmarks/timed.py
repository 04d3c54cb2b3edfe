"""`simulate` over time: 100,000 pods that come and go, against 10,000."""

import os
import random
import subprocess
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
    with subprocess.Popen([*COMMAND, "simulate", file], stdout=subprocess.PIPE, text=True) as process:
        printed = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    if f"{pods:,} pods placed, 0 pending" not in printed:
        raise RuntimeError(f"simulate did not place {pods} pods: {printed[-500:]}")
    return time.monotonic() - began, usage.ru_maxrss * 1024
