"""What single calls cost: whole nodes, recording, a tenfold cluster, and other work going on."""

import multiprocessing
import random
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import msgspec

from benchmarks import clusters
from benchmarks.floor import floor_server, importing_from_here
from benchmarks.measuring import Client, Figure, median_times, ratio
from extender import Cycle, Node, Plugin, Status
from tests.support.server import Server
from tests.support.waiting import until

NODES, ROUNDS, WAITING = 5000, 400, 200


class Holds(Plugin):
    def permit(self, cycle: Cycle, node: Node) -> Status:
        return Status.wait(900)


def run(folder: Path) -> Iterator[Figure]:
    yield _whole_nodes(folder)
    few, many = (_cluster(folder, pods) for pods in (15_000, 150_000))
    with ExitStack() as stack:
        flags = ("--cluster", few, "--plugin", "PodTopologySpread", "--plugin", "benchmarks.calls:Holds")
        idle, busy = (stack.enter_context(Server(folder / name, *flags, env=importing_from_here())) for name in "ab")
        command = (sys.executable, "-m", "benchmarks.unrecorded", "serve")
        unrecorded = stack.enter_context(Server(folder / "c", *flags, command=command, env=importing_from_here()))
        large = stack.enter_context(Server(folder / "d", "--cluster", many))

        for names in (500, NODES):
            both = ("/filter", "/prioritize")
            times = median_times({"on": calls_to(idle, names, both), "off": calls_to(unrecorded, names, both)}, ROUNDS)
            detail = f"{times['on']:.2f} ms with it, {times['off']:.2f} ms without"
            yield Figure(
                f"recording's share of the calls, {names:,} names", 1 - times["off"] / times["on"], detail, at_most=0.2
            )

        times = median_times({"large": calls_to(large, 500, both), "small": calls_to(idle, 500, both)}, ROUNDS)
        yield ratio("time with 150,000 pods against 15,000", times, "large", "small", at_most=1.5)

        with _binds_waiting(busy):
            times = median_times({"busy": calls_to(busy), "idle": calls_to(idle)}, ROUNDS)
        yield ratio(f"filter while {WAITING} binds wait, against idle", times, "busy", "idle", at_most=1.2)

        calls_to(idle, NODES, both, "large")(0)
        quiet = median_times({"idle": calls_to(idle)}, ROUNDS)
        with _pages_being_read(idle):
            times = quiet | median_times({"read": calls_to(idle)}, ROUNDS)
        yield ratio("filter while pages are read without pause, against idle", times, "read", "idle", at_most=3)


def calls_to(
    server: Server, names: int = 500, paths: tuple[str, ...] = ("/filter",), prefix: str = "new"
) -> Callable[[int], object]:
    """Each round has a new pod and new candidates."""
    dice, everyone, client = random.Random(3), [clusters.node_name(n) for n in range(NODES)], Client(server.port)
    requests = [
        clusters.names_request(
            clusters.pod(f"{prefix}-{n}", n // 10, topology_spread_constraints=clusters.spread(n // 10)),
            dice.sample(everyone, names),
        )
        for n in range(ROUNDS + 20)
    ]
    return lambda number: [client.post(path, requests[number % len(requests)]) for path in paths]


def _whole_nodes(folder: Path) -> Figure:
    nodes, dice = [msgspec.Raw(msgspec.json.encode(clusters.node(n))) for n in range(500)], random.Random(4)
    assert 8500 < len(nodes[0]) < 9500
    requests = []
    for number in range(45):
        pod = clusters.pod(f"new-{number}", 1, topology_spread_constraints=clusters.spread(1))
        node_list = {"metadata": {}, "items": dice.sample(nodes, len(nodes))}
        requests.append(msgspec.json.encode({"Pod": pod, "Nodes": node_list, "NodeNames": None}))
    with Server(folder / "whole") as ours, floor_server(folder / "floor") as floor:
        to_ours, to_floor = Client(ours.port), Client(floor.port)
        work = {
            "ours": lambda n: to_ours.post("/filter", requests[n]),
            "json": lambda n: to_floor.post("/filter", requests[n]),
        }
        times = median_times(work, 40, warm_up=5)
    return ratio("times faster than Flask with json, for 500 whole nodes of 9 KB", times, "json", "ours", at_least=5)


def _cluster(folder: Path, pods: int) -> Path:
    held = [clusters.pod(f"held-{n}", 0) for n in range(WAITING)]
    nodes = map(clusters.node, range(NODES))
    return clusters.write_list(folder / f"cluster-{pods}.json", nodes, clusters.resident_pods(NODES, pods), held)


@contextmanager
def _binds_waiting(server: Server) -> Iterator[None]:
    with ExitStack() as stack:
        for n in range(WAITING):
            body = msgspec.json.encode(
                {"PodName": f"held-{n}", "PodNamespace": "team-0", "Node": clusters.node_name(n)}
            )
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            connection.sendall(
                b"POST /bind HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
            )
        for n in range(WAITING):
            until(lambda n=n: '\\"wait\\"' in server.get(f"/api/v1/results/team-0/held-{n}").text, "a bind to wait")
        yield
        assert not server.calls(verb="bind")


@contextmanager
def _pages_being_read(server: Server) -> Iterator[None]:
    """By another process, so that the reader does not slow the measuring itself."""
    started, enough = multiprocessing.Event(), multiprocessing.Event()
    reader = multiprocessing.Process(target=_read_pages, args=(server.port, started, enough))
    reader.start()
    try:
        assert started.wait(60)
        yield
    finally:
        enough.set()
        reader.join()
    assert reader.exitcode == 0


def _read_pages(
    port: int, started: "multiprocessing.synchronize.Event", enough: "multiprocessing.synchronize.Event"
) -> None:
    client = Client(port)
    while not enough.is_set():
        for path in ("/", "/pods/team-0/large-0"):
            client.get(path)
        started.set()
