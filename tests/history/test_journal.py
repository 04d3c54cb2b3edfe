import json
import time
from datetime import UTC, datetime

import pytest

from extender.history.reader import History, NoHistory
from extender.recording.calllog.reader import CallReader
from extender.recording.calllog.versions import VersionReader
from extender.testing import node, pod
from tests.support.commands import invoke, invoke_json
from tests.support.service import LocalService, sent_pod
from tests.support.waiting import until


@pytest.fixture
def cluster(shared_plane):
    """Two nodes and no pods."""
    shared_plane.create(node("a"), node("b"))
    yield shared_plane
    for path in ("namespaces/default/pods", "namespaces/default/configmaps", "nodes"):
        shared_plane.api("DELETE", f"/api/v1/{path}?gracePeriodSeconds=0")


class Recorded(LocalService):
    def __init__(self, folder, plane, **settings):
        super().__init__(folder, **{"kubeconfig": plane.kubeconfig, "record_cluster": True, **settings})
        self.store, self.calls = self.service.log.path, self.service.calls
        self.history = History(self.calls)

    def __enter__(self):
        super().__enter__()
        until(lambda: not self.service.engine.unready(), "the cache")
        return self

    def shows(self, kind, *expected):
        """Wait until these are the latest on record, and give a time at which they were."""

        def shown():
            return self.history.exists() and names(self.history.at_time(None).objects, kind) == sorted(expected)

        until(shown, f"{expected} to be on record")
        return time.time()

    def last_state(self):
        return self.history.at_call(self.calls.calls(newest=True, limit=1)[0])


def names(objects, kind):
    return sorted(each["metadata"]["name"] for each in objects if each["kind"] == kind)


def rfc3339(moment):
    return datetime.fromtimestamp(moment, UTC).isoformat()


def test_a_snapshot_is_the_cluster_as_it_was_and_feeds_simulate(cluster, tmp_path):
    with Recorded(tmp_path, cluster) as service:
        service.shows("Service", "kubernetes")  # The API server makes it in its own time.
        cluster.create(pod("big", node="a", cpu=3), pod("waiting", cpu=3, scheduler_name="another"))
        before = service.shows("Pod", "big", "waiting")
        cluster.delete(pod("big"))
        service.shows("Pod", "waiting")
        assert names(service.history.pending_pods(), "Pod") == ["waiting"]
    then = invoke("snapshot", "--store", service.store, "--at", rfc3339(before)).stdout
    items = json.loads(then)["items"]
    assert (names(items, "Pod"), names(items, "Node")) == (["big", "waiting"], ["a", "b"])
    assert names(items, "Service") == ["kubernetes"]
    real = cluster.pod("waiting")
    del real["metadata"]["managedFields"]
    assert real in items
    assert names(invoke_json_items(service.store), "Pod") == ["waiting"]

    (tmp_path / "then.json").write_text(then)
    (tmp_path / "new.json").write_text(json.dumps(pod("new", cpu=3)))
    _, outcome = invoke_json("simulate", tmp_path / "then.json", tmp_path / "new.json")
    assert {each["name"]: each["node"] for each in outcome["pods"]}["new"] == "b"


def invoke_json_items(store):
    return json.loads(invoke("snapshot", "--store", store).stdout)["items"]


def test_a_call_knows_the_pods_that_were_assumed_even_before_the_watch_shows_them(cluster, tmp_path):
    [seen] = cluster.create(pod("seen"))
    with Recorded(tmp_path, cluster, decide=True) as service:
        assert service.fitting(seen, "a") == ["a"]
        first = service.last_state()
        assert first.assumed == {}
        service.fitting(sent_pod("unseen"), "b")
        service.fitting(sent_pod("third"), "b")
        state = service.last_state()
        assert state.assumed == {seen["metadata"]["uid"]: "a", "uid-unseen": "b"}
        assert names(state.objects, "Pod") == ["seen", "unseen"]

        cluster.delete(seen)
        service.shows("Pod", "unseen")
        changes = service.history.changes(first.position, service.history.position_at(None))
        assert [(each.object["metadata"]["name"], each.deleted) for each in changes] == [
            ("unseen", False),
            ("seen", False),  # The API server marks it first.
            ("seen", True),
        ]


def test_a_restart_leaves_a_gap_and_stores_only_what_changed_in_it(cluster, tmp_path):
    cluster.create(pod("gone", node="a"), pod("namesake", node="a"))
    with Recorded(tmp_path, cluster) as service:
        before = service.shows("Pod", "gone", "namesake")
    cluster.delete(pod("gone"))
    between = time.time()
    cluster.delete(pod("namesake"))
    cluster.create(pod("namesake", node="b"))
    with Recorded(tmp_path, cluster) as service:
        service.shows("Pod", "namesake")
    history = History(CallReader(service.store))
    old, new = history.at_time(before), history.at_time(None)
    assert names(old.objects, "Pod") == ["gone", "namesake"]
    assert [each["spec"]["nodeName"] for each in new.objects if each["kind"] == "Pod"] == ["b"]
    assert {
        each.kind for each in VersionReader(service.store).versions(0, new.position) if each.position > old.position
    } == {"Pod"}
    with pytest.raises(NoHistory, match="has a gap from"):
        list(history.changes(old.position, new.position))
    for moment, complaint in ((between, "has a gap from"), (1e9, "begins at"), (4e9, "ends at")):
        result = invoke("snapshot", "--store", service.store, "--at", rfc3339(moment))
        assert (result.exit_code, result.stdout) == (2, "")
        assert complaint in result.stderr
