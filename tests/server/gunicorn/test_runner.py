"""What only a real gunicorn can show."""

import http.client
import json
import resource
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from extender.recording.calllog.reader import CallReader
from extender.testing import node
from extender.wire.protocol import MAX_BODY_BYTES
from tests.support.server import Server
from tests.support.service import bind_args, sent_pod, write_cluster
from tests.support.waiting import until

GATE = """
from extender import Plugin, Status

class Gate(Plugin):
    def filter(self, cycle, node):
        waiting = self.handle.waiting_pods()
        if cycle.pod.name == "count":
            return Status.unschedulable(str(len(waiting)))
        if cycle.pod.name == "open":
            for each in waiting:
                each.allow(self.name)

    def permit(self, cycle, node):
        return Status.wait(600)

    def stop(self):
        print("Gate stopped")
"""
PODS = [sent_pod(f"pod-{number}") for number in range(400)]
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's process controls")


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gate")
    (folder / "gate.py").write_text(GATE)
    cluster = write_cluster(folder / "cluster.json", [node("a"), *PODS])
    return "--cluster", cluster, "--plugin", f"{folder}/gate.py:Gate"


@pytest.fixture(scope="module")
def server(tmp_path_factory, flags):
    with Server(tmp_path_factory.mktemp("server"), *flags) as running:
        yield running


def connect(server):
    return closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=60))


def waiting(server):
    return int(server.call("filter", Pod=sent_pod("count"), NodeNames=["a"])["FailedNodes"]["a"])


def test_hundreds_of_waiting_binds_do_not_starve_filter(server):
    with ExitStack() as stack:
        connections = [stack.enter_context(connect(server)) for _ in PODS]
        for connection, each in zip(connections, PODS, strict=True):
            connection.request("POST", "/bind", json.dumps(bind_args(each, "a")))
        until(lambda: waiting(server) == len(PODS))
        server.call("filter", Pod=sent_pod("open"), NodeNames=["a"])
        assert [json.load(each.getresponse()) for each in connections] == [{"Error": ""}] * len(PODS)
    assert len(server.calls(verb="bind")) == len(PODS)


def test_five_thousand_whole_nodes_in_45_megabytes_come_back_unchanged(server):
    images = [{"names": [f"example.com/{number}@sha256:{'0' * 150}"], "sizeBytes": number} for number in range(45)]
    nodes = [node(f"node-{number}") | {"status": {"images": images}} for number in range(5000)]
    body = json.dumps({"Pod": sent_pod("big"), "Nodes": {"items": nodes}}).encode()
    assert len(body) > 45_000_000
    unchanged = server.post("/filter", body).json()["Nodes"]["items"] == nodes
    assert unchanged
    assert [each["status"] for each in server.calls(pod="big")] == [200]


def test_a_request_over_the_limit_is_refused_before_its_body_is_sent(server):
    with connect(server) as connection:
        connection.request("POST", "/prioritize", headers={"Content-Length": MAX_BODY_BYTES + 1})
        reply = connection.getresponse()
        assert (reply.status, json.load(reply)) == (413, {"Error": "the request is larger than the limit of 128 MiB"})
    assert server.calls(verb="prioritize")[-1]["status"] == 413


@pytest.mark.parametrize(("mebibytes", "status"), [(1, 200), (MAX_BODY_BYTES >> 20, 413)])
def test_a_chunked_request_is_read_up_to_the_limit(server, mebibytes, status):
    request = json.dumps({"Pod": sent_pod(), "NodeNames": ["a"]}).encode()
    with connect(server) as connection:
        connection.request("POST", "/filter", iter([request, *[b" " * (1 << 20)] * mebibytes]))
        assert connection.getresponse().status == status


def test_deep_nesting_is_refused_and_its_record_can_be_read(server):
    reply = server.post("/preempt", b'{"Pod":' + b"[" * 1_000_000)
    assert (reply.status_code, reply.json()) == (400, {"Error": "the request: nested too deeply"})
    assert server.get(f"/api/v1/calls/{server.calls(verb='preempt')[-1]['id']}").json()["status"] == 400


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_answers_waiting_binds_stops_the_plugins_and_exits_cleanly(serve, flags, number):
    server = serve(*flags)
    with ThreadPoolExecutor() as pool:
        bind = pool.submit(server.call, "bind", **bind_args(PODS[0], "a"))
        until(lambda: waiting(server))
        server.process.send_signal(number)
        assert bind.result(30) == {"Error": "kube-extender is shutting down"}
    server.http.close()
    assert server.process.wait(30) == 0
    assert "Gate stopped" in server.output
    assert "Traceback" not in server.output
    assert CallReader(server.store).calls(verb="bind")[0].error == "kube-extender is shutting down"


@linux_only
def test_the_worker_does_not_outlive_a_killed_parent(serve):
    server = serve()
    server.process.kill()
    server.process.wait()

    def refused():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", server.port))

    assert until(refused)


@linux_only
def test_scheduling_goes_on_when_the_log_cannot_grow_and_recording_resumes(serve, flags):
    server = serve(*flags)
    parent = server.process.pid
    worker = int(Path(f"/proc/{parent}/task/{parent}/children").read_text())
    before = resource.prlimit(worker, resource.RLIMIT_FSIZE)
    resource.prlimit(worker, resource.RLIMIT_FSIZE, (4096, before[1]))
    assert server.call("filter", Pod=sent_pod("lost"), NodeNames=["a"])["NodeNames"] == ["a"]
    assert server.get("/healthz").json()["unrecordedCalls"] == 1
    assert "calls are not being recorded, but scheduling goes on" in server.output
    resource.prlimit(worker, resource.RLIMIT_FSIZE, before)
    server.call("filter", Pod=sent_pod("kept"), NodeNames=["a"])
    assert [each["pod"] for each in server.calls()] == ["kept"]
