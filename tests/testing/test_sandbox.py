import pytest

from extender import ClusterError, InputError, Pod, Status
from extender.plugins import Coscheduling, coscheduling
from extender.testing import AttemptError, Sandbox, VirtualClock, node, pod
from tests.support.plugins import plugin
from tests.support.workloads import thing, workload

ONE_EACH = plugin(
    reads_pods=True, filter=lambda self, cycle, node: Status.unschedulable("taken") if node.pods else None
)


def test_scheduling_fills_the_cluster_and_removing_frees_it():
    sandbox = Sandbox(node("a"), node("b"), plugins=[ONE_EACH])
    assert [sandbox.schedule(pod(name)) for name in "pqr"] == ["a", "b", None]
    sandbox.remove(pod("q"))
    assert sandbox.evaluate(pod("r")).feasible == ["b"]
    assert sandbox.evaluate(pod("r"), nodes=["a"]).feasible == []


def test_reserve_gets_a_fresh_state_as_in_a_bind_call():
    seen = []
    remembers = plugin(
        filter=lambda self, cycle, node: cycle.state.write(self, [*cycle.state.read(self, ()), node.name]),
        score=lambda self, cycle, node: 100 * (node.name == "b"),
        reserve=lambda self, cycle, node: seen.extend(cycle.state.read(self)),
    )
    assert (Sandbox(node("a"), node("b"), plugins=[remembers]).schedule(pod()), seen) == ("b", ["b"])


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


def test_a_workload_is_not_taken_for_a_pod():
    with pytest.raises(InputError, match="expected a Pod, not a Deployment"):
        Sandbox(node("a")).schedule(workload("Deployment", "web", {"cpu": 64}))


@pytest.mark.parametrize("clock", [None, VirtualClock()])
def test_preemption_is_only_reported_by_evaluate_and_carried_out_by_schedule(clock):
    running = pod("low", node="a", cpu=2, priority=1), pod("lower", node="a", cpu=2)
    urgent, plugins = pod("urgent", cpu=2, priority=9), ["NodeResourcesFit", "DefaultPreemption"]
    with Sandbox(node("a", cpu=4), running, plugins=plugins, clock=clock) as sandbox:
        outcome = sandbox.evaluate(urgent)
        assert (outcome.nominated, outcome.victims, len(sandbox.cluster.node("a").pods)) == ("a", ["lower"], 2)
        assert sandbox.schedule(urgent) is None
        assert [each.name for each in sandbox.cluster.node("a").pods] == ["low"]
        assert sandbox.evaluate(pod("opportunist", cpu=2)).reasons == {"a": "Insufficient cpu"}
        assert sandbox.schedule(urgent) == "a"


def test_on_a_virtual_clock_a_gang_needs_no_threads_and_its_timeout_no_time():
    def member(gang, number):
        return pod(f"{gang}-{number}", {coscheduling.NAME: gang, coscheduling.MIN_AVAILABLE: "2"})

    sandbox = Sandbox(
        node("a"), plugins=[Coscheduling(permit_waiting_time_seconds=600)], clock=(clock := VirtualClock())
    )
    for each in (member("whole", 0), member("short", 0), member("whole", 1)):
        sandbox.schedule(each)
    assert [sandbox.stored(member("whole", number)).node_name for number in (0, 1)] == ["a", "a"]
    clock.advance(599)
    assert [each.pod.name for each in sandbox.handle.waiting_pods()] == ["short-0"]
    clock.advance(1)
    assert "timeout after waiting 10m0s" in sandbox.refusals["short-0"]
    assert len(sandbox.cluster.node("a").pods) == 2


def test_a_limit_range_counts_from_its_creation_to_its_removal():
    limits = thing("LimitRange", "usual", spec={"limits": [{"type": "Container", "defaultRequest": {"cpu": 2}}]})
    sandbox = Sandbox(node("a", cpu=1), plugins=["NodeResourcesFit"])
    sandbox.add(limits)
    assert sandbox.evaluate(pod()).reasons == {"a": "Insufficient cpu"}
    sandbox.remove(limits)
    assert sandbox.evaluate(pod()).feasible == ["a"]


def test_a_pod_that_an_api_server_would_refuse_is_taken_as_written_with_a_warning(caplog):
    assert Sandbox(node("a")).schedule(pod(priority_class_name="absent")) == "a"
    assert "there is no PriorityClass absent" in caplog.text
