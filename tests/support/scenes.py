"""Full nodes of 4 CPUs and a pod that wants in, with the node and victims that kube-scheduler chooses."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from extender.testing import node, pod

URGENT = 100
HOST = "kubernetes.io/hostname"


def placed(name, priority, cpu, *, started=0, **labels):
    """A pod on the node that its first letter names, which started at that minute, or has not for None."""
    status = {} if started is None else {"startTime": f"2024-01-01T00:{started:02}:00Z"}
    return pod(name, labels, node=name[0], cpu=cpu, priority=priority) | {"status": status}


def budget(app, allowed, *, selector=None, disrupted=()):
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": app, "namespace": "default"},
        "spec": {
            "maxUnavailable": allowed,
            "selector": {"matchLabels": {"app": app}} if selector is None else selector,
        },
        "status": {"disruptionsAllowed": allowed, "disruptedPods": dict.fromkeys(disrupted, "2024-01-01T00:00:00Z")},
    }


def term(app):
    return {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": HOST, **selecting(app)}]}


def selecting(app):
    return {"labelSelector": {"matchLabels": {"app": app}}}


@dataclass
class Scene:
    pods: Sequence[dict]
    cpu: float
    """What the preemptor asks for."""
    node: str = ""
    victims: str = ""
    budgets: Sequence[dict] = ()
    fields: dict = field(default_factory=dict)
    """Further keywords for the preemptor."""

    def nodes(self, prefix="", labels=None):
        return [node(prefix + name, labels, cpu=4) for name in sorted({each["spec"]["nodeName"] for each in self.pods})]

    def preemptor(self, **fields):
        return pod("preemptor", cpu=self.cpu, priority=URGENT, **self.fields, **fields)


SOLVABLE = {
    "the lowest priority goes": Scene([placed("a1", 2, 4), placed("b1", 1, 4), placed("c1", 3, 4)], 4, "b", "b1"),
    "two low victims beat one higher": Scene(
        [placed("a1", 2, 4), placed("b1", 1, 2), placed("b2", 1, 2)], 4, "b", "b1 b2"
    ),
    "the lower sum of priorities wins": Scene(
        [placed("a1", 5, 2), placed("a2", 3, 2), placed("b1", 5, 2), placed("b2", 1, 2)], 4, "b", "b1 b2"
    ),
    "fewer victims win, even against negative priorities": Scene(
        [placed("a1", 1, 2), placed("a2", -5, 1), placed("a3", -5, 1), placed("b1", 1, 2), placed("b2", 1, 2)],
        *(4, "b", "b1 b2"),
    ),
    "the latest start goes": Scene(
        [placed("a1", 1, 4, started=1), placed("b1", 1, 4, started=3), placed("c1", 1, 4, started=2)], 4, "b", "b1"
    ),
    "a pod that has not started is the latest": Scene(
        [placed("a1", 1, 4, started=59), placed("b1", 1, 4, started=None)], 4, "b", "b1"
    ),
    "only the start of the highest victims counts": Scene(
        [
            *(placed("a1", 2, 2, started=10), placed("a2", 1, 2, started=50)),
            *(placed("b1", 2, 2, started=20), placed("b2", 1, 2, started=1)),
        ],
        *(4, "b", "b1 b2"),
    ),
    "on a node the higher and older pods are spared": Scene(
        [
            placed("a1", 1, 1, started=2),
            placed("a2", 2, 1, started=9),
            placed("a3", 1, 1, started=1),
            placed("a4", 0, 1),
        ],
        *(2, "a", "a1 a4"),
    ),
    "a low pod is spared if it still fits": Scene(
        [placed("a1", 3, 3), placed("a2", 2, 0.5), placed("a3", 1, 0.5)], 3.5, "a", "a1 a3"
    ),
    "a budget outweighs priority": Scene(
        [placed("a1", 1, 4, app="x"), placed("b1", 5, 4)], 4, "b", "b1", [budget("x", 0)]
    ),
    "a budget with room does not": Scene(
        [placed("a1", 5, 4), placed("b1", 1, 4, app="x")], 4, "b", "b1", [budget("x", 1)]
    ),
    "a budget is spent pod by pod": Scene(
        [placed("a1", 1, 2, app="x"), placed("a2", 1, 2, app="x"), placed("b1", 5, 4)], 4, "b", "b1", [budget("x", 1)]
    ),
    "on a node a protected pod is spared first": Scene(
        [placed("a1", 1, 2, app="x"), placed("a2", 5, 2)], 2, "a", "a2", [budget("x", 0)]
    ),
    "a budget is exceeded as little as can be": Scene(
        [placed("a1", 1, 2, app="x"), placed("a2", 1, 2, app="x"), placed("b1", 5, 4, app="x")],
        *(4, "b", "b1", [budget("x", 0)]),
    ),
    "a pod that is disrupted already is free": Scene(
        [placed("a1", 1, 4, app="x"), placed("b1", 2, 4, app="x")], 4, "b", "b1", [budget("x", 0, disrupted=["b1"])]
    ),
    "an empty selector protects nothing": Scene(
        [placed("a1", 1, 2, app="x"), placed("a2", 1, 2, app="x"), placed("b1", 5, 4, app="x")],
        *(4, "a", "a1 a2", [budget("x", 0, selector={})]),
    ),
    "a pod without labels is not protected": Scene(
        [placed("a1", 5, 4, app="x"), placed("b1", 1, 4)],
        *(4, "b", "b1", [budget("x", 0, selector={"matchExpressions": [{"key": "app", "operator": "DoesNotExist"}]})]),
    ),
    "anti-affinity picks the victim": Scene(
        [placed("a1", 3, 1, app="x"), placed("a2", 0, 1), placed("b1", 2, 1, app="x"), placed("b2", 1, 1)],
        *(1, "b", "b1"),
        fields={"affinity": {"podAntiAffinity": term("x")}},
    ),
    "spreading picks the victims": Scene(
        [placed("a1", 1, 1, app="x"), placed("a2", 2, 1, app="x"), placed("a3", 0, 2), placed("b1", 200, 4)],
        *(1, "a", "a1 a2"),
        fields={
            "labels": {"app": "x"},
            "topology_spread_constraints": [
                {"topologyKey": HOST, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", **selecting("x")}
            ],
        },
    ),
}

HOPELESS = {
    "equal and higher priorities": Scene([placed("a1", URGENT, 4), placed("b1", 200, 4)], 1),
    "too little to gain": Scene([placed("a1", 200, 3), placed("a2", 1, 1), placed("b1", 200, 4)], 2),
    "larger than any node": Scene([placed("a1", 1, 4)], 5),
    "affinity to a victim": Scene(
        [placed("a1", 1, 1, app="x"), placed("a2", 1, 3)], 1, fields={"affinity": {"podAffinity": term("x")}}
    ),
    "policy": Scene([placed("a1", 1, 4)], 1, fields={"preemption_policy": "Never"}),
}
