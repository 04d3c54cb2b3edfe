"""Objects of the other kinds that plugins may watch."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from extender.errors import InputError, suggestion
from extender.model import schema
from extender.model.frozen import Value, shared, shared_labels

_API_VERSIONS = {
    "v1": "ConfigMap Namespace Node PersistentVolume PersistentVolumeClaim Pod ReplicationController Service",
    "apps/v1": "DaemonSet Deployment ReplicaSet StatefulSet",
    "batch/v1": "Job",
    "policy/v1": "PodDisruptionBudget",
    "scheduling.k8s.io/v1": "PriorityClass",
    "storage.k8s.io/v1": "CSINode StorageClass",
}
_KNOWN_KINDS = {kind: version for version, kinds in _API_VERSIONS.items() for kind in kinds.split()}
_CLUSTER_SCOPED = {"CSINode", "Namespace", "Node", "PersistentVolume", "PriorityClass", "StorageClass"}


class Watch(Value, frozen=True):
    """A kind that a plugin reads through `cycle.cluster`.

    A custom resource needs `api_version`, and `plural` if that is irregular. `fields` lists the dotted paths to keep
    in `.raw`, such as `spec.selector`; without it, everything is kept.
    """

    kind: str
    api_version: str = ""
    plural: str = ""
    fields: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if isinstance(self.fields, str):
            raise InputError(f"the fields of Watch({self.kind!r}) must be a tuple of paths; is a comma missing?")
        if not self.api_version and self.kind not in _KNOWN_KINDS:
            raise InputError(
                f"to watch {self.kind}, give its API version, as in Watch({self.kind!r}, 'example.com/v1')"
                + suggestion(self.kind, _KNOWN_KINDS)
            )

    @property
    def group_version(self) -> str:
        return self.api_version or _KNOWN_KINDS[self.kind]

    @property
    def path(self) -> str:
        """Where the API server lists the objects of all namespaces."""
        name = self.kind.lower()
        plural = name + "es" if name.endswith(("s", "x", "ch", "sh")) else re.sub("(?<![aeiou])y$", "ie", name) + "s"
        return f"/{'apis' if '/' in self.group_version else 'api'}/{self.group_version}/{self.plural or plural}"


class KubeObject(Value, frozen=True):
    """A Service, a ReplicaSet or any other watched object. `namespace` is empty for a cluster-wide one."""

    name: str
    namespace: str
    labels: Mapping[str, str]
    raw: Mapping[str, Any]
    """The object as JSON values, cut down to the watched fields. It is shared: do not change it."""


def decode_object(json: bytes | msgspec.Raw, watch: Watch) -> KubeObject:
    metadata = schema.decode(json, schema.Object).metadata
    raw = schema.decode(json, dict[str, Any])
    raw["metadata"].pop("managedFields", None)
    namespaced = watch.kind in _KNOWN_KINDS and watch.kind not in _CLUSTER_SCOPED
    labels = schema.strings(metadata.labels)
    if watch.kind == "Namespace":
        labels = {**labels, "kubernetes.io/metadata.name": metadata.name}  # as the API server does
    return KubeObject(
        name=metadata.name,
        namespace=shared(metadata.namespace or ("default" if namespaced else "")),
        labels=shared_labels(labels),
        raw=_pruned(raw, [field.split(".") for field in watch.fields]) if watch.fields else raw,
    )


def _pruned(value: Any, paths: list[list[str]]) -> Any:
    if [] in paths or not isinstance(value, dict):
        return value
    below = {key: [path[1:] for path in paths if path[0] == key] for key in value}
    return {key: _pruned(value[key], rest) for key, rest in below.items() if rest}
