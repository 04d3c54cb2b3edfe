"""Large clusters and requests, with objects about as big as real ones."""

import random
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from extender import testing

Manifest = dict[str, Any]
ZONE, HOST = "topology.kubernetes.io/zone", "kubernetes.io/hostname"
PODS_PER_APP = 100
NAMESPACES = 20


def node_name(number: int) -> str:
    return f"node-{number:05}"


def node(number: int) -> Manifest:
    labels = {ZONE: f"zone-{number % 3}", "kubernetes.io/os": "linux", "example.com/pool": f"pool-{number % 7}"}
    taints = [{"key": "example.com/spot", "effect": "PreferNoSchedule"}] * (number % 10 == 0)
    manifest = testing.node(node_name(number), labels, taints=taints)
    manifest["status"]["images"] = [
        {"names": [f"registry.example.com/app-{app}@sha256:{app:064x}", _image(app)], "sizeBytes": (50 + app) << 20}
        for app in range(number % 10, number % 10 + 50)
    ]
    return manifest


def pod(name: str, app: int, node: str | None = None, **spec: Any) -> Manifest:
    """A pod of a Deployment."""
    labels = {"app": f"app-{app}", "pod-template-hash": f"{app:010x}", "tier": ("front", "back")[app % 2]}
    manifest = testing.pod(
        name,
        labels,
        namespace=f"team-{app % NAMESPACES}",
        node=node,
        cpu="250m",
        memory="512Mi",
        image=_image(app),
        **spec,
    )
    owner = {
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "name": f"app-{app}",
        "uid": uid_of(str(app)),
        "controller": True,
    }
    manifest["metadata"] |= {"uid": uid_of(name), "ownerReferences": [owner]}
    manifest["spec"]["containers"][0]["env"] = [{"name": f"SETTING_{n}", "value": f"value-{n}"} for n in range(5)]
    return manifest


def spread(app: int) -> list[Manifest]:
    """A hard constraint over zones that every zone meets, and a soft one over hosts."""
    selector = {"matchLabels": {"app": f"app-{app}"}}
    return [
        {"topologyKey": ZONE, "maxSkew": PODS_PER_APP, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector},
        {"topologyKey": HOST, "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": selector},
    ]


def resident_pods(nodes: int, pods: int) -> Iterator[Manifest]:
    dice = random.Random(1)
    for number in range(pods):
        yield pod(f"resident-{number}", number // PODS_PER_APP, node_name(dice.randrange(nodes)))


def write_list(path: Path, *groups: Iterable[Manifest]) -> Path:
    """One file, as `kubectl get -o json` writes it."""
    items = [msgspec.Raw(msgspec.json.encode(each)) for group in groups for each in group]
    path.write_bytes(msgspec.json.encode({"apiVersion": "v1", "kind": "List", "items": items}))
    return path


def names_request(pod: Manifest, names: list[str]) -> bytes:
    return msgspec.json.encode({"Pod": pod, "Nodes": None, "NodeNames": names})


def _image(app: int) -> str:
    return f"registry.example.com/app-{app % 60}:1.0"


def uid_of(name: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, name))
