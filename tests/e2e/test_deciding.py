"""`serve --decide` behind a stock kube-scheduler."""

import threading
from collections import Counter
from pathlib import Path

from extender.testing import node, nodes, pod, pods
from tests.support.controlplane import without_plugins
from tests.support.releases import is_before
from tests.support.service import ZONE, spread_over_zones, table
from tests.support.upstream import Upstream
from tests.support.waiting import until

GPU_SHARE = f"{Path(__file__).parents[2]}/examples/gpu_share.py:GpuShare"
PACKING = """
from extender import Plugin

class Mine(Plugin):
    reads_pods = True

    def score(self, cycle, node):
        return 100 * node.requested["cpu"] / node.allocatable["cpu"]

    def post_bind(self, cycle, node): ...
"""
PACKING_PROFILE = "profiles: [{plugins: {score: {enabled: [{name: 'mine.py:Mine', weight: 2}]}}}]"
ONE_EACH = """
from extender import Plugin, Status

class Mine(Plugin):
    reads_pods = True

    def filter(self, cycle, node):
        if node.pods:
            return Status.unschedulable("node(s) were taken")
"""


def test_a_packing_score_wins_in_one_call_a_pod_and_hooks_that_never_run_are_named(partner):
    partner.plane.create(*nodes(5, cpu=10))
    (partner.folder / "profile.yaml").write_text(PACKING_PROFILE)
    partner.serve("--decide", "--profile", "profile.yaml", source=PACKING)
    partner.start_scheduler(verbs="filter prioritize")
    partner.plane.create(*pods(8, cpu=1, memory="12Gi"))
    assert len({partner.plane.node_of(f"pod-{number}") for number in range(8)}) == 1
    assert [call["verb"] for call in partner.server.calls()] == ["filter"] * 8
    scores = table(partner.server.get("/api/v1/results/default/pod-7").json(), "finalscore-result")
    assert (len(scores), {"Mine", "NodeResourcesFit", "TaintToleration"} <= scores["node-0"].keys()) == (5, True)
    until(lambda: "no bind call, so Mine.post_bind never run" in partner.server.output)


def test_a_burst_keeps_a_hard_spread_with_no_bind_verb_across_a_sigkill(partner):
    """No pod is bound until all are decided, as when PreBind waits for volumes."""
    plane, released, held = partner.plane, threading.Event(), {}

    def bind_later(request):
        held[request["PodName"]] = request["Node"]
        released.wait(120)
        binding = {"metadata": {"name": request["PodName"]}, "target": {"name": request["Node"]}}
        plane.api("POST", f"/api/v1/namespaces/default/pods/{request['PodName']}/binding", binding)
        return {}

    def burst(prefix, total):
        plane.create(*pods(10, prefix=prefix, **spread_over_zones()))
        until(lambda: len(held) == total, "the pods to be decided", 60)
        return Counter(zones[name] for name in held.values())

    zones = {f"node-{number}": zone for number, zone in enumerate("aaaaaaabbc")}
    plane.create(*nodes(10, {ZONE: list(zones.values())}))
    binder = partner.enter_context(Upstream({"/bind": bind_later}))
    partner.callback(released.set)
    partner.serve("--decide", "--plugin", "PodTopologySpread")
    slow = {"urlPrefix": binder.url, "bindVerb": "bind", "httpTimeout": "3m"}
    partner.start_scheduler(slow, profiles=without_plugins("PodTopologySpread"))
    for number in range(1, 4):
        counts = burst(f"burst-{number}", 10 * number)
        assert max(counts.values()) - min(counts.values()) <= 1
        partner.restart()
        # Were the earlier choices forgotten, one more pod could go to any zone.
        probe = pod("probe", **spread_over_zones())
        assert len(partner.server.call("filter", Pod=probe, NodeNames=list(zones))["NodeNames"]) == 1
        reply = partner.server.call("filter", Pod=probe, NodeNames=list(zones))
        fullest = {name for name, zone in zones.items() if counts[zone] > min(counts.values())}
        assert reply["FailedAndUnresolvableNodes"].keys() == fullest
        partner.server.call("filter", Pod=probe, NodeNames=[])
    released.set()
    assert Counter(zones[plane.node_of(name)] for name in held) == dict.fromkeys("abc", 10)


def test_a_pod_that_a_later_filter_strands_gives_its_room_up_even_when_its_failure_repeats(partner):
    def reject_stranded(request):
        stranded = request["Pod"]["metadata"]["name"] == "stranded"
        return {"FailedAndUnresolvableNodes": {"only": "no"}} if stranded else {"NodeNames": request["NodeNames"]}

    def explained(name):
        return partner.server.get("/api/v1/explain", namespace="default", pod=name).json()

    partner.plane.create(node("only"))
    later = partner.enter_context(Upstream({"/filter": reject_stranded}))
    partner.serve("--decide", "--record-cluster", source=ONE_EACH)
    partner.start_scheduler({"urlPrefix": later.url, "filterVerb": "filter", "nodeCacheCapable": True})
    partner.plane.create(pod("stranded"))
    partner.plane.failure_of("stranded")
    until(lambda: 'last said: "0/1 nodes are available: 1 no.' in str(explained("stranded")["warnings"]), "a warning")
    calls = partner.filter_calls("stranded")
    partner.plane.patch(pod("stranded"), {"metadata": {"annotations": {"try": "again"}}})
    until(lambda: partner.filter_calls("stranded") > calls, "a second attempt")
    if is_before(partner.plane, (1, 30)):  # It keeps retrying both pods, and the second could always come too soon.
        partner.quiet_for("stranded", 6.5)
    partner.plane.create(pod("next"))
    assert partner.plane.node_of("next") == "only"
    until(lambda: explained("next")["sentence"] == "default/next was bound to only.", "the watch to show the binding")


def test_with_a_bind_verb_a_burst_gets_its_cards_from_reserve_and_pre_bind(partner):
    partner.plane.create(*nodes(2, resources={"example.com/gpu-count": 2, "example.com/gpu-memory": 32}))
    partner.serve("--decide", "--plugin", GPU_SHARE)
    partner.plane.create(*pods(4, resources={"example.com/gpu-memory": 10}))
    partner.start_scheduler(verbs="filter bind")
    names = [f"pod-{number}" for number in range(4)]
    cards = {
        (partner.plane.node_of(name), partner.plane.pod(name)["metadata"]["annotations"]["example.com/gpu-card"])
        for name in names
    }
    assert len(cards) == 4
    assert "never run" not in partner.server.output
