"""That the sums equal a recount after any changes is in test_cache.py."""

import gc
import weakref

import pytest

from extender import Plugin, Selector, Status, tally
from extender.testing import AttemptError, Sandbox, evaluate, node, pod


@tally
def shares(pod):
    yield "pods", 1
    yield "shares", int(pod.labels["shares"])


class Shares(Plugin):
    reads_pods = True

    def filter_nodes(self, cycle, nodes):
        yield Status.unschedulable("full").where(shares(nodes, "shares", "pods") > 2)


def test_a_pod_that_a_tally_fails_on_costs_its_node_alone_and_only_while_it_is_there():
    sandbox = Sandbox(node("a"), node("b"), node("c"), pod("p", {"shares": "2"}, node="c"), plugins=[Shares])
    assert sandbox.evaluate(pod()).reasons == {"c": "full"}
    sandbox.add(odd := pod("odd", {"shares": "many"}, node="a"))
    outcome = sandbox.evaluate(pod())
    assert outcome.feasible == ["b"]
    assert "had a pod with no valid shares (ValueError" in outcome.reasons["a"]
    sandbox.remove(odd)
    assert shares(sandbox.cluster.nodes, "pods").tolist() == [0, 0, 1]
    assert sandbox.evaluate(pod()).feasible == ["a", "b"]


def test_a_plugin_that_reads_a_tally_must_declare_that_it_reads_pods():
    with pytest.raises(AttemptError, match="set `reads_pods = True`"):
        evaluate(type("Undeclared", (Shares,), {"reads_pods": False}), pod(), node("a"))


def test_a_key_is_released_with_its_last_pod():
    class Key:
        pass

    keys = {"p": Key()}
    held = tally(selector=lambda key: Selector.of({"k": "v"}))(lambda pod: [(keys[pod.name], 1)])
    sandbox = Sandbox(node("a"), placed := pod("p", node="a"), plugins=[Shares])
    assert held(sandbox.cluster.nodes, keys["p"]).tolist() == [1]
    sandbox.remove(placed)
    watched = weakref.ref(keys.pop("p"))
    gc.collect()
    assert watched() is None
