import pytest

from extender import ClusterError, Pod
from extender.testing import node, pod
from tests.support.waiting import until


@pytest.fixture(scope="module", autouse=True)
def nodes(plane):
    plane.create(node("a"), node("b"))


def held_on(service, node_name):
    return [each.name for each in service.handle.cluster.node(node_name).pods]


@pytest.mark.parametrize("watching", [True, False], ids=["watching pods", "not watching pods"])
def test_a_bind_needs_no_filter_call_and_can_be_repeated_but_not_moved(plane, connect, local, watching):
    service = connect() if watching else local(kubeconfig=plane.kubeconfig, plugins=["DefaultBinder"])
    until(lambda: service.get("/readyz").status_code == 200)
    name = f"bound-{watching:d}"
    [stored] = plane.create(pod(name))
    errors = [service.bind(stored, node_name) for node_name in "aab"]
    assert errors == ["", "", f"pod default/{name} is already bound to node a"]
    assert plane.node_of(name) == "a"


def test_the_handle_binds_with_annotations_and_a_repeat_is_a_success(plane, connect):
    handle, stored = connect().handle, Pod.parse(*plane.create(pod("direct")))
    for _ in range(2):
        handle.bind(stored, "a", {"example.com/card": "3"})
    assert plane.pod("direct")["metadata"]["annotations"] == {"example.com/card": "3"}
    with pytest.raises(ClusterError, match="already assigned"):
        handle.bind(stored, "b")


def test_the_handle_patches_and_evicts(plane, connect):
    handle, stored = connect().handle, Pod.parse(*plane.create(pod("patched", {"old": "1"})))
    handle.patch_pod(stored, {"metadata": {"labels": {"old": None, "new": "2"}}})
    assert plane.pod("patched")["metadata"]["labels"] == {"new": "2"}
    for _ in range(2):
        handle.evict(stored)
    assert "patched" not in plane.placements()


def test_nothing_meant_for_a_pod_reaches_its_successor(plane, connect):
    service = connect()
    [old] = plane.create(pod("reborn"))
    plane.delete(old)
    [new] = plane.create(pod("reborn"))
    with pytest.raises(ClusterError):
        service.handle.patch_pod(Pod.parse(old), {"metadata": {"labels": {"touched": "yes"}}})
    service.handle.evict(Pod.parse(old))
    assert old["metadata"]["uid"] in service.bind(old, "a")
    assert plane.pod("reborn") == new


def test_a_waiting_pod_that_is_deleted_ends_its_bind_and_frees_its_node(plane, connect):
    service = connect()
    [stored] = plane.create(pod("held", {"hold": ""}))
    waiting = service.begin_bind(stored, "b")
    assert held_on(service, "b") == ["held"]
    plane.delete(stored)
    assert waiting.result(30) == "the pod was deleted"
    assert held_on(service, "b") == []


def test_a_pod_deleted_between_filter_and_bind_never_waits(plane, connect):
    [stored] = plane.create(pod("brief", {"hold": ""}))
    service = connect()
    assert service.fitting(stored, "b") == ["b"]
    plane.delete(stored)
    until(lambda: stored["metadata"]["uid"] not in service.service.engine.cache.keys("Pod"))
    assert service.bind(stored, "b") == 'pods "brief" not found'
