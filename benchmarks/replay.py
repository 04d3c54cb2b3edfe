"""`replay` on the recorded cluster, for 2,000 pods' calls against the first 500 pods'."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import Figure, median_times, ratio
from extender.testing import nodes, pods
from tests.support.commands import invoke
from tests.support.controlplane import ControlPlane, extender_entry
from tests.support.server import Server
from tests.support.service import ZONE, spread_over_zones
from tests.support.waiting import until

SIZES = {"small": 500, "large": 2000}
_PLUGIN = "--plugin", "PodTopologySpread"


def _record(folder: Path) -> None:
    """The real kube-scheduler places them. The smaller log is a copy of the larger one's beginning."""
    with ControlPlane(folder / "plane") as plane:
        plane.create(*nodes(100, {ZONE: list("abcd") * 25}))
        flags = "--kubeconfig", plane.kubeconfig, "--decide", "--record-cluster", *_PLUGIN
        for size, total in SIZES.items():
            with Server(folder / "live", *flags) as server:
                scheduler = plane.start_scheduler(extenders=[extender_entry(server.url, bindVerb="")])
                plane.create(*pods(total - len(plane.placements()), prefix=size, **spread_over_zones()))
                until(lambda: all(plane.placements().values()), "the pods to be bound", 600)
                scheduler.kill()
                server.process.terminate()
                server.process.wait()
            shutil.copytree(folder / "live", folder / size)


def run(folder: Path) -> Iterator[Figure]:
    _record(folder)
    calls = {}

    def replay(size: str) -> None:
        report = json.loads(invoke("replay", "--store", folder / size / "calls.db", *_PLUGIN, "-o", "json").stdout)
        assert report["changed"] == 0 and report["replayed"] >= SIZES[size], report
        calls[size] = report["replayed"]

    times = median_times({size: lambda _, size=size: replay(size) for size in SIZES}, 3, warm_up=1)
    yield ratio(
        "time for each call", {size: times[size] / calls[size] for size in SIZES}, "large", "small", at_most=1.3
    )
