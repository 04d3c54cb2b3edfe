import pytest

from extender import InputError, Status
from extender.testing import Sandbox, node, nodes, pod, pods
from tests.support.plugins import plugin


def test_builders_deal_labels_and_nodes_in_turn():
    objects = nodes(3, {"zone": ["a", "b"], "os": "linux"}, cpu=2), pods(3, on=["node-0", "node-2"], cpu=1)
    cluster = Sandbox(*objects, plugins=[plugin(reads_pods=True, filter=None)]).cluster
    found = [(each.labels["zone"], each.labels["os"], each.requested["cpu"]) for each in cluster.nodes]
    assert found == [("a", "linux", 2000), ("b", "linux", 0), ("a", "linux", 1000)]


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda sandbox: sandbox.evaluate(pod(), nodes=["warn"]), "no node warn; did you mean warm"),
        (lambda sandbox: sandbox.evaluate(pod(), nodes="warm"), "a list of names"),
        (lambda sandbox: sandbox.evaluate(pod(), nodes=[node("warm")]), "a list of names"),
        (lambda sandbox: sandbox.dry_run(pod(), "cold"), "no node cold"),
        (lambda sandbox: sandbox.dry_run(pod(), "warm", without=[pod("pending")]), "not on a node"),
        (lambda sandbox: Sandbox(plugins="NodeName"), "plugins takes a list"),
    ],
)
def test_a_mistake_in_a_test_is_not_taken_for_a_verdict(ask, message):
    with pytest.raises(InputError, match=message):
        ask(Sandbox(node("warm"), pod("pending")))


def test_victims_are_shown_to_a_plugin_as_placed_pods():
    def spare(self, cycle, node, victims):
        return Status.unschedulable("dear") if any("dear" in each.annotations for each in victims) else None

    dear, cheap = pod("dear", node="a", annotations={"dear": ""}), pod("cheap", node="a")
    sandbox = Sandbox(node("a"), dear, cheap, plugins=[plugin(pod_annotations=["dear"], review_victims=spare)])
    assert [sandbox.review_victims(pod(), "a", [each]).message for each in (dear, cheap)] == ["dear", ""]
