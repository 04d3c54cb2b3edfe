import sys

import pytest

from extender import Nomination, PreFilterResult, Status
from extender.testing import AttemptError, Sandbox, evaluate, node, pod
from tests.support.plugins import crash, plugin, tracing

NODES = [node(name) for name in "abc"]
NO = Status.unschedulable("no")


def outcome_of(*plugins):
    return Sandbox(NODES, plugins=plugins).evaluate(pod())


def test_a_node_that_one_plugin_rejects_is_not_offered_to_the_next():
    first = plugin("First", filter=lambda self, cycle, node: NO if node.name == "b" else None)
    second = plugin("Second", filter=lambda self, cycle, node: cycle.note(node.name, "seen"))
    outcome = outcome_of(first, second)
    assert (outcome.feasible, outcome.reasons, list(outcome.notes)) == (["a", "c"], {"b": "no"}, ["a", "c"])


def test_skip_leaves_out_the_filter_but_not_the_score():
    assert outcome_of(plugin(pre_filter=Status.skip(), filter=NO, score=7)).totals == dict.fromkeys("abc", 7)


@pytest.mark.parametrize(("status", "later"), [(NO, ["B.pre_filter"]), (Status.unresolvable("no"), [])])
def test_a_pre_filter_rejection_holds_for_every_node(status, later):
    calls = []
    outcome = outcome_of(plugin(pre_filter=status), tracing("B", calls, "pre_filter", "filter"))
    assert (outcome.statuses, calls) == (dict.fromkeys("abc", status), later)


@pytest.mark.parametrize(
    ("sets", "feasible", "reason"),
    [
        (["ab", "bz"], ["b"], "plugin(s) [P0 P1]"),
        (["a", "b"], [], "plugin(s) [P0 P1] simultaneously"),
        ([""], [], "plugin P0"),
    ],
)
def test_narrowing_keeps_the_nodes_that_every_plugin_names(sets, feasible, reason):
    outcome = outcome_of(*(plugin(f"P{i}", pre_filter=PreFilterResult(set(names))) for i, names in enumerate(sets)))
    assert outcome.feasible == feasible
    assert outcome.statuses["c"] == Status.unresolvable(f"node(s) didn't satisfy {reason}")


@pytest.mark.parametrize(
    ("status", "reason"),
    [(Status.unschedulable("x", "y"), "x, y"), (Status.unschedulable(), "node(s) didn't satisfy plugin Mine")],
)
def test_a_rejection_always_has_a_reason(status, reason):
    assert outcome_of(plugin(filter=status)).reasons["a"] == reason


@pytest.mark.parametrize(
    ("first", "nominated"),
    [(None, "b"), (NO, "b"), (Nomination("a"), "a"), (Status.success(), ""), (Status.unresolvable("no"), "")],
)
def test_post_filter_runs_until_a_plugin_decides(first, nominated):
    plugins = plugin("A", filter=NO, post_filter=first), plugin("B", post_filter=Nomination("b"))
    assert outcome_of(*plugins).nominated == nominated


def test_post_filter_does_not_run_when_a_node_fits():
    assert outcome_of(plugin(post_filter=crash)).feasible == list("abc")


@pytest.mark.parametrize(
    ("hooks", "message"),
    [
        ({"filter": True}, "returned bool True; return None to pass"),
        ({"filter": False}, "returned bool False"),
        ({"filter": crash}, r"filter on node a: RuntimeError: boom \(plugins.py, line \d+\)"),
        ({"filter": lambda *_: sys.exit(1)}, "SystemExit"),
        ({"filter": Status.error("broke")}, "filter: broke"),
        ({"filter": Status.skip()}, "cannot return Status.skip"),
        ({"filter_nodes": NO}, r"where\(mask\)"),
        ({"filter_nodes": True}, r"where\(mask\)"),
        ({"filter_nodes": NO.where([True])}, "1 values for 3 nodes"),
        ({"filter_nodes": lambda *_: NO.where([0, 1, 2])}, "one bool for each node"),
        ({"pre_filter": Status.wait(1)}, "cannot return Status.wait"),
        ({"pre_filter": PreFilterResult("a")}, "not one name"),
        ({"filter": lambda self, cycle, node: node.pods}, "reads_pods = True"),
        ({"pre_filter": lambda self, cycle: cycle.cluster.objects("Service")}, r"watches = \['Service'\]"),
    ],
)
def test_a_failure_names_the_plugin_and_says_what_to_do(hooks, message):
    with pytest.raises(AttemptError, match=f"^plugin Mine failed in .*{message}"):
        evaluate(plugin(**hooks), pod(), NODES)
