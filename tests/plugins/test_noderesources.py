import pytest

from extender import Status
from extender.plugins import NodeResourcesFit
from extender.testing import AttemptError, Sandbox, evaluate, node, pod

FIT, BALANCED, GPU = "NodeResourcesFit", "NodeResourcesBalancedAllocation", "example.com/gpu"


def test_a_node_gets_every_shortage_and_is_unresolvable_if_it_is_too_small_even_when_empty():
    nodes = [node("busy", cpu=2, pods=1), node("small", cpu=2, memory="1Gi"), node("roomy")]
    placed = [pod(f"on-{name}", node=name, cpu=1) for name in ("busy", "small")]
    assert evaluate(FIT, pod(cpu=2, memory="2Gi"), nodes, placed).statuses == {
        "busy": Status.unschedulable("Too many pods", "Insufficient cpu"),
        "small": Status.unresolvable("Insufficient cpu", "Insufficient memory"),
    }


@pytest.mark.parametrize(("wanted", "fits"), [("1Gi", True), ("1073741824", True), ("1073741824001m", False)])
def test_a_request_fits_to_the_byte(wanted, fits):
    assert bool(evaluate(FIT, pod(memory=wanted), node("a", memory="1024Mi")).feasible) == fits


@pytest.mark.parametrize(
    "arguments", [{"ignored_resources": [GPU, "cpu", "hugepages-2Mi"]}, {"ignored_resource_groups": ["example.com"]}]
)
def test_only_extended_resources_can_be_ignored(arguments):
    new = pod(cpu=2, resources={GPU: 1, "hugepages-2Mi": "2Mi"})
    outcome = evaluate(NodeResourcesFit(**arguments), new, node("a", cpu=1))
    assert outcome.reasons == {"a": "Insufficient cpu, Insufficient hugepages-2Mi"}


def test_scheduling_fills_a_node_and_a_deletion_makes_room():
    sandbox = Sandbox(node("a", cpu=2), plugins=[FIT])
    assert [sandbox.schedule(pod(name, cpu=1)) for name in "pqr"] == ["a", "a", None]
    sandbox.remove(pod("p"))
    assert sandbox.schedule(pod("r", cpu=1)) == "a"


def test_absurd_amounts_neither_overflow_nor_stick():
    giants = [pod(f"giant-{number}", node="a", memory="7Ei") for number in range(3)]
    sandbox = Sandbox(node("a"), node("b", memory="7Ei"), giants, plugins=[FIT, BALANCED])
    assert sandbox.evaluate(pod(memory="1Gi")).reasons == {"a": "Insufficient memory"}
    assert sandbox.evaluate(pod(cpu=16)).scores == {FIT: {"a": 24, "b": 74}, BALANCED: {"a": 75, "b": 75}}
    sandbox.remove(*giants)
    assert sandbox.evaluate(pod(memory="128Gi")).feasible == ["a", "b"]


def test_an_invalid_quantity_fails_the_new_pod_and_leaves_a_placed_one_counted():
    sandbox = Sandbox(node("a", pods=1), node("b"), pod("odd", node="a", cpu="lots"), plugins=[FIT])
    with pytest.raises(AttemptError, match=r"containers\[0\].resources.requests.cpu: 'lots' is not a quantity"):
        sandbox.evaluate(pod(cpu="lots"))
    assert sandbox.evaluate(pod()).reasons == {"a": "Too many pods"}
