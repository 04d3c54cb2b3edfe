"""One recorded hop through the proxy, with a request of 10 KB."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from benchmarks import clusters
from benchmarks.floor import floor_server
from benchmarks.measuring import Client, Figure, median_times, ratio
from tests.support.controlplane import scheduler_config
from tests.support.server import Server

ROUNDS = 1000


def run(folder: Path) -> Iterator[Figure]:
    names = [clusters.node_name(number) for number in range(720)]
    requests = [clusters.names_request(clusters.pod(f"new-{number}", 1), names) for number in range(ROUNDS + 20)]
    assert 10_000 <= len(requests[0]) < 10_500
    with floor_server(folder / "floor") as floor:
        config = scheduler_config(extenders=[{"urlPrefix": floor.url, "filterVerb": "filter"}])
        (folder / "config.json").write_bytes(msgspec.json.encode(config))
        with Server(folder / "ours", "--proxy", folder / "config.json") as ours:
            to_ours, to_floor = Client(ours.port), Client(floor.port)
            work = {
                "proxied": lambda n: to_ours.post("/api/v1/extender/filter/0", requests[n]),
                "direct": lambda n: to_floor.post("/filter", requests[n]),
            }
            yield ratio(
                "time against calling the do-nothing extender directly",
                median_times(work, ROUNDS),
                "proxied",
                "direct",
                at_most=3.5,
            )
