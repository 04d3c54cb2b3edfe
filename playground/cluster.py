"""The playground's nodes, and as much of a kubelet as makes kubectl behave as usual."""

from contextlib import suppress

from extender.testing import node
from tests.support.controlplane import ApiError

CONTROLLERS = ("deployment", "replicaset", "statefulset", "job", "disruption", "namespace", "garbagecollector")
_READY = {"conditions": [{"type": "Ready", "status": "True"}]}


def _node(name, zone, price, capacity):
    labels = {"topology.kubernetes.io/zone": zone, "example.com/price": price, "example.com/capacity": capacity}
    manifest = node(name, labels, cpu=8, memory="32Gi")
    manifest["status"] |= _READY
    return manifest


NODES = [
    _node("node-a", "east", "10", "spot"),
    _node("node-b", "west", "25", "spot"),
    _node("node-c", "east", "40", "on-demand"),
    _node("node-d", "west", "70", "on-demand"),
]


def play_kubelets(plane):
    """Report each placed pod as running, and let each deleted one go. No container runs."""
    for pod in plane.api("GET", "/api/v1/pods?fieldSelector=spec.nodeName!=")["items"]:
        metadata = pod["metadata"]
        path = "/api/v1/namespaces/{namespace}/pods/{name}".format(**metadata)
        with suppress(ApiError):  # The pod has changed meanwhile, and the next round will see it.
            if "deletionTimestamp" in metadata:
                plane.api("DELETE", path, {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}})
            elif pod["status"]["phase"] == "Pending":
                plane.api("PUT", f"{path}/status", pod | {"status": _running(pod)})


def _running(pod):
    containers = [
        {"name": each["name"], "image": each["image"], "ready": True, "state": {"running": {}}}
        for each in pod["spec"]["containers"]
    ]
    conditions = pod["status"].get("conditions", []) + _READY["conditions"]
    return pod["status"] | {"phase": "Running", "conditions": conditions, "containerStatuses": containers}
