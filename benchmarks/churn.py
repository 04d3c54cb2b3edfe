"""Memory over 100,000 pods that are scheduled and deleted, each with labels and selectors never seen before."""

import os
from collections.abc import Iterator
from pathlib import Path

import msgspec

from benchmarks import clusters
from benchmarks.clusters import HOST
from benchmarks.measuring import Figure, memory_megabytes
from extender import Pod
from extender.plugins.registry import DEFAULT_WEIGHTS
from extender.service.serve import ServeProcess
from extender.service.settings import Settings

NODES, PODS, ALIVE = 100, 100_000, 500
WARM = 40_000
"""By then every bounded cache is full."""
PLUGINS = [plugin.name for plugin in DEFAULT_WEIGHTS if plugin.name != "DefaultPreemption"]


def run(folder: Path) -> Iterator[Figure]:
    """In this process and on an in-memory cluster, since an API server would need most of an hour."""
    cluster = clusters.write_list(folder / "cluster.json", map(clusters.node, range(NODES)))
    service = ServeProcess(Settings(folder / "calls.db", store_max_bytes=50 << 20, cluster=[cluster], plugins=PLUGINS))
    service.start()
    try:
        for number in range(PODS):
            if number == WARM:
                warm = memory_megabytes(os.getpid(), "VmRSS")
            _schedule(service, number)
            if number >= ALIVE:
                service.engine.handle.evict(Pod.parse(_pod(number - ALIVE)))
        end = memory_megabytes(os.getpid(), "VmRSS")
    finally:
        service.stop()
    yield Figure(
        f"memory at the end against after {WARM:,} pods",
        end / warm,
        f"{end:.0f} MB against {warm:.0f} MB",
        at_most=1.05,
    )


def _pod(number: int) -> clusters.Manifest:
    term = {"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": f"app-{number}"}}}
    return clusters.pod(
        f"pod-{number}",
        number,
        topology_spread_constraints=clusters.spread(number),
        tolerations=[{"key": f"example.com/job-{number}", "operator": "Exists"}],
        affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}},
    )


def _schedule(service: ServeProcess, number: int) -> None:
    pod, names = _pod(number), [clusters.node_name(n) for n in range(NODES)]
    request, metadata = clusters.names_request(pod, names), pod["metadata"]
    binding = {
        "PodName": metadata["name"],
        "PodNamespace": metadata["namespace"],
        "PodUID": metadata["uid"],
        "Node": names[number % NODES],
    }
    for verb, body in (("filter", request), ("prioritize", request), ("bind", msgspec.json.encode(binding))):
        if error := service.verbs.answer(verb, body).error:
            raise RuntimeError(error)
