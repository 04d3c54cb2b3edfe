"""Pods bound per second by the real kube-scheduler, for a burst with a hard spread over uneven zones."""

import json
import statistics
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from benchmarks import etcd
from benchmarks.clusters import ZONE, node_name
from benchmarks.floor import floor_server
from benchmarks.measuring import Figure
from extender import testing
from tests.support.controlplane import ControlPlane, extender_entry, without_plugins
from tests.support.server import Server
from tests.support.waiting import until

PODS = 600
# Nodes, the pods on them beforehand, rounds, and the targets against stock and against the do-nothing extender.
CLUSTERS = ((500, 0, 9, 0.38, 0.8), (5000, 0, 3, 0.55, 0.8), (5000, 50_000, 3, 1.2, None))
SETUPS = ("stock", "stock with sampling", "do-nothing", "ours")
BURST = {"app": "burst"}
SPREAD = {
    "topologyKey": ZONE,
    "maxSkew": 1,
    "whenUnsatisfiable": "DoNotSchedule",
    "labelSelector": {"matchLabels": BURST},
}
SELECTED = "/api/v1/namespaces/default/pods?labelSelector=app%3Dburst"


def run(folder: Path) -> Iterator[Figure]:
    for nodes, resident, rounds, against_stock, against_floor in CLUSTERS:
        rates = measure(folder / f"{nodes}-{resident}", nodes, resident, rounds)
        title = f"{nodes:,} nodes" + (f" with {resident:,} pods" if resident else "")
        for setup, baseline, target in (
            ("ours", "stock", against_stock),
            ("ours", "do-nothing", against_floor),
            ("ours", "stock with sampling", None),
            ("do-nothing", "stock", None),
        ):
            ratios = [one / other for one, other in zip(rates[setup], rates[baseline], strict=True)]
            one, other = statistics.median(rates[setup]), statistics.median(rates[baseline])
            detail = f"{min(ratios):.2f} to {max(ratios):.2f}; {one:.0f} pods/s against {other:.0f}"
            yield Figure(f"{title}, {setup} against {baseline}", statistics.median(ratios), detail, at_least=target)


def measure(folder: Path, nodes: int, resident: int, rounds: int) -> dict[str, list[float]]:
    rates: dict[str, list[float]] = {setup: [] for setup in SETUPS}
    with ControlPlane(folder) as plane:
        etcd.store(plane, (testing.node(node_name(n), {ZONE: _zone(node_name(n))}) for n in range(nodes)))
        placed = (
            testing.pod(f"old-{n}", {"app": f"app-{n % 500}"}, node=node_name(n % nodes), cpu="100m")
            for n in range(resident)
        )
        etcd.store(plane, placed)
        if resident:
            cached = f"/api/v1/namespaces/default/pods/old-{resident - 1}?resourceVersion=0"
            until(lambda: plane.request("GET", cached).status == 200, "the API server's cache to catch up", 600)
        for number in range(rounds):
            for setup in SETUPS:
                rates[setup].append(burst(plane, setup, folder / f"{setup}-{number}"))
    return rates


def burst(plane: ControlPlane, setup: str, folder: Path) -> float:
    created = plane.create(
        *(testing.pod(f"pod-{n}", BURST, cpu="100m", topology_spread_constraints=[SPREAD]) for n in range(PODS))
    )
    with ExitStack() as stack:
        config: dict[str, object] = {"percentageOfNodesToScore": 0 if setup == "stock with sampling" else 100}
        if setup == "ours":
            server = stack.enter_context(Server(folder, "--kubeconfig", plane.kubeconfig))
            config |= {"profiles": without_plugins("PodTopologySpread"), "extenders": [extender_entry(server.url)]}
        elif setup == "do-nothing":
            entry = extender_entry(stack.enter_context(floor_server(folder)).url, bindVerb="", preemptVerb="")
            config |= {"profiles": without_plugins("PodTopologySpread"), "extenders": [entry]}
        scheduler = plane.start_scheduler(**config)
        stack.callback(scheduler.wait)
        stack.callback(scheduler.kill)
        bound = watch_bindings(plane, max(int(pod["metadata"]["resourceVersion"]) for pod in created))
        if setup == "ours":
            _check_skew(server, {pod: node for pod, (_, node) in bound.items()})
    plane.api("DELETE", SELECTED + "&gracePeriodSeconds=0")
    until(lambda: not plane.api("GET", SELECTED)["items"], "the pods to go", 120)
    times = [seen for seen, _ in bound.values()]
    return (PODS - 1) / (max(times) - min(times))


def watch_bindings(plane: ControlPlane, since: int) -> dict[str, tuple[float, str]]:
    """When each pod of the burst was seen bound, and where."""
    query = f"&watch=1&resourceVersion={since}&timeoutSeconds=900&fieldSelector=spec.nodeName%21%3D"
    events = plane.request("GET", SELECTED + query, preload_content=False, timeout=300)
    bound = {}
    try:
        for line in events:
            if (pod := json.loads(line)["object"])["kind"] != "Pod":
                raise RuntimeError(f"the watch failed: {pod}")
            bound[pod["metadata"]["name"]] = time.monotonic(), pod["spec"]["nodeName"]
            if len(bound) == PODS:
                return bound
    finally:
        events.close()
    raise RuntimeError(f"only {len(bound)} of {PODS} pods were bound")


def _zone(node: str) -> str:
    return "aaaaaaabbc"[int(node[-1])]


def _check_skew(server: Server, nodes: dict[str, str]) -> None:
    """In the order of the decisions, since bindings reach the API server in any order."""
    decided = {call["pod"]: call["id"] for call in server.calls(verb="filter")}
    counts = Counter(dict.fromkeys("abc", 0))
    for pod in sorted(nodes, key=decided.__getitem__):
        counts[_zone(nodes[pod])] += 1
        if max(counts.values()) - min(counts.values()) > 1:
            raise RuntimeError(f"{pod} broke maxSkew: {dict(counts)}")
