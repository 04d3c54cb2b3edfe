"""Pods: a slim form for the many that are placed, and a whole one for those being scheduled."""

import uuid
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, lru_cache
from typing import Any, Self

import msgspec

from extender.errors import InputError, InvalidPod
from extender.model import schema
from extender.model.frozen import EMPTY, FrozenDict, Value, shared, shared_labels
from extender.model.node_affinity import ANY_NODE, NodeAffinityRules, NodeSelector, read_node_affinity
from extender.model.pod_affinity import NO_RULES, PodAffinityRules, read_pod_affinity
from extender.model.resources import NO_RESOURCES, Resources, read_requests
from extender.model.selectors import Selector
from extender.model.spread import SpreadConstraint, read_constraint
from extender.model.taints import Toleration
from extender.model.volumes import Volume, read_volumes

_NO_SPEC, _NO_STATUS = schema.PodSpec(), schema.PodStatus()


class _Body(schema.Partial, frozen=True):
    spec: msgspec.Raw = msgspec.Raw(b"null")
    status: schema.PodStatus | None = None


class Owner(Value, frozen=True):
    """The controller of a pod."""

    api_version: str
    kind: str
    name: str
    uid: str


class HostPort(Value, frozen=True):
    port: int
    protocol: str = "TCP"
    ip: str = "0.0.0.0"


class PodInfo(Value, frozen=True, gc=False):
    """What is kept of a placed pod. `annotations` holds only the keys that plugins list in `pod_annotations`."""

    name: str
    namespace: str
    uid: str
    node_name: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    owner: Owner | None
    priority: int
    requests: Resources
    scoring_requests: Resources
    """`requests`, with 100m of CPU and 200Mi of memory for each container that asks for none."""
    host_ports: tuple[HostPort, ...]
    pod_affinity: PodAffinityRules
    start_time: str
    terminating: bool
    preempted: bool
    """It is terminating because a scheduler chose it as a victim."""
    finished: bool
    defect: str
    """What could not be read and was left out. A pod with a defect is counted where it is, but not scheduled."""
    volumes: tuple[Volume, ...] = ()
    """Its claims and inline disks."""

    def placed_on(self, node_name: str, annotations: Collection[str] = ()) -> "PodInfo":
        """The slim form of this pod on a node, keeping the named annotations."""
        slim = PodInfo(*msgspec.structs.astuple(self)[: len(PodInfo.__struct_fields__)])
        return msgspec.structs.replace(slim, node_name=node_name, annotations=_kept(self.annotations, annotations))

    def annotated(self, annotations: Mapping[str, str]) -> Self:
        return msgspec.structs.replace(self, annotations=FrozenDict({**self.annotations, **annotations}))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self}>"

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class Pod(PodInfo, frozen=True, gc=True, dict=True, kw_only=True):
    """A whole pod. What only some plugins need is read on first use, and raises InputError if it is invalid."""

    scheduler_name: str
    resource_version: str
    json: bytes

    @staticmethod
    def parse(manifest: Mapping[str, Any]) -> "Pod":
        return decode_pod(msgspec.json.encode(manifest))

    @cached_property
    def raw(self) -> dict[str, Any]:
        """The whole object as JSON values. It is shared among plugins: do not change it."""
        with _on_demand():
            return schema.decode(self.json, dict[str, Any], "the pod:")

    @cached_property
    def tolerations(self) -> tuple[Toleration, ...]:
        return tuple(
            Toleration(each.key or "", each.operator or "Equal", each.value or "", each.effect or "")
            for each in self._spec.tolerations or ()
        )

    @property
    def node_selector(self) -> Mapping[str, str]:
        return shared_labels(self._spec.node_selector)

    @cached_property
    def node_affinity(self) -> NodeAffinityRules:
        if (affinity := self._spec.affinity) is None:
            return NodeAffinityRules()
        with _on_demand():
            return read_node_affinity(affinity.node_affinity, "spec.affinity.nodeAffinity")

    @cached_property
    def required_nodes(self) -> NodeSelector:
        """`nodeSelector` and the required node affinity as one selector."""
        required = self.node_affinity.required or ANY_NODE
        return required & Selector.of(self.node_selector) if self.node_selector else required

    @cached_property
    def spread_constraints(self) -> tuple[SpreadConstraint, ...]:
        if not (parts := self._spec.topology_spread_constraints):
            return ()
        with _on_demand():
            return tuple(
                read_constraint(part, self.labels, f"spec.topologySpreadConstraints[{index}]")
                for index, part in enumerate(parts)
            )

    @cached_property
    def container_scoring_requests(self) -> Resources:
        """What `scoring_requests` would be without the pod-level `spec.resources`."""
        if self._spec.resources is None:
            return self.scoring_requests
        return read_requests(msgspec.structs.replace(self._spec, resources=None), self._status)[1]

    @property
    def images(self) -> tuple[str, ...]:
        """One for each init container and container."""
        return tuple(each.image for each in (*(self._spec.init_containers or ()), *(self._spec.containers or ())))

    @property
    def scheduling_gates(self) -> tuple[str, ...]:
        return tuple(each.name for each in self._spec.scheduling_gates or ())

    @property
    def may_have_claims(self) -> bool:
        """It is quick, since it parses nothing."""
        return b'"resourceClaims"' in self.json

    @property
    def resource_claims(self) -> list[dict[str, Any]]:
        """The entries of `spec.resourceClaims`."""
        if not self.may_have_claims:
            return []
        with _on_demand():
            given = (self.raw.get("spec") or {}).get("resourceClaims") or []
            return schema.convert(given, list[dict[str, Any]], "spec.resourceClaims")

    @property
    def nominated_node_name(self) -> str:
        """Where a preemption has made room for it, or is making room."""
        return self._status.nominated_node_name or ""

    def nominated_to(self, node_name: str) -> "Pod":
        if node_name == self.nominated_node_name:
            return self
        return Pod.parse(self.raw | {"status": (self.raw.get("status") or {}) | {"nominatedNodeName": node_name}})

    @property
    def failed_scheduling(self) -> bool:
        """Whether a scheduler has reported that it could not place the pod."""
        conditions = self._status.conditions or ()
        return any(each.type == "PodScheduled" and each.status == "False" for each in conditions)

    def sibling(self, metadata: schema.Metadata, json: bytes) -> "Pod":
        """What `decode_pod` gives for JSON with this pod's namespace, labels, spec and status, but sooner."""
        if self.volumes or metadata.deletion_timestamp is not None or self.terminating:  # Claims go by its name.
            return decode_pod(json)
        return msgspec.structs.replace(
            self,
            name=metadata.name,
            uid=metadata.uid or derived_uid(self.namespace, metadata.name),
            owner=_controller(metadata),
            annotations=FrozenDict(schema.strings(metadata.annotations)),
            resource_version=metadata.resource_version or "",
            json=json,
        )

    @cached_property
    def _body(self) -> tuple[schema.PodSpec, schema.PodStatus]:
        body = schema.decode(self.json, _Body)
        return _shared_spec(bytes(body.spec)), body.status or _NO_STATUS

    @property
    def _spec(self) -> schema.PodSpec:
        return self._body[0]

    @property
    def _status(self) -> schema.PodStatus:
        return self._body[1]


@lru_cache(maxsize=64)
def _shared_spec(json: bytes) -> schema.PodSpec:
    """The pods of a template tend to come together."""
    return _NO_SPEC if json == b"null" else schema.decode(json, schema.PodSpec, "spec")


def decode_pod(json: bytes, path: str = "") -> Pod:
    return _whole(schema.decode(json, schema.Pod, path), json)


def decode_cluster_pod(json: bytes | msgspec.Raw, annotations: Collection[str]) -> PodInfo:
    """A pod as the cache holds it: slim if it is placed, else a whole Pod."""
    part = schema.decode(json, schema.Pod)
    if part.spec and part.spec.node_name:
        return PodInfo(**_slim_fields(part), annotations=_kept(part.metadata.annotations or EMPTY, annotations))
    return _whole(part, bytes(json))


def condition_of(pod: Pod | None) -> str:
    """The message of `PodScheduled`, while that is false."""
    conditions = pod.raw["status"]["conditions"] if pod and pod.failed_scheduling else ()
    return next((str(each.get("message", "")) for each in conditions if each.get("type") == "PodScheduled"), "")


def derived_uid(namespace: str, name: str) -> str:
    """The UID of a hand-written pod that has none."""
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"pod:{namespace}/{name}"))


@contextmanager
def _on_demand() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InvalidPod(str(error)) from None


def _whole(part: schema.Pod, json: bytes) -> Pod:
    return Pod(
        **_slim_fields(part),
        annotations=FrozenDict(schema.strings(part.metadata.annotations)),
        scheduler_name=(part.spec or _NO_SPEC).scheduler_name or "default-scheduler",
        resource_version=part.metadata.resource_version or "",
        json=json,
    )


def _slim_fields(part: schema.Pod) -> dict[str, Any]:
    metadata, spec, status = part.metadata, part.spec or _NO_SPEC, part.status or _NO_STATUS
    namespace = shared(metadata.namespace or "default")
    labels = shared_labels(schema.strings(metadata.labels))
    requests, affinity, defect = (NO_RESOURCES, NO_RESOURCES), NO_RULES, ""
    try:
        requests = read_requests(spec, status)
    except InputError as error:
        defect = str(error)
    try:
        affinity = read_pod_affinity(spec.affinity, namespace, labels)
    except InputError as error:
        defect = str(error)
    return {
        "name": metadata.name,
        "namespace": namespace,
        "uid": metadata.uid or derived_uid(namespace, metadata.name),
        "node_name": shared(spec.node_name or ""),
        "labels": labels,
        "owner": _controller(metadata),
        "priority": spec.priority or 0,
        "requests": requests[0],
        "scoring_requests": requests[1],
        "host_ports": _host_ports(spec),
        "pod_affinity": affinity,
        "start_time": status.start_time or "",
        "terminating": metadata.deletion_timestamp is not None,
        "preempted": metadata.deletion_timestamp is not None and _is_victim(status),
        "finished": status.phase in ("Succeeded", "Failed"),
        "defect": defect,
        "volumes": read_volumes(spec.volumes, metadata.name) if spec.volumes else (),
    }


def _is_victim(status: schema.PodStatus) -> bool:
    mark = ("DisruptionTarget", "True", "PreemptionByScheduler")
    return any((each.type, each.status, each.reason) == mark for each in status.conditions or ())


def _controller(metadata: schema.Metadata) -> Owner | None:
    for each in metadata.owner_references or ():
        if each.controller:
            return shared(Owner(each.api_version, each.kind, each.name, each.uid))
    return None


def _host_ports(spec: schema.PodSpec) -> tuple[HostPort, ...]:
    sidecars = [each for each in spec.init_containers or () if each.restart_policy == "Always"]
    ports = [
        HostPort(number, port.protocol or "TCP", port.host_ip or "0.0.0.0")
        for container in sidecars + (spec.containers or [])
        for port in container.ports or ()
        if (number := port.host_port or (port.container_port if spec.host_network else 0)) > 0
    ]
    return shared(tuple(ports)) if ports else ()


def _kept(annotations: Mapping[str, str | None], keys: Collection[str]) -> Mapping[str, str]:
    return shared_labels({key: annotations[key] or "" for key in keys if key in annotations}) if keys else EMPTY
