"""Explanations of what real schedulers did."""

import json
import re

from extender.testing import node, pod
from tests.support.controlplane import scheduler_config
from tests.support.server import COMMAND, Server, run
from tests.support.upstream import Upstream
from tests.support.waiting import until

FINAL_SCORE = re.compile(r'final score for pod" pod="default/web" node="(\S+)" score=(\d+)')


def explain(server, name, *flags):
    done = run("explain", name, "--url", server.url, "-o", "json", *flags)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_totals_are_kube_schedulers_own_and_nothing_is_unseen_in_our_scheduler(plane, serve, tmp_path):
    routes = {
        "/filter": lambda _: {"nodenames": ["a", "b", "c"], "failednodes": {"d": "no GPU"}},
        "/odd": lambda _: [{"host": "a", "score": 14}, {"host": "b", "score": 2}, {"host": "b", "score": 3}],
        "/fractional": lambda _: [{"Host": "c", "Score": 9.5}],
        "/plain": lambda _: [{"Host": "c", "Score": 4}, {"Host": "a", "Score": -1}],
    }
    plane.create(*map(node, "abcd"), pod("web"))
    with Upstream(routes) as upstream:
        entries = [
            {"urlPrefix": upstream.url, "filterVerb": "filter", "prioritizeVerb": "odd", "weight": 3},
            {"urlPrefix": upstream.url, "prioritizeVerb": "fractional", "weight": 5},
            {"urlPrefix": upstream.url, "prioritizeVerb": "plain", "weight": 2},
        ]
        config = tmp_path / "original.json"
        config.write_text(
            json.dumps(scheduler_config(extenders=[each | {"nodeCacheCapable": True} for each in entries]))
        )
        server = serve("--proxy", config)
        rewritten = json.loads(run("rewrite-config", config, "--port", server.port).stdout)["extenders"]
        profiles = [{"plugins": {"score": {"disabled": [{"name": "*"}]}}}]
        scheduler = plane.start_scheduler("--vmodule=schedule_one=10", profiles=profiles, extenders=rewritten)
        assert plane.node_of("web") == "a"
        until(lambda: len(FINAL_SCORE.findall(scheduler.log.read_text())) == 3, "the scores to be logged")
    found = explain(server, "web", "--node", "d")
    theirs = {name: int(score) for name, score in FINAL_SCORE.findall(scheduler.log.read_text())}
    assert {each["name"]: each["total"] for each in found["nodes"] if each["rank"]} == theirs
    assert found["node"]["answer"].endswith("no GPU")

    with Server(tmp_path / "ours", command=(*COMMAND, "schedule", "--kubeconfig", plane.kubeconfig)) as ours:
        plane.create(pod("mine", scheduler_name="kube-extender", cpu=1))
        until(lambda: ours.calls(verb="bind"), "the bind to be recorded")
        found = explain(ours, "mine")
        assert ours.get("/pods/default/mine").ok
    assert (found["sentence"], found["caveats"]) == (f"default/mine was bound to {plane.node_of('mine')}.", [])
