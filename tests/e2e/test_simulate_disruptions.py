"""`simulate` foretells from a snapshot what kube-controller-manager, kube-scheduler and kubectl then do."""

import json
import subprocess
from collections import Counter
from contextlib import suppress

import pytest

from extender.testing import node
from tests.support.commands import invoke_json
from tests.support.controlplane import ApiError
from tests.support.waiting import until
from tests.support.workloads import thing, with_metadata, workload

ZONE, HOST = "topology.kubernetes.io/zone", "kubernetes.io/hostname"
RUNNING = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}


@pytest.fixture
def cluster(plane):
    plane.create(*(node(name, {ZONE: zone}, cpu=2) for name, zone in zip("abc", "xxy", strict=True)))
    plane.start_controllers("deployment", "replicaset", "statefulset", "daemonset", "disruption", "podgc")
    plane.start_scheduler()
    return plane


def apart(app, key=HOST):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def observe(plane):
    """Play the kubelets, and count the pods by workload and state."""
    nodes = {each["metadata"]["name"] for each in plane.api("GET", "/api/v1/nodes")["items"]}
    states = Counter()
    for each in plane.api("GET", "/api/v1/pods")["items"]:
        metadata, host = each["metadata"], each["spec"].get("nodeName")
        path = f"/api/v1/namespaces/default/pods/{metadata['name']}"
        state = "changing"
        with suppress(ApiError):
            if host and host not in nodes:
                pass
            elif "deletionTimestamp" in metadata:
                plane.api("DELETE", path, {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}})
            elif host and each["status"]["phase"] == "Pending":
                plane.api("PATCH", f"{path}/status", RUNNING)
            elif host or "conditions" in each["status"]:
                state = "running" if host else "pending"
        states[metadata["labels"]["app"], state] += 1
    return states


def settles_at(plane, running, pending, seconds=30):
    expected = Counter(
        {(app, "running"): n for app, n in running.items()} | {(app, "pending"): n for app, n in pending.items()}
    )
    with suppress(TimeoutError):
        until(lambda: observe(plane) == expected, seconds=seconds)
    assert observe(plane) == expected


def foretold(plane, *words, manifests=()):
    piped = ["-"] * bool(manifests)
    status, found = invoke_json(
        "simulate", "--kubeconfig", plane.kubeconfig, *piped, *words, stdin=json.dumps(manifests)
    )
    assert (status, found["warnings"]) == (1, [])
    return Counter(each["workload"].rpartition("/")[2] for each in found["pods"] if not each["node"]), found


def test_a_drain(cluster, programs):
    budget = thing(
        "PodDisruptionBudget", "pair", "default", spec={"selector": {"matchLabels": {"app": "pair"}}, "minAvailable": 1}
    )
    cluster.create(
        workload("Deployment", "pair", {"affinity": apart("pair"), "node_selector": {ZONE: "x"}}, replicas=2)
    )
    cluster.create(workload("Deployment", "web", {"cpu": "500m"}, replicas=4), workload("DaemonSet", "agent"), budget)
    settles_at(cluster, {"pair": 2, "web": 4, "agent": 3}, {})
    path = "/apis/policy/v1/namespaces/default/poddisruptionbudgets/pair"
    until(lambda: cluster.api("GET", path)["status"]["disruptionsAllowed"] == 1, "the budget's status")

    pending, found = foretold(cluster, "--drain", f"{ZONE}=x")
    assert pending == {"pair": 1}
    (obstacle,) = found["blocked"]
    assert "PodDisruptionBudget default/pair" in obstacle

    command = [programs / "kubectl", "--kubeconfig", cluster.kubeconfig, "--cache-dir", cluster.folder / "cache"]
    command += ["drain", "-l", f"{ZONE}=x", "--ignore-daemonsets", "--timeout=8s"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as drain:
        until(lambda: observe(cluster) and drain.poll() is not None, "kubectl to give up", 60)
        assert "would violate the pod's disruption budget" in drain.stderr.read()
    settles_at(cluster, {"pair": 1, "web": 4, "agent": 3}, pending)
    assert {host for name, host in cluster.placements().items() if name.startswith("web")} == {"c"}


def test_a_lost_zone(cluster):
    cluster.create(workload("Deployment", "web", {"cpu": "600m"}, replicas=5), workload("DaemonSet", "agent"))
    cluster.create(workload("StatefulSet", "db", {"affinity": apart("db", ZONE)}, replicas=2))
    settles_at(cluster, {"web": 5, "db": 2, "agent": 3}, {})
    pending, _ = foretold(cluster, "--lose", f"{ZONE}=x")
    assert pending == {"web": 2, "db": 1}
    for name in "ab":
        cluster.delete(node(name))
    settles_at(cluster, {"web": 3, "db": 1, "agent": 1}, pending, 150)  # The pod collector waits for a minute.


def test_a_stuck_rollout(cluster):
    def versions(cpu):
        solo = workload("Deployment", "solo", {"cpu": f"{cpu}m", "affinity": apart("solo")}, replicas=3)
        pace = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 1}}
        grows = workload("Deployment", "grows", {"cpu": f"{cpu * 10}m"}, replicas=4, strategy=pace)
        return [solo, grows, workload("Deployment", "fine", {"memory": f"{cpu}Mi"}, replicas=2)]

    cluster.create(*versions(10))
    settles_at(cluster, {"solo": 3, "grows": 4, "fine": 2}, {})
    pending, found = foretold(cluster, manifests=[with_metadata(each, namespace=None) for each in versions(150)])
    assert (pending, len(found["blocked"])) == ({"solo": 1, "grows": 1}, 1)
    for each in versions(150):
        cluster.patch(each, {"spec": each["spec"]})
    settles_at(cluster, {"solo": 3, "grows": 3, "fine": 2}, pending)


def test_the_contexts_namespace_is_the_default_one(plane):
    config = json.loads(plane.kubeconfig.read_text())
    config["contexts"][0]["context"]["namespace"] = "shop"
    (path := plane.folder / "shop.json").write_text(json.dumps(config))
    unnamed = json.dumps(with_metadata(workload("Job", "job"), namespace=None))
    for words, namespace in (([], "shop"), (["-n", "other"], "other")):
        _, found = invoke_json("simulate", "--kubeconfig", path, "-", *words, stdin=unnamed)
        assert [each["namespace"] for each in found["pods"]] == [namespace]
