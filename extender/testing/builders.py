"""Manifests in a line each. They are plain dicts, which an API server accepts too."""

from collections.abc import Mapping, Sequence
from typing import Any

Manifest = dict[str, Any]
Strings = Mapping[str, str]
Dealt = Mapping[str, str | Sequence[str]]
Amounts = Mapping[str, str | float]


def node(
    name: str,
    labels: Strings | None = None,
    *,
    cpu: str | float = "32",
    memory: str | float = "128Gi",
    pods: int = 110,
    resources: Amounts | None = None,
    annotations: Strings | None = None,
    **spec: Any,
) -> Manifest:
    """A node with its hostname label. Further keywords go into `spec`, as in `unschedulable=True`."""
    room = _quantities({"cpu": cpu, "memory": memory, "pods": pods, **(resources or {})})
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": _metadata(name, {"kubernetes.io/hostname": name, **(labels or {})}, annotations),
        "spec": _camel_case(spec),
        "status": {"capacity": dict(room), "allocatable": room},
    }


def pod(
    name: str = "pod",
    labels: Strings | None = None,
    *,
    namespace: str = "default",
    node: str | None = None,
    cpu: str | float | None = None,
    memory: str | float | None = None,
    resources: Amounts | None = None,
    annotations: Strings | None = None,
    image: str = "pause",
    **spec: Any,
) -> Manifest:
    """A pod with one container, placed if `node` is given. Further keywords go into `spec`, as in `node_selector=`."""
    # Kubernetes wants a limit for any resource but CPU and memory.
    limits = _quantities(resources or {})
    requests = _quantities({"cpu": cpu, "memory": memory}) | limits
    container = {"name": "main", "image": image, "resources": {"requests": requests, "limits": limits}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": _metadata(name, labels, annotations) | {"namespace": namespace},
        "spec": {"containers": [container], **({"nodeName": node} if node else {}), **_camel_case(spec)},
    }


def nodes(count: int, labels: Dealt | None = None, *, prefix: str = "node", **keywords: Any) -> list[Manifest]:
    """`node-0`, `node-1` and so on. A label with a list of values gets them in turn; the keywords are `node`'s."""
    return [node(f"{prefix}-{index}", _dealt(labels, index), **keywords) for index in range(count)]


def pods(
    count: int, labels: Dealt | None = None, *, prefix: str = "pod", on: Sequence[str] = (), **keywords: Any
) -> list[Manifest]:
    """`pod-0`, `pod-1` and so on, placed in turn on the nodes named in `on`. Labels are dealt as by `nodes`."""
    hosts = [_turn(on, index) if on else None for index in range(count)]
    return [pod(f"{prefix}-{index}", _dealt(labels, index), node=host, **keywords) for index, host in enumerate(hosts)]


def _dealt(labels: Dealt | None, index: int) -> Strings:
    return {key: _turn(values, index) for key, values in (labels or {}).items()}


def _turn(values: str | Sequence[str], index: int) -> str:
    return values if isinstance(values, str) else values[index % len(values)]


def _metadata(name: str, labels: Strings | None, annotations: Strings | None) -> Manifest:
    return {"name": name, "labels": dict(labels or {}), **({"annotations": dict(annotations)} if annotations else {})}


def _quantities(amounts: Mapping[str, str | float | None]) -> dict[str, str]:
    return {name: str(amount) for name, amount in amounts.items() if amount is not None}


def _camel_case(keywords: Mapping[str, Any]) -> Manifest:
    return {key[0] + key.title().replace("_", "")[1:] if "_" in key else key: value for key, value in keywords.items()}
