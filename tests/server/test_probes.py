"""Liveness, through a real gunicorn."""

import http.client
import json
from contextlib import ExitStack, closing

import pytest

from extender.testing import node
from tests.support.hangs import hang_of, hung, probe, release, stays_alive, sticky
from tests.support.metrics import Scrape, scrape
from tests.support.server import Server
from tests.support.service import bind_args, sent_pod, write_cluster
from tests.support.waiting import until


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    with Server(folder, *sticky(folder), "--cluster", write_cluster(folder / "cluster.json", [node("a")])) as running:
        yield running


def send(stack, server, verb, **request):
    connection = stack.enter_context(closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)))
    connection.request("POST", f"/{verb}", json.dumps(request))
    return connection


def answer(connection):
    return json.load(connection.getresponse())


def test_a_hung_hook_fails_liveness_until_it_returns_while_calls_pile_up(server):
    logged = len(server.output)
    with ExitStack() as stack:
        calls = [send(stack, server, "filter", Pod=sent_pod("stuck", {"hang": "filter"}), NodeNames=["a"])]
        assert hang_of(server) == hung("plugin Sticky in filter")
        calls += [send(stack, server, "filter", Pod=sent_pod(f"p{each}"), NodeNames=["a"]) for each in range(100)]
        until(lambda: scrape(server).value("calls_in_progress") == 101)

        assert (server.get("/healthz").status_code, probe(server, "/readyz").status_code) == (503, 200)
        during = Scrape(probe(server, "/metrics"))
        assert (during.value("cycle_hung"), during.value("cache_objects", kind="Node")) == (1, 1)

        release(server, "stuck")
        assert [answer(each)["NodeNames"] for each in calls] == [["a"]] * 101
    after, output = scrape(server), server.output[logged:]
    assert (after.value("cycle_hung"), after.value("calls_in_progress")) == (0, 0)
    assert output.count("the cycle is hung") == output.count("in stop_at") == output.count("the cycle runs again") == 1


def test_a_hook_that_makes_dry_runs_for_ever_is_the_one_that_is_named(server):
    with ExitStack() as stack:
        call = send(stack, server, "filter", Pod=sent_pod("busy", {"rehearse": "yes"}), NodeNames=["a"])
        assert hang_of(server) == hung("plugin Sticky in post_filter")
        release(server, "busy")
        assert answer(call)["FailedNodes"] == {"a": "no"}


def test_a_backlog_of_calls_that_each_end_is_no_hang(server):
    with ExitStack() as stack:
        slow = [sent_pod(f"slow-{number}", {"slow": "yes"}) for number in range(150)]
        calls = [send(stack, server, "filter", Pod=each, NodeNames=["a"]) for each in slow]
        stays_alive(server, until_done=lambda: scrape(server).value("calls_in_progress") == 0)
        assert all(answer(each)["NodeNames"] for each in calls)


def test_a_waiting_permit_and_a_slow_pre_bind_are_no_hang(server):
    pods = [sent_pod("waits", {"wait": "600"}), sent_pod("binds", {"hang": "pre_bind"})]
    with ExitStack() as stack:
        for each in pods:
            server.call("filter", Pod=each, NodeNames=["a"])
        _, binding = (send(stack, server, "bind", **bind_args(each, "a")) for each in pods)
        until(lambda: (server.folder / "binds.stuck").exists() and scrape(server).value("waiting_pods") == 1)
        stays_alive(server)
        release(server, "binds")
        assert answer(binding)["Error"] == ""
        server.call("filter", Pod=pods[0], NodeNames=["a"])  # A new attempt ends the wait.
