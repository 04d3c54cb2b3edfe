import json

import pytest

from extender import ClusterError, Plugin
from extender.cluster.cache import Cache, Needs
from extender.framework.records import Note
from extender.kube.client import ApiClient
from extender.kube.live import LiveCluster
from extender.reflector import Reflector
from extender.reflector.tables import HISTORY, SELECTED_NODE
from extender.results import ANNOTATION_PREFIX, ResultStore
from extender.testing import node, pod
from tests.support.service import sent_pod, table
from tests.support.waiting import until


@pytest.fixture(scope="module")
def plane(shared_plane):
    return shared_plane


class Interrupted(LiveCluster):
    """The real cluster, with something happening just before each of the first patches."""

    interruptions = ()

    def patch_pod(self, pod, patch):
        if self.interruptions:
            self.interruptions.pop(0)()
        return super().patch_pod(pod, patch)


@pytest.fixture
def parts(plane):
    cluster, store = Interrupted(Cache(Needs()), ApiClient.from_kubeconfig(plane.kubeconfig)), ResultStore()
    reflector = Reflector(cluster)
    reflector.add_result_store(store, "test")
    reflector.start()
    yield cluster, store, reflector
    reflector.stop()
    cluster.stop()


def call(store, manifest, verb="bind", note="noted"):
    metadata = manifest["metadata"]
    with store.trace("default", metadata["name"], metadata["uid"], "x", verb) as trace:
        trace(Note("example.com/note", note))


def annotations(plane, name):
    return plane.pod(name)["metadata"].get("annotations", {})


def test_every_store_is_gathered_and_then_emptied(plane, parts):
    _, store, reflector = parts
    reflector.add_result_store(other := ResultStore(), "other")
    other.add_custom_result("default", "gathered", "example.com/other", "too")
    call(store, *plane.create(pod("gathered", node="a", annotations={"owner": "mine"})))
    until(lambda: not len(store) and not len(other))
    expected = {
        "owner": "mine",
        "example.com/note": "noted",
        "example.com/other": "too",
        SELECTED_NODE: "a",
        HISTORY: "[]",
    }
    assert annotations(plane, "gathered").items() >= expected.items()


def test_results_are_kept_until_a_write_succeeds(plane, parts):
    cluster, store, reflector = parts
    held = []

    def fail():
        held.append(len(store))
        raise ClusterError("too many requests", 429)

    cluster.interruptions = [fail, fail]
    call(store, *plane.create(pod("retried", node="a")))
    until(lambda: not len(store))
    assert (held, reflector.failures) == ([1, 1], 2)
    assert annotations(plane, "retried")["example.com/note"] == "noted"


def test_a_pod_recreated_just_before_the_write_gets_nothing(plane, parts):
    cluster, store, _ = parts
    [old] = plane.create(pod("reborn", node="a"))
    cluster.interruptions = [lambda: (plane.delete(old), plane.create(pod("reborn", node="a")))]
    call(store, old)
    until(lambda: not len(store))
    assert annotations(plane, "reborn") == {}


def test_a_pod_that_someone_else_binds_gets_its_node_and_no_history(plane, parts):
    cluster, store, _ = parts
    call(store, *plane.create(pod("late")), verb="prioritize")
    until(lambda: HISTORY in annotations(plane, "late"), "the results so far")
    cluster.bind(cluster.fetch_pod("default", "late"), "b", {})
    until(lambda: not len(store))
    assert annotations(plane, "late").items() >= {SELECTED_NODE: "b", HISTORY: "[]"}.items()


def test_only_a_changed_verdict_is_written_to_a_pending_pod(plane, parts):
    _, store, reflector = parts
    plane.create(pod("stuck"))
    versions = []
    for name, reason in [("a", "too hot"), ("b", "too hot"), ("b", "too wet")]:
        store.add_filter_result("default", "stuck", name, "P", reason)
        reflector.reflect("default", "stuck")
        until(lambda: not len(store))
        versions.append(plane.pod("stuck")["metadata"]["resourceVersion"])
    assert versions[0] == versions[1] != versions[2]
    [earlier] = json.loads(annotations(plane, "stuck")[HISTORY])
    assert json.loads(earlier[ANNOTATION_PREFIX + "filter-result"]) == {"a": {"P": "too hot"}}


def test_the_api_server_accepts_5000_nodes_cut_to_fit_and_stopping_flushes_them(plane, parts):
    _, store, reflector = parts
    plane.create(pod("large", node="a", annotations={"owner": "x" * 100_000}))
    for number in range(5000):
        store.add_filter_result("default", "large", f"node-{number}", "SomePlugin", "node(s) were not to its liking")
    reflector.reflect("default", "large")
    reflector.stop(60)
    assert 1000 < len(json.loads(annotations(plane, "large")[ANNOTATION_PREFIX + "filter-result"])) < 5000


class Verbose(Plugin):
    def filter(self, cycle, node):
        cycle.note("example.com/note", "x" * int(cycle.pod.labels.get("bytes", 1)))


def test_results_that_outgrew_memory_are_written_from_the_log(plane, local):
    crowded, _ = plane.create(pod("crowded"), node("roomy"))
    service = local(kubeconfig=plane.kubeconfig, annotate=True, plugins=[Verbose])
    until(lambda: service.get("/readyz").status_code == 200)
    # An open call keeps the reflector from writing the pod before its results are dropped.
    with service.service.results.trace("default", "crowded", crowded["metadata"]["uid"], "other", "filter"):
        service.fitting(crowded, "roomy")
        service.fitting(sent_pod("large", labels={"bytes": str(17 << 20)}), "roomy")
        assert service.bind(crowded, "roomy") == ""
        assert not service.service.results.holds_whole(crowded)
        assert table(service.results("crowded"), "filter-result") == {"roomy": {"Verbose": "passed"}}
    written = until(lambda: annotations(plane, "crowded"))
    assert (table(written, "filter-result"), written[SELECTED_NODE]) == ({"roomy": {"Verbose": "passed"}}, "roomy")
