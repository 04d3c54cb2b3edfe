"""Hand-written pods and nodes, with the fields that an API server would have filled in and extenders rely on."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from extender.cluster.manifests import Manifest
from extender.errors import InputError
from extender.model import schema
from extender.model.node import Node, decode_node
from extender.model.pod import Pod, decode_pod


class Admitted(NamedTuple):
    pods: dict[str, Pod]
    """By `namespace/name`."""
    nodes: dict[str, Node]


class _PriorityClass(msgspec.Struct):
    metadata: schema.Metadata
    value: int = 0


def admit(manifests: Sequence[Manifest]) -> Admitted:
    """A later object replaces an earlier one of the same name."""
    admitted, priorities = Admitted({}, {}), {}
    for manifest in sorted(manifests, key=lambda each: each.kind != "PriorityClass"):
        try:
            if manifest.kind == "PriorityClass":
                priority = schema.decode(manifest.json, _PriorityClass)
                priorities[priority.metadata.name] = priority.value
            elif manifest.kind == "Pod":
                pod = _pod(bytes(manifest.json), priorities)
                admitted.pods[str(pod)] = pod
            elif manifest.kind == "Node":
                node = _node(bytes(manifest.json))
                admitted.nodes[node.name] = node
            elif manifest.kind.lower() in ("pod", "node"):
                raise InputError(f"the kind is spelt {manifest.kind.title()}")
        except InputError as error:
            raise InputError(f"{manifest.origin}: {error}") from None
    return admitted


def _pod(json: bytes, priorities: Mapping[str, int]) -> Pod:
    written = decode_pod(json)
    values = _values(written)
    values["metadata"] |= {"namespace": written.namespace, "uid": written.uid}
    spec = _part(values, "spec")
    spec["schedulerName"] = written.scheduler_name
    spec["priority"] = written.priority or priorities.get(str(spec.get("priorityClassName")), 0)
    for container in (*(spec.get("initContainers") or ()), *(spec.get("containers") or ())):
        _fill_amounts(_part(container, "resources"), "limits", "requests")
    return decode_pod(msgspec.json.encode(values))


def _node(json: bytes) -> Node:
    values = _values(decode_node(json))
    _part(values, "spec")
    _fill_amounts(_part(values, "status"), "capacity", "allocatable", each=False)
    return decode_node(msgspec.json.encode(values))


def _values(written: Pod | Node) -> dict[str, Any]:
    if written.defect:
        raise InputError(written.defect)
    # kube-scheduler sends objects without their type.
    return {key: value for key, value in msgspec.json.decode(written.json).items() if key not in ("apiVersion", "kind")}


def _part(parent: dict[str, Any], key: str) -> dict[str, Any]:
    part: dict[str, Any] = parent.get(key) or {}
    parent[key] = part
    return part


def _fill_amounts(parent: dict[str, Any], source: str, defaulted: str, *, each: bool = True) -> None:
    """Quantities become strings. `defaulted` takes each amount that it lacks; without `each`, only if it lacks all."""
    given, own = parent.get(source) or {}, parent.get(defaulted) or {}
    for key, amounts in ((source, given), (defaulted, given | own if each else own or given)):
        if amounts:
            parent[key] = {name: str(amount or 0) for name, amount in amounts.items()}
