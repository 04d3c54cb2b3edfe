import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from extender import Pod, Status
from extender.plugins.interpodaffinity import (
    ERR_REASON_AFFINITY_RULES_NOT_MATCH,
    ERR_REASON_ANTI_AFFINITY_RULES_NOT_MATCH,
    ERR_REASON_EXISTING_ANTI_AFFINITY_RULES_NOT_MATCH,
)
from extender.testing import Sandbox, evaluate, node, pod
from tests.support.plugins import plugin

NAME, HOST, ZONE = "InterPodAffinity", "kubernetes.io/hostname", "zone"
NODES = [node("a1", {ZONE: "a"}, cpu=3), node("a2", {ZONE: "a"}, cpu=3), node("b", {ZONE: "b"}), node("none")]
NAMES = [each["metadata"]["name"] for each in NODES]
NAMESPACES = [
    {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}
    for name, labels in (("default", {}), ("shop", {"env": "prod"}))
]
WEB = {"app": "web"}


def term(key=ZONE, app="web", **more):
    return {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}, **more}


def rules(near=(), apart=()):
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    return {"podAffinity": {required: list(near)}, "podAntiAffinity": {required: list(apart)}}


@pytest.mark.parametrize(
    ("own", "theirs", "rejected", "status"),
    [
        (rules(near=[term()]), None, ["b", "none"], Status.unresolvable(ERR_REASON_AFFINITY_RULES_NOT_MATCH)),
        (rules(apart=[term()]), None, ["a1", "a2"], Status.unschedulable(ERR_REASON_ANTI_AFFINITY_RULES_NOT_MATCH)),
        (
            None,
            rules(apart=[term(HOST)]),
            ["a1"],
            Status.unschedulable(ERR_REASON_EXISTING_ANTI_AFFINITY_RULES_NOT_MATCH),
        ),
    ],
)
def test_each_kind_of_required_term_has_its_status(own, theirs, rejected, status):
    outcome = evaluate(NAME, pod("new", WEB, affinity=own), NODES, pod("old", WEB, node="a1", affinity=theirs))
    assert outcome.statuses == dict.fromkeys(rejected, status)


@pytest.mark.parametrize(("labels", "feasible"), [(WEB, ["a1", "a2", "b"]), ({}, [])])
def test_the_first_pod_of_a_group_may_go_to_any_node_with_the_key(labels, feasible):
    assert evaluate(NAME, pod("new", labels, affinity=rules(near=[term()])), NODES).feasible == feasible


def test_a_negative_namespace_selector_excludes_nothing_on_the_new_pod_but_does_on_a_placed_one():
    outside_prod = {"matchExpressions": [{"key": "env", "operator": "DoesNotExist"}]}
    shy = {"affinity": rules(apart=[term(HOST, namespaceSelector=outside_prod)])}
    new, old = {"name": "new", "labels": WEB}, {"name": "old", "labels": WEB, "node": "b"}
    assert list(evaluate(NAME, pod(**new, **shy), NODES, NAMESPACES, pod(**old, namespace="shop")).statuses) == ["b"]
    assert not evaluate(NAME, pod(**new, namespace="shop"), NODES, NAMESPACES, pod(**old, **shy)).statuses


def test_a_placed_pods_term_follows_a_namespaces_labels():
    shy = rules(apart=[term(HOST, namespaceSelector={"matchLabels": {"env": "prod"}})])
    sandbox = Sandbox(NODES, NAMESPACES, pod("old", node="b", affinity=shy), plugins=[NAME])
    new = pod("new", WEB, namespace="shop")
    assert list(sandbox.evaluate(new).statuses) == ["b"]
    sandbox.add(NAMESPACES[1] | {"metadata": {"name": "shop"}})
    assert not sandbox.evaluate(new).statuses


APPS = st.sampled_from(["web", "db"])
SCOPES = st.sampled_from([{}, {"namespaceSelector": {}}, {"namespaceSelector": {"matchLabels": {"env": "prod"}}}])
TERMS = st.lists(st.builds(lambda k, a, s: term(k, a, **s), st.sampled_from([HOST, ZONE]), APPS, SCOPES), max_size=2)
PODS = st.fixed_dictionaries(
    {
        "labels": st.fixed_dictionaries({"app": APPS}),
        "namespace": st.sampled_from(["default", "default", "shop"]),
        "affinity": st.builds(rules, st.just(()) | TERMS, TERMS),
        "cpu": st.sampled_from([None, 1]),
    }
)


@settings(max_examples=150)
@given(
    PODS,
    st.lists(st.tuples(PODS, st.sampled_from(NAMES), st.booleans()), min_size=1, max_size=5),
    st.lists(PODS, max_size=2),
    st.sampled_from(NAMES),
)
def test_a_dry_run_agrees_with_really_moving_the_pods(new, placed, arriving, target):
    residents = [
        (pod(f"old-{number}", node=target if leaves else home, **each), leaves)
        for number, (each, home, leaves) in enumerate(placed)
    ]
    victims, others = ([each for each, leaves in residents if leaves == wanted] for wanted in (True, False))
    guests = [pod(f"guest-{number}", node=target, **each) for number, each in enumerate(arriving)]
    verdicts = []

    def trying(self, cycle):
        changes = {"without": map(Pod.parse, victims), "adding": map(Pod.parse, guests)}
        verdicts.append(self.handle.dry_run(cycle, cycle.cluster.node(target), **changes))

    sandbox = Sandbox(
        NODES, NAMESPACES, victims + others, plugins=["NodeResourcesFit", NAME, plugin(pre_filter=trying)]
    )
    sandbox.evaluate(pod(**new))
    sandbox.remove(*victims)
    sandbox.add(guests)
    assert verdicts[0] == sandbox.evaluate(pod(**new)).statuses.get(target, Status.success())
