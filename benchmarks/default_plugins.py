"""filter plus prioritize with all default plugins, recorded, for every node of 5,000 that hold 150,000 pods."""

import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import msgspec

from benchmarks import clusters
from benchmarks.clusters import HOST, PODS_PER_APP, ZONE, Manifest
from benchmarks.floor import floor_server
from benchmarks.measuring import Client, Figure, median_times, memory_megabytes, ratio
from extender.plugins.registry import DEFAULT_WEIGHTS
from tests.support.server import Server

LARGE, SMALL, PODS_PER_NODE, ROUNDS = 5000, 500, 30, 300
REQUIRED, PREFERRED = (f"{kind}DuringSchedulingIgnoredDuringExecution" for kind in ("required", "preferred"))
PLUGINS = [f"--plugin={plugin.name}" for plugin in DEFAULT_WEIGHTS if plugin.name != "DefaultPreemption"]


def run(folder: Path) -> Iterator[Figure]:
    with ExitStack() as stack:
        large, small = (
            stack.enter_context(Server(folder / str(size), "--cluster", _cluster(folder, size), *PLUGINS))
            for size in (LARGE, SMALL)
        )
        floor = stack.enter_context(floor_server(folder / "floor"))
        many, few = _requests(LARGE), _requests(SMALL)
        passed = msgspec.json.decode(Client(large.port).post("/filter", many[0]))["NodeNames"]
        assert 0.9 * LARGE < len(passed) < LARGE
        work = {"large": _calls(large, many), "floor": _calls(floor, many), "small": _calls(small, few)}
        times = median_times(work, ROUNDS)
        yield ratio("time against a do-nothing Flask extender", times, "large", "floor", at_most=5)
        yield ratio("time at 5,000 nodes against 500", times, "large", "small", at_most=12)
        yield Figure("peak memory in MB, loading included", memory_megabytes(large.process.pid))


def _calls(server: Server, requests: list[bytes]) -> Callable[[int], object]:
    client = Client(server.port)
    return lambda number: [client.post(path, requests[number]) for path in ("/filter", "/prioritize")]


def _cluster(folder: Path, size: int) -> Path:
    pods = (
        each | {"spec": each["spec"] | {"affinity": _pod_affinity(number // PODS_PER_APP)}}
        for number, each in enumerate(clusters.resident_pods(size, size * PODS_PER_NODE))
    )
    return clusters.write_list(folder / f"cluster-{size}.json", map(clusters.node, range(size)), pods)


def _pod_affinity(app: int) -> Manifest:
    """Every other app keeps its pods on separate hosts and prefers zones that it is in, and every fourth avoids one."""
    if app % 2:
        return {}
    hosts, zones = (
        {"topologyKey": key, "labelSelector": {"matchLabels": {"app": f"app-{app}"}}} for key in (HOST, ZONE)
    )
    rival = hosts | {"labelSelector": {"matchLabels": {"app": f"app-{app + 1}"}}, "namespaceSelector": {}}
    return {
        "podAffinity": {PREFERRED: [{"weight": 10, "podAffinityTerm": zones}]},
        "podAntiAffinity": {REQUIRED: [hosts], PREFERRED: [{"weight": 50, "podAffinityTerm": rival}] * (app % 4 == 0)},
    }


def _requests(size: int) -> list[bytes]:
    """Each has a new pod that gives every plugin but NodeName work, and every tenth an app that was not seen before."""
    dice, names = random.Random(2), [clusters.node_name(number) for number in range(size)]
    pool = {"matchExpressions": [{"key": "example.com/pool", "operator": "In", "values": ["pool-1", "pool-2"]}]}
    requests = []
    for number in range(ROUNDS + 20):
        app = number // 10 * 2
        pod = clusters.pod(
            f"new-{number}",
            app,
            topology_spread_constraints=clusters.spread(app),
            node_selector={"kubernetes.io/os": "linux"},
            affinity=_pod_affinity(app) | {"nodeAffinity": {PREFERRED: [{"weight": 5, "preference": pool}]}},
        )
        pod["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 8080}]
        # kube-scheduler's parallel filters hand the nodes over in a different order each time.
        requests.append(clusters.names_request(pod, dice.sample(names, size)))
    return requests
