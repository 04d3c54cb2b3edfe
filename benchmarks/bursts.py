"""Timing how fast pods are bound on a real control plane, for a burst with a hard spread over uneven zones."""

import json
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

from benchmarks import etcd
from benchmarks.clusters import ZONE, Manifest, node_name
from benchmarks.measuring import Figure
from extender import testing
from tests.support.controlplane import ControlPlane, extender_entry, without_plugins
from tests.support.manual import blocks
from tests.support.server import COMMAND, Server
from tests.support.waiting import until

BURST = {"app": "burst"}
SPREAD = {
    "topologyKey": ZONE,
    "maxSkew": 1,
    "whenUnsatisfiable": "DoNotSchedule",
    "labelSelector": {"matchLabels": BURST},
}
SELECTED = "/api/v1/namespaces/default/pods?labelSelector=app%3Dburst"


class Setup(NamedTuple):
    name: str
    sampling: bool = False
    extender: Callable[[ControlPlane, Path], Server] | None = None
    """It takes over the spread."""
    verbs: Sequence[str] = ("filter",)
    spreads: bool = True
    alone: bool = False
    """Whether it takes kube-scheduler's place."""


class Burst(NamedTuple):
    nodes: int
    resident: int
    """The pods on them beforehand."""
    pods: int
    rounds: int


Comparison = tuple[Setup, Setup, float | None]
"""One setup against another, and the least ratio."""
STOCK, STOCK_SAMPLING = Setup("stock"), Setup("stock with sampling", sampling=True)


def serving(*flags: str, rule: bool = False) -> Callable[[ControlPlane, Path], Server]:
    return lambda plane, folder: Server(
        folder, "--kubeconfig", plane.kubeconfig, "--plugin", "PodTopologySpread", *flags, *_rule_flags(folder, rule)
    )


def scheduling(*, rule: bool = False) -> Callable[[ControlPlane, Path], Server]:
    def start(plane: ControlPlane, folder: Path) -> Server:
        flags = "--kubeconfig", plane.kubeconfig, "--scheduler-name", "default-scheduler", "--no-leader-elect"
        return Server(folder, *flags, *_rule_flags(folder, rule), command=(*COMMAND, "schedule"), ready=False)

    return start


def _rule_flags(folder: Path, wanted: bool) -> list[str]:
    """For the README's rule, as it stands there."""
    if not wanted:
        return []
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "mine.py").write_text(next(each.text for each in blocks("README.md") if each.file == "mine.py"))
    return ["--plugin", "mine.py:CoolNodes"]


def compare(folder: Path, burst: Burst, *comparisons: Comparison) -> Iterator[Figure]:
    setups = dict.fromkeys(setup for one, other, _ in comparisons for setup in (other, one))
    rates = _measure(folder / f"{burst.nodes}-{burst.resident}", burst, list(setups))
    title = f"{burst.nodes:,} nodes" + (f" with {burst.resident:,} pods" if burst.resident else "")
    for setup, baseline, target in comparisons:
        ratios = [one / other for one, other in zip(rates[setup], rates[baseline], strict=True)]
        one, other = statistics.median(rates[setup]), statistics.median(rates[baseline])
        detail = f"{min(ratios):.2f} to {max(ratios):.2f}; {one:.0f} pods/s against {other:.0f}"
        yield Figure(
            f"{title}, {setup.name} against {baseline.name}", statistics.median(ratios), detail, at_least=target
        )


def _measure(folder: Path, burst: Burst, setups: list[Setup]) -> dict[Setup, list[float]]:
    nodes, resident, pods, rounds = burst
    rates: dict[Setup, list[float]] = {setup: [] for setup in setups}
    with ControlPlane(folder) as plane:
        etcd.store(plane, map(_node, range(nodes)))
        placed = (
            testing.pod(f"old-{n}", {"app": f"app-{n % 500}"}, node=node_name(n % nodes), cpu="100m")
            for n in range(resident)
        )
        etcd.store(plane, placed)
        if resident:
            cached = f"/api/v1/namespaces/default/pods/old-{resident - 1}?resourceVersion=0"
            until(lambda: plane.request("GET", cached).status == 200, "the API server's cache to catch up", 600)
        for number in range(rounds):
            for setup in setups:
                rates[setup].append(_rate(plane, setup, pods, folder / f"{setup.name}-{number}"))
    return rates


def _rate(plane: ControlPlane, setup: Setup, pods: int, folder: Path) -> float:
    created = plane.create(
        *(testing.pod(f"pod-{n}", BURST, cpu="100m", topology_spread_constraints=[SPREAD]) for n in range(pods))
    )
    with ExitStack() as stack:
        config: dict[str, object] = {"percentageOfNodesToScore": 0 if setup.sampling else 100}
        if setup.extender:
            server = stack.enter_context(setup.extender(plane, folder))
            unused = {f"{verb}Verb": "" for verb in ("prioritize", "preempt", "bind") if verb not in setup.verbs}
            entry = extender_entry(server.url, filterVerb=setup.verbs[0], **unused)
            config |= {"profiles": without_plugins("PodTopologySpread"), "extenders": [entry]}
        if not setup.alone:
            scheduler = plane.start_scheduler(**config)
            stack.callback(scheduler.wait)
            stack.callback(scheduler.kill)
        bound = watch_bindings(plane, pods, max(int(pod["metadata"]["resourceVersion"]) for pod in created))
        if setup.extender and setup.spreads:
            _check_skew(server, {pod: node for pod, (_, node) in bound.items()})
    plane.api("DELETE", SELECTED + "&gracePeriodSeconds=0")
    until(lambda: not plane.api("GET", SELECTED)["items"], "the pods to go", 120)
    return _per_second(bound)


def watch_bindings(plane: ControlPlane, pods: int, since: int, path: str = SELECTED) -> dict[str, tuple[float, str]]:
    """When each pod of the burst was seen bound, and where."""
    bound: dict[str, tuple[float, str]] = {}
    deadline = time.monotonic() + 900
    while time.monotonic() < deadline:  # A busy API server drops a watch that falls behind.
        query = f"&watch=1&resourceVersion={since}&timeoutSeconds=900&fieldSelector=spec.nodeName%21%3D"
        with closing(plane.request("GET", path + query, preload_content=False, timeout=300)) as events:
            for line in events:
                if (pod := json.loads(line)["object"])["kind"] != "Pod":
                    raise RuntimeError(f"the watch failed: {pod}")
                bound.setdefault(pod["metadata"]["name"], (time.monotonic(), pod["spec"]["nodeName"]))
                since = pod["metadata"]["resourceVersion"]
                if len(bound) == pods:
                    return bound
    raise RuntimeError(f"only {len(bound)} of {pods} pods were bound")


def binding_rate(plane: ControlPlane, pods: int) -> float:
    """For pods of any kind."""
    return _per_second(watch_bindings(plane, pods, 0, "/api/v1/pods?"))


def _per_second(bound: dict[str, tuple[float, str]]) -> float:
    """From the first binding to the last."""
    times = [seen for seen, _ in bound.values()]
    return (len(times) - 1) / (max(times) - min(times))


def _node(number: int) -> Manifest:
    """One in nine is too hot for the README's rule."""
    return testing.node(name := node_name(number), {ZONE: _zone(name), "example.com/heat": str(number * 7 % 91)})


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
