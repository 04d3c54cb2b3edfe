"""Nodes."""

from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec

from extender.errors import InputError
from extender.model import schema
from extender.model.frozen import FrozenDict, Value, shared
from extender.model.resources import NO_RESOURCES, Resources, read_resources
from extender.model.taints import Taint

if TYPE_CHECKING:
    from extender.model.pod import PodInfo


class PodsNotTracked(Exception):
    """Placed pods were read without being asked for. An empty answer would silently be wrong."""

    def __init__(self) -> None:
        super().__init__(
            "placed pods are not available here: set `reads_pods = True` on the plugin class, "
            "and do not read them in a @column(reads_pods=False)"
        )


class Node(Value, frozen=True, dict=True, kw_only=True):
    """A node and the pods on it, at one moment."""

    name: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    taints: tuple[Taint, ...]
    unschedulable: bool
    allocatable: Resources
    json: bytes
    defect: str = ""
    """What could not be read and was left out; empty for any node that an API server accepted."""
    _pods: "tuple[PodInfo, ...] | None" = None

    @staticmethod
    def parse(manifest: Mapping[str, Any]) -> "Node":
        return decode_node(msgspec.json.encode(manifest))

    @property
    def raw(self) -> dict[str, Any]:
        """The whole object, decoded afresh on each use. Read it in a `@column` to do that only once."""
        return schema.decode(self.json, dict[str, Any], f"node {self.name}:")

    @property
    def pods(self) -> "tuple[PodInfo, ...]":
        """The bound and reserved pods that have not finished."""
        if self._pods is None:
            raise PodsNotTracked
        return self._pods

    @cached_property
    def requested(self) -> Resources:
        """The sum of its pods' requests."""
        total: Counter[str] = Counter()
        for pod in self.pods:
            total.update(pod.requests)
        return Resources(total)

    @cached_property
    def images(self) -> Mapping[str, int]:
        """The size in bytes of each image that it has, under each of the image's names."""
        status = schema.decode(self.json, schema.NodeImages).status or schema.ImageList()
        return FrozenDict(
            {shared(name): image.size_bytes or 0 for image in status.images or () for name in image.names or ()}
        )

    def with_pods(self, pods: "tuple[PodInfo, ...]") -> "Node":
        return msgspec.structs.replace(self, _pods=pods)

    def __repr__(self) -> str:
        return f"<Node {self.name}>"


def decode_node(json: bytes, path: str = "") -> Node:
    part = schema.decode(json, schema.Node, path)
    spec, status = part.spec or schema.NodeSpec(), part.status or schema.NodeStatus()
    try:
        allocatable, defect = read_resources(status.allocatable or status.capacity, "status.allocatable"), ""
    except InputError as error:
        allocatable, defect = NO_RESOURCES, str(error)
    return Node(
        name=shared(part.metadata.name),
        labels=FrozenDict({shared(key): shared(value) for key, value in schema.strings(part.metadata.labels).items()}),
        annotations=FrozenDict(schema.strings(part.metadata.annotations)),
        taints=shared(tuple(Taint(each.key, each.value or "", each.effect) for each in spec.taints or ())),
        unschedulable=bool(spec.unschedulable),
        allocatable=allocatable,
        json=json,
        defect=defect,
    )
