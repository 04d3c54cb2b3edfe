"""Watches that are optional, or limited to some objects."""

import json
import threading

import pytest

from extender import InputError, Plugin, Selector, Status, Watch
from extender.assembly import open_engine
from extender.scheduler import Scheduler
from extender.testing import node, pod
from tests.support.controlplane import ControlPlane, custom_resource
from tests.support.waiting import until

RBAC = "rbac.authorization.k8s.io"
TIERS = [{"key": "tier", "operator": "In", "values": ["a", "b"]}, {"key": "old", "operator": "DoesNotExist"}]


def config_map(namespace, name, **labels):
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"namespace": namespace, "name": name, "labels": labels},
    }


MAPS = [
    config_map("default", "prices"),
    config_map("default", "other", tier="a"),
    config_map("kube-public", "prices", tier="b", old="yes"),
]


class Limited(Plugin):
    watches = (
        Watch("ConfigMap", namespace="default", name="prices", optional=True),
        Watch("ConfigMap", selector=Selector.parse({"matchExpressions": TIERS}), alias="Tiers", optional=True),
    )

    def filter(self, cycle, node):
        pass


class NeedsQueues(Plugin):
    watches = (Watch("Queue", "example.com/v1", optional=True),)

    def pre_filter(self, cycle):
        reason = cycle.cluster.unavailable("Queue")
        return Status.unresolvable(reason) if reason and cycle.pod.labels else None


@pytest.fixture(scope="module")
def plane(programs, tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("plane")) as running:
        running.create(node("a"), *MAPS)
        yield running


def seen(engine):
    until(lambda: not engine.unready())
    return [
        [f"{each.namespace}/{each.name}" for each in engine.cache.view.objects(kind)] for kind in ("ConfigMap", "Tiers")
    ]


def test_limits_mean_the_same_in_a_cluster_and_in_files(plane, tmp_path):
    (tmp_path / "maps.json").write_text(json.dumps(MAPS))
    for source in ({"kubeconfig": plane.kubeconfig}, {"cluster": tmp_path / "maps.json"}):
        with open_engine(Limited, **source) as engine:
            assert seen(engine) == [["default/prices"], ["default/other"]]


def test_reading_one_config_map_needs_the_right_to_that_one_alone(plane):
    def rbac(kind, **fields):
        where = {} if kind.startswith("Cluster") else {"namespace": "default"}
        return {"apiVersion": f"{RBAC}/v1", "kind": kind, "metadata": {"name": "reader", **where}, **fields}

    rule = {"apiGroups": [""], "resources": ["configmaps"], "resourceNames": ["prices"], "verbs": ["list", "watch"]}
    subjects = [{"kind": "ServiceAccount", "name": "reader", "namespace": "default"}]
    plane.create(
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "reader", "namespace": "default"}},
        rbac("Role", rules=[rule]),
        rbac("RoleBinding", subjects=subjects, roleRef={"kind": "Role", "name": "reader"}),
        rbac("ClusterRoleBinding", subjects=subjects, roleRef={"kind": "ClusterRole", "name": "system:kube-scheduler"}),
    )
    token = plane.api("POST", "/api/v1/namespaces/default/serviceaccounts/reader/token", {"spec": {}})["status"][
        "token"
    ]
    with open_engine(Limited, kubeconfig=plane.write_kubeconfig("reader", {"token": token})) as engine:
        until(lambda: seen(engine) == [["default/prices"], []])
        reason = "kube-extender lacks the permission to list and watch configmaps"
        until(lambda: [engine.cache.view.unavailable(kind) for kind in ("ConfigMap", "Tiers")] == ["", reason])


def test_only_the_pods_that_need_an_absent_kind_wait_and_they_are_bound_once_it_appears(plane):
    with open_engine(NeedsQueues, kubeconfig=plane.kubeconfig) as engine:
        scheduler = Scheduler(engine)
        threading.Thread(target=scheduler.run, daemon=True).start()
        plane.create(pod("queued", {"queue": "a"}), pod("plain"))
        assert plane.node_of("plain") == "a"
        until(lambda: scheduler.scheduling_queue.depths()["unschedulable"] == 1)
        assert engine.cache.view.unavailable("Queue") == "the cluster has no Queue in example.com/v1"
        plane.create(custom_resource("Queue", "example.com/v1"))
        assert plane.node_of("queued") == "a"
        scheduler.stop()


@pytest.mark.parametrize(
    ("kind", "limits", "complaint"),
    [
        ("Pod", {"namespace": "a"}, "always watched whole"),
        ("StorageClass", {"namespace": "a"}, "in no namespace"),
        ("Service", {"selector": "a=b"}, "must be a Selector"),
    ],
)
def test_a_limit_that_cannot_be_kept_is_refused(kind, limits, complaint):
    with pytest.raises(InputError, match=complaint):
        Watch(kind, **limits)
