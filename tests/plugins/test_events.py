"""A rejected pod must be woken by every change that lets it in, and should sleep through those that cannot."""

import pytest

from extender import Action, Node, Pod
from extender.plugins.registry import BUILT_IN
from extender.testing import node, pod

TAINTED = node("a", taints=[{"key": "k", "effect": "NoSchedule"}])
CORDONED = node("a", unschedulable=True)
TOLERANT = pod(tolerations=[{"operator": "Exists"}])
GATED = pod(scheduling_gates=[{"name": "g"}])
PICKY = pod(node_selector={"disk": "ssd"})
WEB = {"app": "web"}
TERM = {
    "requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "zone", "labelSelector": {"matchLabels": WEB}}]
}
NEAR, APART = pod(affinity={"podAffinity": TERM}), pod(affinity={"podAntiAffinity": TERM})


def placed(labels=None, **more):
    return pod("other", labels, node="a", **more)


def port(number):
    return {"containers": [{"name": "main", "ports": [{"hostPort": number}]}]}


@pytest.mark.parametrize(
    ("name", "waiting", "old", "new", "wakes"),
    [
        ("SchedulingGates", GATED, GATED, pod(), True),
        ("SchedulingGates", GATED, GATED | {"metadata": {"name": "other"}}, pod("other"), False),
        ("NodeUnschedulable", pod(), CORDONED, node("a"), True),
        ("NodeUnschedulable", pod(), None, CORDONED, False),
        ("NodeUnschedulable", pod(), pod(), TOLERANT, True),
        ("NodeName", pod(node="a"), None, node("a"), True),
        ("NodeName", pod(node="a"), None, node("b"), False),
        ("TaintToleration", pod(), TAINTED, node("a"), True),
        ("TaintToleration", pod(), node("a"), node("a", WEB), False),
        ("TaintToleration", pod(), pod(), TOLERANT, True),
        ("NodeAffinity", PICKY, node("a"), node("a", {"disk": "ssd"}), True),
        ("NodeAffinity", PICKY, None, node("a"), False),
        ("NodePorts", pod(**port(80)), placed(**port(80)), None, True),
        ("NodePorts", pod(**port(80)), placed(**port(81)), None, False),
        ("NodeResourcesFit", pod(cpu=2), placed(), None, True),
        ("NodeResourcesFit", pod(cpu=2), pod("other", cpu=2), None, False),
        ("NodeResourcesFit", pod(cpu=2), placed(cpu=2), placed(cpu=1), True),
        ("NodeResourcesFit", pod(cpu=2), placed(cpu=1), placed(cpu=2), False),
        ("NodeResourcesFit", pod(cpu=2), pod(cpu=2), pod(cpu=1), True),
        ("NodeResourcesFit", pod(cpu=2), node("a", cpu=2), node("a", cpu=3), True),
        ("NodeResourcesFit", pod(cpu=2), None, node("a", cpu=1), False),
        ("InterPodAffinity", NEAR, pod("other", WEB), placed(WEB), True),
        ("InterPodAffinity", NEAR, None, pod("other", WEB), False),
        ("InterPodAffinity", NEAR, None, placed(), False),
        ("InterPodAffinity", APART, placed(WEB), placed(), True),
        ("InterPodAffinity", APART, None, placed(WEB), False),
        ("InterPodAffinity", pod(labels=WEB), placed(affinity={"podAntiAffinity": TERM}), None, True),
        ("InterPodAffinity", pod(labels=WEB), pod(labels=WEB), pod(), True),
        ("InterPodAffinity", NEAR, node("a"), node("a", {"zone": "z"}), True),
        ("InterPodAffinity", NEAR, node("a"), CORDONED, False),
    ],
)
def test_a_change_wakes_a_pod_only_if_it_could_help(name, waiting, old, new, wakes):
    kind = (old or new)["kind"]
    action = Action.UPDATE if old and new else Action.DELETE if old else Action.ADD
    change = [each and {"Pod": Pod, "Node": Node}[kind].parse(each) for each in (old, new)]
    events = [each for each in BUILT_IN[name]().events_to_register() if each.kind == kind and action in each.actions]
    assert any(each.hint is None or each.hint(Pod.parse(waiting), *change) for each in events) == wakes
