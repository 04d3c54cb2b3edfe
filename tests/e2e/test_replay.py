import json

import pytest

from extender.testing import node, pod
from tests.support.commands import invoke_json
from tests.support.controlplane import ControlPlane, extender_entry, scheduler_config
from tests.support.service import write_cluster
from tests.support.upstream import Upstream
from tests.support.waiting import until

RULE = """
from extender import Plugin, Status

class Tiers(Plugin):
    def filter(self, cycle, node):
        if int(node.labels["tier"]) < int(cycle.pod.labels["tier"]):
            return Status.unresolvable("node(s) were of too low a tier")

    def score(self, cycle, node):
        return 100 - 10 * int(node.labels["tier"])
"""
NODES = [node(f"tier-{tier}", {"tier": str(tier)}) for tier in (2, 4, 6)]
BEST = NODES[2]


@pytest.fixture(scope="module")
def plane(programs, tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("plane")) as running:
        running.create(*NODES)
        yield running


def test_a_real_recording_replays_clean_and_then_shows_the_pods_that_one_changed_line_affects(plane, serve, tmp_path):
    (same := tmp_path / "same.py").write_text(RULE)
    (changed := tmp_path / "changed.py").write_text(RULE.replace(" < ", " <= "))
    server = serve("--kubeconfig", plane.kubeconfig, "--plugin", f"{same}:Tiers")
    fields = {"percentageOfNodesToScore": 100, "extenders": [extender_entry(server.url)]}
    plane.start_scheduler(**fields)
    plane.create(*(pod(f"needs-{tier}", {"tier": str(tier)}) for tier in range(1, 7)))
    until(lambda: len(server.calls(verb="bind")) == 6, "every pod to be bound")
    (config := tmp_path / "scheduler.json").write_text(json.dumps(scheduler_config(**fields)))
    assert invoke_json("doctor", config, "--store", server.store)[1]["findings"] == []

    def changes(*flags):
        status, report = invoke_json("replay", "--store", server.store, *flags)
        assert {each["verb"] for each in report["verbs"]} == {"filter", "prioritize"}
        assert (status, report["skipped"]) == (bool(report["changes"]), {"bind": 6})
        return {
            each["pod"]: [(one["nodes"], one["after"]) for one in each["differences"]] for each in report["changes"]
        }

    cluster = ("--cluster", write_cluster(tmp_path / "nodes.json", NODES))
    too_low = "unresolvable: node(s) were of too low a tier"
    affected = {f"needs-{tier}": [([f"tier-{tier}"], too_low)] for tier in (2, 4, 6)}
    assert changes("--plugin", f"{same}:Tiers", *cluster) == {}
    assert changes("--plugin", f"{changed}:Tiers", *cluster) == affected
    assert changes("--url", serve("--plugin", f"{changed}:Tiers", *cluster).url) == affected
    assert changes("--url", server.url) == {}
    assert len(server.calls(verb="bind")) == 6


ODD_REPLIES = {
    "lower-case": {"nodenames": ["tier-6"]},
    "whole-nodes": {"Nodes": {"items": [BEST]}},
    "both-lists": {"NodeNames": ["tier-4"], "Nodes": {"items": [BEST]}},
    "empty-names": {"NodeNames": [], "Nodes": {"items": [BEST]}},
    "only-failed": {"FailedNodes": {"tier-2": "no"}},
    "passed-and-failed": {"NodeNames": ["tier-6"], "FailedNodes": {"tier-6": "no"}},
    "unknown-name": {"NodeNames": ["tier-6", "other"]},
    "unknown-whole-node": {"Nodes": {"items": [node("other")]}},
    "null": None,
}


@pytest.mark.parametrize("names", [True, False], ids=["names", "whole nodes"])
def test_call_foresees_where_the_real_scheduler_puts_a_pod_after_an_odd_reply(plane, names):
    scheduler = "names" if names else "whole"
    pods = {name: pod(f"{scheduler}.{name}", scheduler_name=scheduler) for name in ODD_REPLIES}
    with Upstream({"/filter": lambda args: ODD_REPLIES[args["Pod"]["metadata"]["name"].partition(".")[2]]}) as theirs:
        entry = {"urlPrefix": theirs.url, "filterVerb": "filter", "nodeCacheCapable": names}
        process = plane.start_scheduler(profiles=[{"schedulerName": scheduler}], extenders=[entry])
        plane.create(*pods.values())
        foreseen, real = {}, {}
        for name, manifest in pods.items():
            words = ("call", "filter", "-", "--url", theirs.url, *["--names"] * names)
            foreseen[name] = invoke_json(*words, stdin=json.dumps([manifest, *NODES]))[1]["feasible"]
            until(lambda name=name: plane.pod(f"{scheduler}.{name}")["status"].get("conditions"), "a decision")
            real[name] = list(filter(None, [plane.pod(f"{scheduler}.{name}")["spec"].get("nodeName")]))
        process.kill()
    assert foreseen == real
