import pytest

from extender import Status
from extender.testing import AttemptError, Sandbox, evaluate, node, pod
from tests.support.plugins import crash, plugin

NODES = [node(name) for name in "abc"]


def test_fractions_are_rounded_half_up_after_normalizing():
    mine = plugin(score_nodes=[5, 25, 1004], normalize_score=lambda self, cycle, nodes, scores: scores / 10)
    assert evaluate(mine, pod(), NODES).scores == {"Mine": {"a": 1, "b": 3, "c": 100}}


def test_totals_are_weighted_and_leave_out_a_plugin_that_skips():
    plugins = [plugin("A", score=100), plugin("B", score=1), plugin("C", pre_score=Status.skip(), score=crash)]
    profile = {"plugins": {"score": {"enabled": [{"name": "A", "weight": 1000}]}}}
    outcome = Sandbox(NODES, plugins=plugins, profile=profile).evaluate(pod())
    assert (outcome.totals["a"], list(outcome.scores)) == (100_001, ["A", "B"])


@pytest.mark.parametrize(
    ("hooks", "message"),
    [
        ({"score": 101}, "node a scored 101.*add a normalize_score"),
        ({"score_nodes": [0, -1, 0]}, "node b scored -1"),
        ({"score": float("nan")}, "scored nan"),
        ({"score": None}, "return a number"),
        ({"score": True}, "return a number"),
        ({"score": Status.unschedulable("no")}, "only filter can reject"),
        ({"score": Status.error("broke")}, "score: broke"),
        ({"score_nodes": [1]}, "each of the 3 nodes"),
        ({"score": 1, "normalize_score": None}, "normalize_score: .*not None"),
        ({"pre_score": Status.unschedulable("no")}, "pre_score: no"),
    ],
)
def test_a_wrong_score_is_an_error_that_names_the_plugin(hooks, message):
    with pytest.raises(AttemptError, match=f"^plugin Mine failed in .*{message}"):
        evaluate(plugin(**hooks), pod(), NODES)
