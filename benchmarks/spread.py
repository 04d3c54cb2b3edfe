"""filter plus prioritize with PodTopologySpread, recorded, for 500 names out of 5,000 nodes and 150,000 pods."""

import random
from collections.abc import Iterator
from pathlib import Path

import msgspec

from benchmarks import clusters
from benchmarks.floor import floor_server
from benchmarks.measuring import Client, Figure, median_times, memory_megabytes, ratio
from tests.support.server import Server

NODES, PODS, CANDIDATES, ROUNDS = 5000, 150_000, 500, 500


def run(folder: Path) -> Iterator[Figure]:
    cluster = clusters.write_list(
        folder / "cluster.json", map(clusters.node, range(NODES)), clusters.resident_pods(NODES, PODS)
    )
    dice, names = random.Random(2), [clusters.node_name(number) for number in range(NODES)]
    # Each request has a new pod and new candidates, and every tenth a selector that was not seen before.
    requests = [
        clusters.names_request(
            clusters.pod(f"new-{number}", number // 10, topology_spread_constraints=clusters.spread(number // 10)),
            dice.sample(names, CANDIDATES),
        )
        for number in range(ROUNDS + 20)
    ]
    with Server(folder / "ours", "--cluster", cluster) as ours, floor_server(folder / "floor") as floor:
        to_ours, to_floor = Client(ours.port), Client(floor.port)
        assert len(msgspec.json.decode(to_ours.post("/filter", requests[0]))["NodeNames"]) == CANDIDATES
        times = median_times(
            {
                "ours": lambda n: [to_ours.post(path, requests[n]) for path in ("/filter", "/prioritize")],
                "floor": lambda n: [to_floor.post(path, requests[n]) for path in ("/filter", "/prioritize")],
                "nothing": lambda n: [to_floor.post("/nothing", requests[n]) for _ in range(2)],
            },
            ROUNDS,
        )
        yield ratio("time against a do-nothing Flask extender", times, "ours", "floor", at_most=4)
        yield ratio("time against two Flask calls that do not even parse", times, "ours", "nothing", at_most=4)
        yield Figure("peak memory in MB, loading included", memory_megabytes(ours.process.pid), at_most=600)
