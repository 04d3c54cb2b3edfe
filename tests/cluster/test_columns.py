import pytest

from extender import column
from extender.testing import Sandbox, node, pod
from tests.support.plugins import plugin


@pytest.mark.parametrize(("reads_pods", "after_a_pod"), [(True, ["b"]), (False, [])])
def test_a_column_is_computed_again_only_for_what_changed(reads_pods, after_a_pod):
    calls = []

    @column(reads_pods=reads_pods)
    def seen(node) -> int:
        calls.append(node.name)
        return 0

    def computed_after(*objects):
        calls.clear()
        sandbox.add(*objects)
        seen(sandbox.cluster.nodes)
        return calls

    sandbox = Sandbox(plugins=[plugin(reads_pods=True, filter=None)])
    assert computed_after(node("a"), node("b")) == ["a", "b"]
    assert computed_after(node("a")) == []
    assert computed_after(node("a", {"new": "label"})) == ["a"]
    assert computed_after(pod(node="b")) == after_a_pod


@column
def number(node, key) -> int:
    return int(node.labels[key])


def test_a_failure_touches_only_the_plugin_that_read_the_column_and_ends_when_the_node_is_mended():
    plugins = [
        plugin("A", score_nodes=lambda self, cycle, nodes: number(nodes, "x")),
        plugin("B", filter=None, score=5),
    ]
    sandbox = Sandbox(node("a", {"x": "?"}), plugins=plugins)
    assert sandbox.evaluate(pod()).scores == {"A": {"a": 0}, "B": {"a": 5}}
    sandbox.add(node("a", {"x": "3"}))
    assert sandbox.evaluate(pod()).scores == {"A": {"a": 3}, "B": {"a": 5}}


def test_each_argument_has_its_own_values_and_the_caller_may_change_them():
    nodes = Sandbox(node("a", {"x": "1", "y": "2"})).cluster.nodes
    number(nodes, "x")[0] = 9
    assert [number(nodes, key).tolist() for key in "xy"] == [[1], [2]]
