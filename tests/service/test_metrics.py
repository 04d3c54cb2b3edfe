"""`/metrics`, through a real gunicorn."""

import json
import re
import sqlite3
from contextlib import closing

import pytest

from extender import Status
from extender.testing import node, pod
from tests.support.controlplane import extender_entry, scheduler_config
from tests.support.metrics import Growth, moody, scrape
from tests.support.plugins import plugin
from tests.support.recordings import CoolNodes, heated, schedule
from tests.support.server import Server
from tests.support.service import bind_args, sent_pod, write_cluster
from tests.support.upstream import Raw, Upstream
from tests.support.waiting import until

OURS = "kube-extender"
NODES = ["node-a", "node-b"]


@pytest.fixture(scope="module")
def upstream():
    routes = {"/filter": lambda args: {"NodeNames": args["NodeNames"]}, "/bind": Raw.reply(b"no", 500)}
    with Upstream(routes) as running:
        yield running


@pytest.fixture(scope="module")
def server(tmp_path_factory, upstream):
    folder = tmp_path_factory.mktemp("server")
    entry = extender_entry(upstream.url.replace("://", "://someone:hunter2@"))
    (folder / "scheduler.json").write_text(json.dumps(scheduler_config(extenders=[entry])))
    cluster = write_cluster(folder / "cluster.json", [*map(node, NODES), pod("lodger", node="node-a")])
    with Server(folder, *moody(folder), "--cluster", cluster, "--proxy", "scheduler.json") as running:
        yield running


def test_calls_are_counted_by_verb_and_outcome_and_hooks_by_plugin(server):
    grown, manifest = Growth(server), sent_pod("fine")
    for verb in ("filter", "prioritize"):
        server.call(verb, Pod=manifest, NodeNames=NODES)
    server.call("bind", **bind_args(manifest, "node-a"))
    server.call("filter", Pod=sent_pod("bad", {"broken": "yes"}), NodeNames=NODES)
    server.post("/filter", b"nonsense")

    outcomes = ("ok", "error", "bad-request")
    assert [grown("calls_total", extender=OURS, verb="filter", outcome=each) for each in outcomes] == [1, 1, 1]
    verbs = ("filter", "prioritize", "preempt", "bind")
    assert [grown("call_duration_seconds_count", extender=OURS, verb=each) for each in verbs] == [3, 1, 0, 1]
    # A bind runs the filters again.
    assert [grown("hook_duration_seconds_count", plugin="Moody", hook=each) for each in ("filter", "score")] == [3, 1]
    assert grown("hook_duration_seconds_count", plugin="DefaultBinder", hook="bind") == 1
    assert grown("hook_failures_total", plugin="Moody", hook="filter") == grown("hook_failures_total") == 1


def test_rejections_are_counted_by_plugin_and_hook(local):
    doorman = plugin("Doorman", permit=lambda *_: Status.unschedulable("closed"))
    service = local(*heated(a=1, b=90, c=99), plugins=[CoolNodes, doorman])
    for name in ("one", "two"):
        schedule(service, sent_pod(name), "abc")
    counts = {(*each.labels.values(),): each.value for each in scrape(service).samples("rejections_total")}
    assert counts == {("filter", "CoolNodes"): 4, ("permit", "Doorman"): 2}


def test_a_slow_hook_shows_in_its_own_time_and_in_the_buckets_of_its_call(server):
    grown = Growth(server)
    server.call("filter", Pod=sent_pod("slow", {"sleep": "0.06"}), NodeNames=["node-a"])
    in_hook = grown("hook_duration_seconds_sum", plugin="Moody", hook="filter")
    assert 0.06 <= in_hook <= grown("call_duration_seconds_sum", verb="filter")
    assert in_hook * 1000 <= server.calls(pod="slow")[0]["durationMs"]
    assert [grown("call_duration_seconds_bucket", verb="filter", le=each) for each in ("0.05", "+Inf")] == [0, 1]


def test_a_proxied_extender_is_named_without_its_credentials_and_unknown_ones_share_a_name(server, upstream):
    request = {"Pod": sent_pod("proxied"), "NodeNames": NODES}
    assert server.post("/api/v1/extender/filter/0", request).ok
    server.post("/api/v1/extender/bind/0", bind_args(request["Pod"], "node-a"))
    for index in range(1, 6):
        server.post(f"/api/v1/extender/filter/{index}", request)

    found = scrape(server)
    assert found.by("outcome", "calls_total", extender=upstream.url, verb="filter") == {"ok": 1, "error": 0}
    assert found.value("calls_total", extender=upstream.url, verb="bind", outcome="status") == 1
    assert found.value("calls_total", extender="unknown", outcome="not-found") == 5
    assert set(found.by("extender", "calls_total")) == {OURS, upstream.url, "unknown"}
    assert not re.search("someone|hunter2|proxied|lodger|node-a", found.text)


def test_a_pod_counts_once_in_the_cache_whether_pending_or_bound(server):
    grown, manifest = Growth(server), sent_pod("counted")
    server.call("filter", Pod=manifest, NodeNames=NODES)
    until(lambda: grown("cache_objects", kind="Pod") == 1)
    server.call("bind", **bind_args(manifest, "node-b"))
    assert (grown("cache_objects", kind="Pod"), scrape(server).value("cache_objects", kind="Node")) == (1, 2)


def test_a_call_that_cannot_be_recorded_is_counted(server):
    grown = Growth(server)
    with closing(sqlite3.connect(server.store, timeout=30)) as other:
        other.execute("BEGIN IMMEDIATE")
        server.call("filter", Pod=sent_pod("lost"), NodeNames=NODES)
    assert grown("record_failures_total") == grown("calls_total") == 1


def test_two_services_in_one_process_have_their_own_figures(local):
    used, idle = local(node("a")), local(node("a"))
    used.fitting(sent_pod(), "a")
    assert [scrape(each).value("calls_total", verb="filter", outcome="ok") for each in (used, idle)] == [1, 0]
