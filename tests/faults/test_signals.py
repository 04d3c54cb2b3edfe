"""The service is ended while a real kube-scheduler depends on it."""

import signal
from collections import Counter

import pytest

from extender.recording.calllog.reader import CallReader
from extender.results import ANNOTATION_PREFIX
from extender.testing import node, pod
from tests.support.controlplane import extender_entry, without_plugins
from tests.support.service import ZONE, spread_over_zones, table
from tests.support.waiting import until

STALLING = """
import pathlib, threading
from extender import Plugin

class Stalling(Plugin):
    '''Zone c's binds are never sent, and the burst stops at its sixtieth pod.'''

    reserved = 0

    def reserve(self, cycle, node):
        self.reserved += 1

    def pre_bind(self, cycle, node):
        if node.name.startswith("c"):
            threading.Event().wait()

    def pre_filter(self, cycle):
        if self.reserved >= 60:
            pathlib.Path("stalled").touch()
            threading.Event().wait()
"""
HOLDER = """
from extender import Plugin, Status

class Holder(Plugin):
    def permit(self, cycle, node):
        if cycle.pod.name == "waiting":
            print("holding", flush=True)
            return Status.wait(600)
"""


@pytest.fixture
def start_scheduler(plane):
    started = []

    def start(server):
        config = {"extenders": [extender_entry(server.url)], "profiles": without_plugins("PodTopologySpread")}
        started.append(plane.start_scheduler(podMaxBackoffSeconds=1, **config))

    yield start
    for each in started:
        each.kill()


def test_after_sigkill_in_mid_burst_a_restart_binds_every_pod_within_max_skew(plane, serve, start_scheduler, tmp_path):
    def by_zone():
        return Counter(name[0] for name in plane.placements().values() if name)

    (tmp_path / "stalling.py").write_text(STALLING)
    plane.create(*(node(name, {ZONE: name[0]}) for name in ("a1", "a2", "a3", "a4", "b1", "b2", "c1")))
    plane.create(*(pod(f"web-{number}", **spread_over_zones()) for number in range(120)))
    flags = ("--kubeconfig", plane.kubeconfig, "--plugin", "PodTopologySpread")
    first = serve(*flags, "--plugin", f"{tmp_path}/stalling.py:Stalling")
    start_scheduler(first)
    until((first.folder / "stalled").exists, "the middle of the burst", 90)
    first.kill()
    left = by_zone()
    assert (left["a"] > 1, left["c"]) == (True, 0)

    second = serve(*flags, "--store", first.store, port=first.port)
    until(lambda: by_zone().total() == 120, "all binds", 90)
    assert by_zone() == {"a": 40, "b": 40, "c": 40}
    assert second.get("/healthz").json()["unrecordedCalls"] == 0


def test_sigterm_finishes_a_sent_bind_rejects_a_waiting_pod_and_flushes_annotations(
    plane, relay, serve, start_scheduler, tmp_path
):
    def annotated_node(name):
        return plane.pod(name)["metadata"].get("annotations", {}).get(ANNOTATION_PREFIX + "selected-node")

    def forward_once_draining(exchange):
        plane.failure_of("waiting")
        exchange.forward()

    (tmp_path / "holder.py").write_text(HOLDER)
    plane.create(node("a"), pod("waiting"), pod("sent"), pod("unwritten"))
    relay.rules = {"/sent/binding": forward_once_draining, "PATCH": lambda each: each.refuse(503, "not now")}
    server = serve("--kubeconfig", relay.kubeconfig, "--annotate", "--plugin", f"{tmp_path}/holder.py:Holder")
    start_scheduler(server)
    until(lambda: "holding" in server.output and relay.count("/sent/binding") and relay.count("PATCH"))

    relay.rules["PATCH"] = forward_once_draining
    server.http.close()
    server.process.send_signal(signal.SIGTERM)
    assert server.process.wait(60) == 0
    assert plane.placements() == {"waiting": None, "sent": "a", "unwritten": "a"}
    assert [annotated_node(name) for name in ("sent", "unwritten")] == ["a", "a"]
    assert table(plane.pod("waiting")["metadata"]["annotations"], "permit-result") == {"Holder": "wait"}
    assert CallReader(server.store).calls(pod="waiting", verb="bind")[0].error == "kube-extender is shutting down"
    assert "Traceback" not in server.output
