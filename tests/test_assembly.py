import json
import threading

import pytest

from extender import InputError
from extender.assembly import open_engine
from extender.scheduler import Observer, Scheduler
from extender.testing import node, pod
from tests.support.recordings import CoolNodes, heated
from tests.support.waiting import until


class Placements(Observer):
    def __init__(self):
        self.nodes = {}

    def placed(self, pod, node_name):
        self.nodes[pod.name] = node_name


def test_files_are_scheduled_with_the_default_plugins_and_the_given_one(tmp_path):
    manifests = [*heated(hot=95, warm=50), node("tiny", {"heat": "1"}, cpu=1), pod("web", cpu=2)]
    (tmp_path / "cluster.json").write_text(json.dumps({"kind": "List", "items": manifests}))
    with open_engine(CoolNodes, cluster=str(tmp_path / "cluster.json")) as engine:
        Scheduler(engine, observer=(seen := Placements())).run_until_idle()
    assert seen.nodes == {"web": "warm"}


def test_a_live_cluster_is_scheduled_once_it_has_synced(plane):
    plane.create(*heated(hot=95, warm=50), pod("web"))
    with open_engine(CoolNodes, kubeconfig=plane.kubeconfig) as engine:
        scheduler = Scheduler(engine, observer=(seen := Placements()))
        (loop := threading.Thread(target=scheduler.run, daemon=True)).start()
        until(lambda: seen.nodes, "the pod to be bound")
        scheduler.stop()
        loop.join()
    assert plane.api("GET", "/api/v1/namespaces/default/pods/web")["spec"]["nodeName"] == "warm"


def test_two_clusters_are_refused():
    with pytest.raises(InputError, match="choose one"), open_engine(cluster=["a.yaml"], kubeconfig="b.yaml"):
        pass
