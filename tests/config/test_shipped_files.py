import json
from pathlib import Path

import yaml

from extender.testing import node, pod

CONFIG = Path(__file__).parents[2] / "config"


def sample(name):
    return json.loads((CONFIG / "samples" / f"{name}.json").read_text())


def test_the_samples_go_through_the_demo_from_filter_to_bind(serve):
    demo = serve("--demo")
    filtered = demo.call("filter", **sample("filter"))
    assert list(filtered["FailedAndUnresolvableNodes"]) == ["node-edge"]
    assert {entry["Host"] for entry in demo.call("prioritize", **sample("prioritize"))} == set(filtered["NodeNames"])
    assert demo.call("bind", **sample("bind")) == {"Error": ""}
    for name in ("preempt", "preempt-whole-pods"):
        assert sorted(demo.call("preempt", **sample(name))["NodeNameToMetaVictims"]) == ["node-b1", "node-b2"]


def test_the_sample_with_whole_nodes_needs_no_cluster(serve):
    reply = serve().call("filter", **sample("filter-whole-nodes"))
    assert len(reply["Nodes"]["items"]) == 5


def test_the_scheduler_config_and_the_profile_place_a_pod_on_the_coolest_node(plane, serve):
    plane.create(*(node(f"node-{heat}", {"example.com/heat": heat}) for heat in ("10", "50", "78")), pod("web"))
    server = serve("--decide", "--kubeconfig", plane.kubeconfig, "--profile", CONFIG / "profile.yaml")
    config = yaml.safe_load((CONFIG / "scheduler.yaml").read_text().replace("http://127.0.0.1:8888", server.url))
    plane.start_scheduler(**config)
    assert plane.node_of("web") == "node-10"
    assert "too hot" in server.get("/api/v1/results/default/web").text
