import pytest

from extender import Code, Plugin, Status, column
from extender.testing import evaluate, node, pod

HOT, LAST = Status.unschedulable("hot"), Status.unresolvable("last")
NODES = [node(name, {"heat": heat}) for name, heat in zip("abcd", ["10", "90", "30.5", "20"], strict=True)]


@column
def heat(node) -> float:
    return float(node.labels["heat"])


class PerNode(Plugin):
    def filter(self, cycle, node):
        return HOT if heat(node) > 80 else None

    def score(self, cycle, node):
        return 100 - heat(node)


class Batch(Plugin):
    def filter_nodes(self, cycle, nodes):
        yield Status.success().where(heat(nodes) > 0)
        yield HOT.where(heat(nodes) > 80)

    def score_nodes(self, cycle, nodes):
        return 100 - heat(nodes)


class Returning(Batch):
    def filter_nodes(self, cycle, nodes):
        return HOT.where(heat(nodes) > 80)


class ExtendsPerNode:
    def filter(self, cycle, node):
        return super().filter(cycle, node) or (LAST if node.name in "bd" else None)

    def score(self, cycle, node):
        return super().score(cycle, node) - 10


class ExtendsBatch:
    def filter_nodes(self, cycle, nodes):
        yield from super().filter_nodes(cycle, nodes)
        yield LAST.where(nodes.named(["b", "d"]))

    def score_nodes(self, cycle, nodes):
        return [score - 10 for score in super().score_nodes(cycle, nodes)]


@pytest.mark.parametrize("plugin", [PerNode, Batch, Returning])
def test_every_form_gives_the_same_answer(plugin):
    outcome = evaluate(plugin, pod(), NODES)
    assert (outcome.statuses, outcome.totals) == ({"b": HOT}, {"a": 90, "c": 70, "d": 80})


@pytest.mark.parametrize(
    ("extension", "parent"),
    [
        *[(ExtendsPerNode, parent) for parent in (PerNode, Batch, Returning)],
        *[(ExtendsBatch, parent) for parent in (PerNode, Batch)],
    ],
)
@pytest.mark.parametrize("inherited", [False, True])
def test_either_form_extends_either_form_through_super(extension, parent, inherited):
    child = type("Child", (extension, parent), {})
    outcome = evaluate(type("Grandchild", (child,), {}) if inherited else child, pod(), NODES)
    assert (outcome.statuses, outcome.totals) == ({"b": HOT, "d": LAST}, {"a": 80, "c": 60})


def test_overriding_one_form_replaces_the_other():
    class Lenient(Batch):
        def filter(self, cycle, node):
            return None

    assert evaluate(Lenient, pod(), NODES).feasible == list("abcd")


@pytest.mark.parametrize("plugin", [PerNode, Batch])
def test_a_column_that_fails_on_one_node_rejects_that_node_alone(plugin):
    outcome = evaluate(plugin, pod(), NODES[0], node("odd", {"heat": "warm"}))
    assert outcome.feasible == ["a"]
    assert outcome.statuses["odd"].code == Code.UNSCHEDULABLE_AND_UNRESOLVABLE
    assert "had no valid heat (ValueError" in outcome.reasons["odd"]


@pytest.mark.parametrize("hook", [{"score": PerNode.score}, {"score_nodes": Batch.score_nodes}])
def test_a_column_that_fails_on_one_node_scores_it_zero(hook):
    assert evaluate(type("Mine", (Plugin,), hook), pod(), NODES[0], node("odd")).totals == {"a": 90, "odd": 0}
