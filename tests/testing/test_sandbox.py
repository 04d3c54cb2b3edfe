import pytest

from extender import ClusterError, InputError, Pod, Status
from extender.testing import AttemptError, Sandbox, node, pod
from tests.support.plugins import plugin

ONE_EACH = plugin(
    reads_pods=True, filter=lambda self, cycle, node: Status.unschedulable("taken") if node.pods else None
)


def test_scheduling_fills_the_cluster_and_removing_frees_it():
    sandbox = Sandbox(node("a"), node("b"), plugins=[ONE_EACH])
    assert [sandbox.schedule(pod(name)) for name in "pqr"] == ["a", "b", None]
    sandbox.remove(pod("q"))
    assert sandbox.evaluate(pod("r")).feasible == ["b"]
    assert sandbox.evaluate(pod("r"), nodes=["a"]).feasible == []


def test_a_placed_pod_does_not_crowd_itself_out():
    assert Sandbox(node("a"), pod(node="a"), plugins=[ONE_EACH]).evaluate(pod()).feasible == ["a"]


@pytest.mark.parametrize(
    ("manifest", "target", "message"),
    [
        (pod(), "z", "there is no node z"),
        (pod(), "a", "taken"),
        (pod("old"), "b", "has a node already"),
        (pod(cpu="lots"), "b", "the pod is invalid: .*'lots'"),
    ],
)
def test_a_bind_that_cannot_happen_says_why(manifest, target, message):
    with pytest.raises(AttemptError, match=message):
        Sandbox(node("a"), node("b"), pod("old", node="a"), plugins=[ONE_EACH]).bind(manifest, target)


def test_the_handle_refuses_what_an_api_server_would():
    handle = Sandbox(node("a"), pod(node="a")).handle
    with pytest.raises(ClusterError, match="already bound to node a"):
        handle.bind(Pod.parse(pod()), "b")
    handle.evict(Pod.parse(pod()))
    with pytest.raises(ClusterError) as caught:
        handle.patch_pod(Pod.parse(pod()), {})
    assert caught.value.status == 404


def test_objects_are_read_as_they_are_from_a_file():
    assert Sandbox({"kind": "List", "items": [node("a")]}, (node(name) for name in "b")).cluster.nodes.names == [
        "a",
        "b",
    ]
    with pytest.raises(InputError, match="has no kind"):
        Sandbox({"metadata": {"name": "a"}})


def test_with_several_profiles_a_pod_gets_that_of_its_scheduler_name(tmp_path):
    (path := tmp_path / "profile.yaml").write_text(
        "profiles: [{}, {schedulerName: lax, plugins: {filter: {disabled: [{name: '*'}]}}}]"
    )
    sandbox = Sandbox(node("a"), pod("old", node="a"), plugins=[ONE_EACH], profile=path)
    assert [sandbox.evaluate(each).best for each in (pod(), pod(scheduler_name="lax"))] == [None, "a"]
    with pytest.raises(AttemptError, match="no profile is named other"):
        sandbox.evaluate(pod(scheduler_name="other"))
