"""The plugins that need a few lines each. Their scores are held to kube-scheduler's in test_conformance.py."""

import pytest

from extender import InputError, Pod, Status
from extender.plugins import SchedulingGates
from extender.testing import AttemptError, Sandbox, evaluate, node, pod

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
NODES = [node("a", {"disk": "ssd"}), node("b")]


def requiring(*terms):
    return pod(affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": list(terms)}}})


def pinned(*names):
    return {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]} for name in names]}


def listening(node_name=None, **port):
    manifest = pod("placed" if node_name else "new", node=node_name)
    manifest["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80, **port}]
    return manifest


@pytest.mark.parametrize(
    ("plugin", "new", "b", "reason"),
    [
        ("NodeName", pod(node="a"), node("b"), "node(s) didn't match the requested node name"),
        ("NodeUnschedulable", pod(), node("b", unschedulable=True), "node(s) were unschedulable"),
        (
            "TaintToleration",
            pod(),
            node("b", taints=[{"key": "k", "effect": "NoExecute"}]),
            "node(s) had untolerated taint(s)",
        ),
        (
            "NodeAffinity",
            pod(node_selector={"disk": "ssd"}),
            node("b"),
            "node(s) didn't match Pod's node affinity/selector",
        ),
        ("NodeAffinity", requiring(pinned("a")), node("b"), "node(s) didn't satisfy plugin(s) [NodeAffinity]"),
    ],
)
def test_what_no_eviction_can_change_is_unresolvable(plugin, new, b, reason):
    assert evaluate(plugin, new, NODES[0], b).statuses == {"b": Status.unresolvable(reason)}


def test_a_term_that_pins_a_pod_to_two_nodes_is_a_conflict():
    outcome = evaluate("NodeAffinity", requiring(pinned("a", "b")), NODES)
    assert outcome.reasons == dict.fromkeys("ab", "pod affinity terms conflict")


def test_an_invalid_selector_fails_that_pod_alone():
    sandbox = Sandbox(NODES, plugins=["NodeAffinity"])
    with pytest.raises(AttemptError, match=r"nodeSelectorTerms\[0\].matchExpressions: .*did you mean Exists"):
        sandbox.evaluate(requiring({"matchExpressions": [{"key": "disk", "operator": "Exist"}]}))
    assert sandbox.evaluate(pod()).feasible == ["a", "b"]


@pytest.mark.parametrize(
    ("held", "wanted", "clash"),
    [
        ({}, {}, True),
        ({}, {"hostIP": "192.0.2.1"}, True),
        ({"hostIP": "192.0.2.1"}, {}, True),
        ({"hostIP": "192.0.2.1"}, {"hostIP": "192.0.2.1"}, True),
        ({"hostIP": "192.0.2.1"}, {"hostIP": "192.0.2.2"}, False),
        ({"protocol": "UDP"}, {}, False),
        ({"hostPort": 81}, {}, False),
    ],
)
def test_host_ports_clash_on_the_same_protocol_and_an_overlapping_address(held, wanted, clash):
    taken = Status.unschedulable("node(s) didn't have free ports for the requested pod ports")
    outcome = evaluate("NodePorts", listening(**wanted), NODES, listening("a", **held))
    assert outcome.statuses == ({"a": taken} if clash else {})


def test_a_node_with_unreadable_images_scores_0_and_the_others_count():
    odd, rich = node("odd"), node("rich")
    odd["status"]["images"] = [{"names": "pause:latest"}]
    rich["status"]["images"] = [{"names": ["pause:latest"], "sizeBytes": 2**63 - 1}]
    assert evaluate("ImageLocality", pod(), odd, rich).scores == {"ImageLocality": {"odd": 0, "rich": 100}}


def test_gates_keep_a_pod_out_of_the_queue():
    gated = Pod.parse(pod(scheduling_gates=[{"name": "quota"}, {"name": "example.com/review"}]))
    assert SchedulingGates().pre_enqueue(gated) == Status.unresolvable(
        "waiting for scheduling gates: [quota example.com/review]"
    )
    assert SchedulingGates().pre_enqueue(Pod.parse(pod())) is None


def ratio(*points):
    shape = [{"utilization": x, "score": y} for x, y in points]
    return {"scoringStrategy": {"type": "RequestedToCapacityRatio", "requestedToCapacityRatio": {"shape": shape}}}


@pytest.mark.parametrize(
    ("plugin", "args", "message"),
    [
        ("NodeResourcesFit", {"scoringStrategy": {"type": "Least"}}, "scoringStrategy.type: Must be one of"),
        ("NodeResourcesFit", {"scoringStrategy": {"type": "RequestedToCapacityRatio"}}, "scoringStrategy: the type"),
        ("NodeResourcesFit", ratio(), "scoringStrategy.requestedToCapacityRatio: shape needs"),
        ("NodeResourcesFit", ratio((5, 1), (5, 2)), "scoringStrategy.requestedToCapacityRatio: the utilization"),
        ("NodeResourcesFit", ratio((5, 11)), "scoringStrategy.requestedToCapacityRatio.shape[0].score: "),
        (
            "NodeResourcesFit",
            {"scoringStrategy": {"type": "MostAllocated", "resources": [{"name": "cpu", "weight": 101}]}},
            "scoringStrategy.resources[0].weight: ",
        ),
        ("NodeResourcesFit", {"ignoredResources": ["a b"]}, "ignoredResources[0]: must be a name"),
        ("NodeResourcesFit", {"ignoredResourceGroups": ["example.com/gpu"]}, "ignoredResourceGroups[0]: must be"),
        ("NodeResourcesBalancedAllocation", {"resources": [{"name": "cpu", "weight": 2}]}, "resources[0].weight: "),
        ("NodeResourcesBalancedAllocation", {"resources": [{"name": "cpu"}] * 2}, "resources[1].name: cpu is listed"),
        ("InterPodAffinity", {"hardPodAffinityWeight": -1}, "hardPodAffinityWeight: "),
        ("NodeAffinity", {"addedAffinity": {"required": {}}}, "addedAffinity.required: unknown"),
        (
            "NodeAffinity",
            {
                "addedAffinity": {
                    REQUIRED: {
                        "nodeSelectorTerms": [pinned("a"), {"matchExpressions": [{"key": "k", "operator": "In"}]}]
                    }
                }
            },
            f"addedAffinity.{REQUIRED}.nodeSelectorTerms[1].matchExpressions: k In needs",
        ),
        (
            "NodeAffinity",
            {"addedAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpression": []}]}}},
            f"addedAffinity.{REQUIRED}.nodeSelectorTerms[0].matchExpression: unknown field; did you mean",
        ),
    ],
)
def test_a_wrong_argument_is_refused_with_its_path(plugin, args, message):
    with pytest.raises(InputError) as refusal:
        Sandbox(plugins=[plugin], profile={"pluginConfig": [{"name": plugin, "args": args}]})
    assert f"pluginConfig[0].args.{message}" in str(refusal.value)
