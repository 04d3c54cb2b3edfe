"""A stock kube-scheduler, with the service as its extender."""

import json
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from threading import Event

import requests

from extender.recording.calllog.reader import CallReader
from extender.testing import node, pod
from tests.support.controlplane import extender_entry, without_plugins
from tests.support.service import ZONE, sent_pod, spread_over_zones, table
from tests.support.waiting import until

COOL_NODES = """
from extender import Plugin, Status

class CoolNodes(Plugin):
    def filter(self, cycle, node):
        if int(node.labels["heat"]) > 80:
            return Status.unresolvable("node(s) were too hot")

    def score(self, cycle, node):
        return 100 - int(node.labels["heat"])
"""
DOORMAN = """
from extender import Plugin, Status

class Doorman(Plugin):
    def filter(self, cycle, node):
        if "unwelcome" in cycle.pod.labels:
            return Status.unschedulable("not this one")
"""
# With no end to the wait, only events let the next pod through, however busy the machine is.
WITH_ENDLESS_SETTLING = """
from extender.cli import main
from extender.webhook import inflight

inflight.WAIT_SECONDS = 3600
main()
"""


def plugin_flag(folder, source, name):
    (folder / "mine.py").write_text(source)
    return f"--plugin={folder}/mine.py:{name}"


def test_a_plugin_from_a_file_decides_all_four_verbs_and_the_log_survives_sigkill(plane, serve, tmp_path):
    heats = {"cool": "10", "warm": "70", "hot": "95"}
    urgent = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "urgent"}}
    plane.create(*(node(name, {"heat": heat}, cpu=2) for name, heat in heats.items()), urgent | {"value": 1000})
    server = serve("--kubeconfig", plane.kubeconfig, plugin_flag(tmp_path, COOL_NODES, "CoolNodes"))
    plane.start_scheduler(extenders=[extender_entry(server.url)])

    for name, expected in [("first", "cool"), ("second", "warm")]:
        plane.create(pod(name, cpu=2))
        assert plane.node_of(name) == expected
    plane.create(pod("third", cpu=2))
    assert "1 node(s) were too hot" in plane.failure_of("third")
    plane.delete(pod("third"))

    # Left to itself, kube-scheduler would evict the pod on the hot node, since its priority is the lowest.
    plane.create(urgent | {"metadata": {"name": "lowly"}, "value": -1000})
    until(lambda: admitted(plane, pod("lowly", node="hot", cpu=2, priority_class_name="lowly")))
    plane.create(pod("blocked", cpu=2))
    assert "3 Insufficient cpu" in plane.failure_of("blocked")
    plane.delete(pod("blocked"))
    plane.create(pod("vip", cpu=2, priority_class_name="urgent"))
    victim = until(lambda: next(iter(terminating(plane)), None), "a victim")
    assert victim["spec"]["nodeName"] != "hot"
    plane.delete(pod(victim["metadata"]["name"]))
    assert plane.node_of("vip") == victim["spec"]["nodeName"]
    until(lambda: server.calls(pod="vip", verb="bind"))

    answered = calls_answered_until_killed(server)
    reader = CallReader(server.store)
    calls = reader.calls(limit=100_000)
    assert answered <= {each.pod for each in calls}
    assert [each.verb for each in calls if each.pod == "first"] == ["filter", "prioritize", "bind"]
    assert {each.pod for each in calls if each.verb == "bind"} == {"first", "second", "vip"}
    _, preempt = reader.call(reader.calls(pod="vip", verb="preempt")[0].id)
    assert set(json.loads(preempt.request)["NodeNameToMetaVictims"]) == set(heats)
    assert set(json.loads(preempt.reply)["NodeNameToMetaVictims"]) == {"cool", "warm"}
    results = serve("--store", server.store).get("/api/v1/results/default/first").json()
    assert table(results, "filter-result")["hot"] == {"CoolNodes": "node(s) were too hot"}
    assert table(results, "score-result") == {"cool": {"CoolNodes": "90"}, "warm": {"CoolNodes": "30"}}


def admitted(plane, manifest):
    """A new PriorityClass takes a moment to reach admission."""
    return plane.request("POST", "/api/v1/namespaces/default/pods", manifest).status == 201


def terminating(plane):
    return [each for each in plane.api("GET", "/api/v1/pods")["items"] if "deletionTimestamp" in each["metadata"]]


def calls_answered_until_killed(server):
    """Kill the server in the middle of a stream of calls; return the pods whose call was answered."""
    answered, numbers, enough = set(), count(), Event()

    def keep_calling():
        while True:
            name = f"probe-{next(numbers)}"
            try:
                server.call("filter", Pod=sent_pod(name), NodeNames=["cool"])
            except requests.RequestException:
                return
            answered.add(name)
            if len(answered) >= 100:
                enough.set()

    with ThreadPoolExecutor() as pool:
        callers = [pool.submit(keep_calling) for _ in range(4)]
        reached = enough.wait(60)
        server.kill()
        for each in callers:
            each.result()
    server.http.close()
    assert reached
    return answered


def test_a_burst_keeps_max_skew_on_uneven_zones_beside_pods_that_a_later_extender_rejects(plane, serve, tmp_path):
    zones = {f"{zone}{number}": zone for zone, size in {"a": 8, "b": 3, "c": 1}.items() for number in range(size)}
    plane.create(*(node(name, {ZONE: zone}) for name, zone in zones.items()))
    ours = serve("--kubeconfig", plane.kubeconfig, command=(sys.executable, "-c", WITH_ENDLESS_SETTLING, "serve"))
    later = serve("--kubeconfig", plane.kubeconfig, plugin_flag(tmp_path, DOORMAN, "Doorman"))
    pods = [pod(f"web-{number}", **spread_over_zones()) for number in range(150)]
    unwelcome = [pod(f"unwelcome-{number}", {"unwelcome": ""}) for number in range(5)]
    plane.create(*pods[:50], *unwelcome, *pods[50:])
    extenders = [extender_entry(ours.url), {"urlPrefix": later.url, "filterVerb": "filter", "nodeCacheCapable": True}]
    plane.start_scheduler(extenders=extenders, profiles=without_plugins("PodTopologySpread"))

    until(lambda: len([each for each in ours.calls(verb="bind") if not each["error"]]) == len(pods), "all binds", 90)
    assert "not this one" in plane.failure_of("unwelcome-0")
    placements = {name: node_name for name, node_name in plane.placements().items() if node_name}
    assert Counter(map(zones.get, placements.values())) == {"a": 50, "b": 50, "c": 50}

    # Each pod is decided after the last has been reserved, so the order of the filter calls is that of placement.
    last_filtered = {each["pod"]: each["id"] for each in ours.calls(verb="filter")}
    counts = Counter(dict.fromkeys("abc", 0))
    for name in sorted(placements, key=last_filtered.get):
        counts[zones[placements[name]]] += 1
        assert max(counts.values()) - min(counts.values()) <= 1, name
    assert [each["error"] for each in ours.calls() if each["error"]] == []

    # A second failure with the same message changes nothing that a watch could show.
    tries = len(later.calls(pod="unwelcome-0"))
    plane.patch(unwelcome[0], {"metadata": {"labels": {"again": ""}}})
    until(lambda: len(later.calls(pod="unwelcome-0")) > tries, "another try")
    plane.create(pod("last", **spread_over_zones()))
    assert plane.node_of("last") in zones
    assert len(ours.calls(pod="last", verb="filter")) == 1
