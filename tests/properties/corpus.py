"""What the property tests start from: the shipped samples, and a pod and nodes that use every field which is read."""

import copy
import json
from pathlib import Path

from extender.assembly import STANDALONE
from extender.testing import node
from tests.support.service import ZONE, bind_args, sent_pod

ROOT = Path(__file__).parents[2]
DEMO = ROOT / "extender/service/demo.yaml"
DEFAULT_PLUGINS = [name for name in STANDALONE if name not in ("DefaultPreemption", "DefaultBinder")]
SAMPLES = {path.stem: json.loads(path.read_bytes()) for path in sorted(ROOT.glob("config/samples/*.json"))}

_REQUIRED, _PREFERRED = (f"{word}DuringSchedulingIgnoredDuringExecution" for word in ("required", "preferred"))
_SELECTOR = {"matchLabels": {"app": "web"}, "matchExpressions": [{"key": "tier", "operator": "NotIn", "values": ["x"]}]}
_POD_TERM = {"topologyKey": ZONE, "labelSelector": _SELECTOR, "namespaceSelector": {}, "matchLabelKeys": ["app"]}
_NODE_TERM = {
    "matchExpressions": [{"key": "example.com/heat", "operator": "Gt", "values": ["10"]}],
    "matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["node-c1"]}],
}
_SPREAD = {"topologyKey": ZONE, "maxSkew": 2, "labelSelector": _SELECTOR, "nodeTaintsPolicy": "Honor"}


def _full_pod():
    manifest = sent_pod(
        "full",
        {"app": "web"},
        cpu="250m",
        memory="1Gi",
        priority=5,
        overhead={"cpu": "10m"},
        init_containers=[{"name": "side", "restartPolicy": "Always", "resources": {"limits": {"memory": "1Mi"}}}],
        tolerations=[{"key": "spot", "operator": "Equal", "value": "yes", "effect": "NoSchedule"}],
        affinity={
            "nodeAffinity": {
                _REQUIRED: {"nodeSelectorTerms": [_NODE_TERM]},
                _PREFERRED: [{"weight": 3, "preference": _NODE_TERM}],
            },
            "podAffinity": {_PREFERRED: [{"weight": 7, "podAffinityTerm": _POD_TERM}]},
            "podAntiAffinity": {_REQUIRED: [_POD_TERM | {"topologyKey": "kubernetes.io/hostname"}]},
        },
        topology_spread_constraints=[
            _SPREAD | {"whenUnsatisfiable": "DoNotSchedule", "minDomains": 2},
            _SPREAD | {"whenUnsatisfiable": "ScheduleAnyway"},
        ],
    )
    manifest["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80, "protocol": "TCP"}]
    manifest["metadata"]["ownerReferences"] = [
        {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "1", "controller": True}
    ]
    return json.loads(json.dumps(manifest))  # So that no two places share one object.


def _full_node(name):
    taint = {"key": "spot", "value": "yes", "effect": "PreferNoSchedule"}
    manifest = node(name, {ZONE: name, "example.com/heat": "50"}, taints=[taint], unschedulable=False)
    manifest["status"]["images"] = [{"names": ["pause:latest"], "sizeBytes": 500_000_000}]
    return manifest


FULL_POD = _full_pod()
_NAMED = {"Pod": FULL_POD, "NodeNames": ["node-a1", "node-b1", "node-b2", "node-c1"]}
_WHOLE = {"Pod": sent_pod("plain", cpu=1), "Nodes": {"items": [_full_node("node-b1"), _full_node("other")]}}
_VICTIM = copy.deepcopy(FULL_POD) | {"metadata": {"name": "victim"}}

REQUESTS = {
    "filter": [SAMPLES["filter"], SAMPLES["filter-whole-nodes"], _NAMED, _WHOLE],
    "prioritize": [SAMPLES["prioritize"], _NAMED, _WHOLE],
    "preempt": [
        SAMPLES["preempt"],
        SAMPLES["preempt-whole-pods"],
        {"Pod": FULL_POD, "NodeNameToVictims": {"node-a1": {"Pods": [_VICTIM], "NumPDBViolations": 1}}},
    ],
    "bind": [SAMPLES["bind"], bind_args(FULL_POD, "node-b1")],
}
_FAILED = {"FailedNodes": {"node-c1": "full"}, "FailedAndUnresolvableNodes": {"node-edge": "no zone"}, "Error": ""}
REPLIES = {
    "filter": [
        {"Nodes": None, "NodeNames": ["node-a1", "node-b1"], **_FAILED},
        {"Nodes": {"items": [{"metadata": {"name": "node-a1"}}]}, "NodeNames": None, **_FAILED},
    ],
    "prioritize": [[{"Host": "node-a1", "Score": 10}, {"Host": "node-b1", "Score": 3}]],
    "preempt": [{"NodeNameToMetaVictims": SAMPLES["preempt"]["NodeNameToMetaVictims"]}],
    "bind": [{"Error": ""}, {"Error": "no room"}],
}


def files(*patterns):
    found = [path.read_bytes() for pattern in patterns for path in sorted(ROOT.glob(pattern))]
    assert len(found) >= len(patterns)
    return found
