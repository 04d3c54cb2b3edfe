"""Explaining other people's extenders, whose replies count as they do for kube-scheduler."""

import json
from contextlib import ExitStack

import pytest

from extender.explain.pods import PodHistory
from extender.testing import node
from tests.support.recordings import CoolNodes, heated, proxying
from tests.support.service import bind_args, sent_pod
from tests.support.upstream import Raw

WEB = sent_pod("web")
BY_NAME = {"Pod": WEB, "NodeNames": ["a", "b", "c"]}
WHOLE = {"Pod": WEB, "Nodes": {"items": [node(name) for name in "abc"]}}


@pytest.fixture
def proxy(tmp_path):
    with ExitStack() as stack:
        yield lambda *extenders, **settings: stack.enter_context(proxying(tmp_path, *extenders, **settings))


def reply(value, status=200):
    return Raw.reply(value if isinstance(value, bytes) else json.dumps(value).encode(), status)


def explain(service, *calls, node=""):
    for path, request in calls:
        service.post(f"/api/v1/extender/{path}", request)
    return PodHistory(service.service.calls, "default", "web").explain(node=node)


@pytest.mark.parametrize(
    ("sent", "answer", "outcome", "feasible", "words"),
    [
        (BY_NAME, reply({"nodenames": ["a"], "failednodes": {"b": "no GPU"}}), "passed", 1, "1 of 3 nodes fit (a)"),
        (BY_NAME, reply(None), "unschedulable", 0, "rejected 3 (node(s) did not pass, and no reason was given)"),
        (BY_NAME, reply({"FailedNodes": {"a": "x", "b": "x"}}), "unschedulable", 0, "rejected 2 (x)"),
        (BY_NAME, reply({"NodeNames": ["a", "b"], "FailedNodes": {"a": "x"}}), "passed", 2, "2 of 3"),
        (BY_NAME, reply({"NodeNames": ["a", "z"]}), "failed", None, "passes z, which the request did not offer"),
        (BY_NAME, reply({"NodeNames": ["a"], "Error": "no licence"}), "failed", None, "in filter: no licence."),
        (BY_NAME, reply(b"out of cheese", 500), "failed", None, "status 500: out of cheese"),
        (BY_NAME, reply(b""), "failed", None, "the reply has no body"),
        (BY_NAME, Raw(lambda handler: handler.connection.shutdown(2)), "failed", None, "failed in filter"),
        (WHOLE, reply({"NodeNames": ["a"]}), "unschedulable", 0, "0 of 3"),
        (WHOLE, reply({"Nodes": {"items": None}}), "unschedulable", 0, "0 of 3"),
        (WHOLE, reply({"Nodes": {"items": [node("b")]}, "NodeNames": ["a", "c"]}), "passed", 1, "fit (b)"),
    ],
)
def test_a_filter_reply_counts_as_it_does_for_kube_scheduler(proxy, sent, answer, outcome, feasible, words):
    found = explain(proxy({"filter": answer}), ("filter/0", sent))
    assert (found.attempt.verdict.outcome, found.offered, found.feasible) == (outcome, 3, feasible)
    assert words in found.sentence


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (Raw(lambda handler: handler.connection.shutdown(2)), "may have been bound to a"),
        (Raw(lambda handler: handler.rfile.read(1)), "may have been bound to a"),
        (reply(b"gateway timeout", 504), "may have been bound to a"),
        (reply({"Error": "the card is taken"}), "was not bound to a"),
    ],
)
def test_a_bind_with_no_reply_of_the_extenders_own_may_have_bound(proxy, answer, words):
    assert words in explain(proxy({"bind": answer, "httpTimeout": "1s"}), ("bind/0", bind_args(WEB, "a"))).sentence


def test_a_reply_in_the_wrong_form_is_pointed_out(proxy):
    found = explain(proxy({"filter": reply({"NodeNames": ["a"]})}), ("filter/0", WHOLE))
    assert "only NodeNames came back" in found.warnings[0]


def test_an_ignorable_extenders_refusal_to_bind_is_said_not_to_hold(proxy):
    service = proxy({"bind": reply({"Error": "the card is taken"}), "ignorable": True})
    found = explain(service, ("bind/0", bind_args(WEB, "a")))
    assert found.warnings == [
        f"{service.names[0]} is ignorable, so kube-scheduler 1.30 or later then bound the pod itself."
    ]


def test_an_ignorable_failure_is_passed_over_and_an_unrecorded_filter_is_noticed(proxy):
    service = proxy({"filter": reply(b"", 503), "ignorable": True}, {"filter": reply({"NodeNames": ["a"]})})
    found = explain(service, ("filter/0", BY_NAME), ("filter/1", {"Pod": WEB, "NodeNames": ["a", "b"]}))
    first, second = service.names
    assert [(each.name, each.passed) for each in found.stages] == [(first, 3), ("something unrecorded", 2), (second, 1)]
    assert found.attempt.verdict.outcome == "passed"
    assert found.warnings == [f"{first} is ignorable, and was skipped because its filter call failed: status 503"]


def test_scores_count_times_the_weight_times_ten_unless_one_is_fractional(proxy):
    service = proxy(
        {"prioritize": reply([{"host": "a", "score": -2}, {"Host": "b", "Score": 150}]), "weight": 3},
        {"prioritize": reply([{"Host": "c", "Score": 1}, {"Host": "c", "Score": 2}, {"Host": "z", "Score": 9}])},
        {"prioritize": reply([{"Host": "a", "Score": 9.5}])},
    )
    found = explain(service, *((f"prioritize/{index}", BY_NAME) for index in range(3)))
    assert [(each.name, each.total) for each in found.nodes] == [("b", 4500), ("c", 30), ("a", -60)]
    assert [(score.raw, score.effective) for score in found.nodes[0].scores] == [(150, 4500), (0, 0)]
    assert found.warnings[0].startswith(f"The scores of {service.names[2]} did not count")


@pytest.mark.parametrize("own_weight", [None, 4])
def test_beside_an_extender_the_plugins_count_as_much_as_their_reply(proxy, own_weight):
    url = "http://127.0.0.1:8888"
    own = [{"urlPrefix": url, "prioritizeVerb": "prioritize", "weight": own_weight}] if own_weight else []
    theirs = {"prioritize": reply([{"Host": "b", "Score": 5}])}
    service = proxy(theirs, *own, cluster=heated(a=12, b=60, c=100), plugins=[CoolNodes], url=url)
    service.call("prioritize", **BY_NAME)
    found, weight = explain(service, ("prioritize/0", BY_NAME)), own_weight or 1
    assert {each.name: each.total for each in found.nodes} == {"a": 90 * weight, "b": 40 * weight + 50, "c": 0}
    assert any("taken as 1" in each for each in found.caveats) == (own_weight is None)


@pytest.mark.parametrize(
    ("answer", "outcome", "victims"),
    [
        (reply({"nodeNameToMetaVictims": {"b": {"pods": [{"uid": "1"}, {"uid": "2"}]}}}), "preempting", [["1", "2"]]),
        (reply({}), "unschedulable", []),
        (reply(b"no", 400), "failed", []),
    ],
)
def test_a_preempt_reply_may_drop_candidates_and_add_victims(proxy, answer, outcome, victims):
    request = {"Pod": WEB, "NodeNameToMetaVictims": {name: {"Pods": [{"UID": "1"}]} for name in "ab"}}
    found = explain(proxy({"preempt": answer}), ("preempt/0", request))
    assert (found.attempt.verdict.outcome, [each.victims for each in found.preemption if each.kept]) == (
        outcome,
        victims,
    )


@pytest.mark.parametrize(
    ("answer", "words"), [(reply(None), "was bound to b."), (reply({"error": "gone"}), "bind: gone.")]
)
def test_a_bind_can_be_the_only_call(proxy, answer, words):
    found = explain(proxy({"bind": answer}), ("bind/0", bind_args(WEB, "b")), node="a")
    assert found.sentence.endswith(words)
    assert (found.offered, "none of them lists the nodes" in found.node.answer) == (None, True)
