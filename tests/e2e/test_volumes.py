"""`schedule` with the real volume binder and StatefulSet controller."""

import itertools
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from extender.testing import node, pod
from tests.support.server import COMMAND, Server
from tests.support.storage import DRIVER, HOST, LOCAL, SELECTED_NODE, claim, mounts, storage_class, volume
from tests.support.waiting import until
from tests.support.workloads import workload

OURS = {"scheduler_name": "kube-extender"}
HOSTS = ["a", "b", "c", "d"]
CLAIMS = "/api/v1/namespaces/default/persistentvolumeclaims"


@pytest.fixture(scope="module")
def plane(shared_plane):
    shared_plane.start_controllers("statefulset", "persistentvolume-binder")
    shared_plane.create(*(node(name, labels={HOST: name}) for name in HOSTS), LOCAL, storage_class("fast"))
    return shared_plane


@pytest.fixture
def schedule(plane, tmp_path):
    numbers = itertools.count()
    with ExitStack() as stack:

        def start(*flags, kubeconfig=plane.kubeconfig):
            command = (*COMMAND, "schedule", "--kubeconfig", kubeconfig, "--no-leader-elect")
            return stack.enter_context(Server(tmp_path / f"scheduler-{next(numbers)}", *flags, command=command))

        yield start
    plane.api("DELETE", "/apis/apps/v1/namespaces/default/statefulsets")
    plane.api("DELETE", "/api/v1/namespaces/default/pods?gracePeriodSeconds=0")


def selected_node(plane, name):
    return plane.api("GET", f"{CLAIMS}/{name}")["metadata"].get("annotations", {}).get(SELECTED_NODE)


def test_a_burst_takes_each_local_volume_once_and_a_new_volume_wakes_the_pod_left_over(plane, schedule):
    plane.create(*(volume(f"{host}-{number}", host) for host in HOSTS for number in range(5)))
    templates = [{"metadata": {"name": "data"}, "spec": claim("")["spec"]}]
    spec = {"replicas": 21, "podManagementPolicy": "Parallel", "volumeClaimTemplates": templates}
    plane.create(workload("StatefulSet", "db", OURS, **spec))
    until(lambda: len(plane.placements()) == 21, "the pods to be made", 60)
    schedule()
    until(lambda: sum(map(bool, plane.placements().values())) == 20, "twenty pods to be bound")
    [last] = [name for name, host in plane.placements().items() if not host]
    assert "4 node(s) didn't find available persistent volumes to bind" in plane.failure_of(last)
    plane.create(volume("c-5", "c"))
    assert plane.node_of(last) == "c"

    taken = {name: plane.api("GET", f"{CLAIMS}/data-{name}")["spec"]["volumeName"] for name in plane.placements()}
    assert len(set(taken.values())) == 21
    assert {name: each[0] for name, each in taken.items()} == plane.placements()
    events = plane.api("GET", "/api/v1/namespaces/default/events")["items"]
    assert not [each["message"] for each in events if "binding volumes" in each["message"]]


def test_pods_that_wait_for_a_provisioner_hold_up_no_other_and_are_bound_once_it_answers(plane, schedule):
    names = [f"slow-{number}" for number in range(80)]
    made = plane.create(*(claim(name, "fast") for name in names))
    plane.create(*(pod(name, volumes=mounts(name), **OURS) for name in names))
    schedule()
    hosts = [until(lambda name=name: selected_node(plane, name)) for name in names]
    plane.create(pod("web", **OURS))
    plane.node_of("web")
    assert [name for name, host in plane.placements().items() if host] == ["web"]

    reference = {key: made[0]["metadata"][key] for key in ("namespace", "name", "uid")}
    source = {"driver": DRIVER, "volumeHandle": "1"}
    plane.create(volume("made", storageClassName="fast", csi=source, claimRef=reference))
    assert plane.node_of("slow-0") == hosts[0]

    plane.patch(made[1], {"metadata": {"annotations": {SELECTED_NODE: None}}})
    assert 'binding volumes: provisioning failed for PVC "slow-1"' in plane.failure_of("slow-1")
    until(lambda: selected_node(plane, "slow-1"), "a node to be selected again")


def test_the_wait_for_a_volume_ends_with_its_node_and_says_so(plane, schedule, request):
    plane.create(claim("slow", "fast"), pod("slow", volumes=mounts("slow"), **OURS))
    schedule()
    plane.delete(node(host := until(lambda: selected_node(plane, "slow"), "a node to be selected")))
    request.addfinalizer(lambda: plane.create(node(host, labels={HOST: host})))

    def notes():
        return [each["note"] for each in plane.api("GET", "/apis/events.k8s.io/v1/namespaces/default/events")["items"]]

    until(lambda: f"node {host} was deleted" in notes(), "the event")


def test_the_wait_for_a_volume_ends_at_the_timeout_and_the_write_stays(plane, schedule, tmp_path):
    (profile := tmp_path / "profile.yaml").write_text(
        "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\nprofiles:\n"
        "- {schedulerName: kube-extender, pluginConfig: [{name: VolumeBinding, args: {bindTimeoutSeconds: 1}}]}"
    )
    plane.create(claim("never", "fast"), pod("never", volumes=mounts("never"), **OURS))
    schedule("--profile", profile)
    assert plane.failure_of("never").endswith("binding volumes: context deadline exceeded")
    assert selected_node(plane, "never") in HOSTS


def test_without_the_storage_rules_only_pods_with_claims_wait_and_say_for_what(plane, schedule):
    def rbac(kind, name, **fields):
        return {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": {"name": name}, **fields}

    def grant(name, rules):
        reference = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name}
        binding = rbac("ClusterRoleBinding", name, roleRef=reference, subjects=[{"kind": "User", "name": "limited"}])
        plane.create(rbac("ClusterRole", name, rules=rules), binding)

    documents = yaml.safe_load_all((Path(__file__).parents[2] / "deploy/standalone/rbac.yaml").read_text())
    rules = next(each["rules"] for each in documents if each["kind"] == "ClusterRole")
    storage = [each for each in rules if "volume" in " ".join(each["resources"])]
    grant("older", [each for each in rules if each not in storage])
    plane.create(volume("mine", "d", "77Gi"), claim("mine", size="77Gi"))
    plane.create(pod("db", volumes=mounts("mine"), **OURS), pod("web", **OURS))
    schedule(kubeconfig=plane.write_kubeconfig("limited", {"token": plane.token, "as": "limited"}))
    plane.node_of("web")
    assert "lacks the permission to list and watch persistentvolumeclaims" in plane.failure_of("db")
    grant("storage", storage)
    assert plane.node_of("db") == "d"
