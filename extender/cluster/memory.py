"""A cluster that exists only in this process, filled from manifests or from requests."""

import logging
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, cast

import msgspec

from extender.cluster.cache import Cache, key_of
from extender.errors import ClusterError, InputError, blaming
from extender.manifests.admission import Admission
from extender.manifests.files import Manifest
from extender.manifests.identities import identified
from extender.model.frozen import FrozenDict
from extender.model.node import Node
from extender.model.objects import KubeObject
from extender.model.pod import Pod, PodInfo, decode_pod, derived_uid

log = logging.getLogger(__name__)

MOST_ADOPTED = 10_000


class MemoryCluster:
    """Implements `Backend`."""

    live = False

    def __init__(self, cache: Cache) -> None:
        self.cache = cache
        self.has_nodes = False
        self.fence: Callable[[], str] = lambda: ""
        self.admission = Admission()
        self._pods: dict[str, PodInfo] = {}
        self._adopted: OrderedDict[str, None] = OrderedDict()
        """Unbound pods known only from requests. Nothing deletes them, so the oldest are forgotten."""

    def __str__(self) -> str:
        return "in memory, so a bind by the plugins changes no real pod"  # A proxied extender's does.

    def load(self, manifests: Iterable[Manifest]) -> None:
        """Create the objects, or replace those of the same name."""
        skipped: Counter[str] = Counter()
        self.admission.learn(manifests := list(identified(manifests)))
        for manifest in manifests:
            if not (kinds := self._reading(manifest)):
                skipped[manifest.kind] += not self.admission.reads(manifest)
                continue
            json = self.admission.admitted(manifest).json
            for kind in kinds:
                with blaming(manifest.origin):
                    item = self.cache.decode(kind, json)
                if isinstance(item, PodInfo):
                    self._store(item)
                else:
                    self.cache.put(kind, item)
        self.has_nodes = bool(self.cache.table.present)
        if skipped := +skipped:
            counts = ", ".join(f"{count} {kind}" for kind, count in sorted(skipped.items()))
            log.info("skipped what no enabled plugin reads: %s", counts)

    def add(self, kind: str, item: Node | PodInfo, json: bytes | msgspec.Raw) -> None:
        """As `load`, for a node or a pod that has been admitted and read already."""
        annotations = self.cache.needs.pod_annotations
        if item.defect or (annotations and type(item) is PodInfo):  # The cache warns of one, and fills in the other.
            item = cast(Node | PodInfo, self.cache.decode(kind, json))
        if isinstance(item, Pod):  # What plugins read of it stays with it, so it must not be the caller's own.
            self._store(
                item.placed_on(item.node_name, annotations) if item.node_name else msgspec.structs.replace(item)
            )
        elif isinstance(item, PodInfo):
            self._store(item)
        else:
            self.cache.put(kind, item)
            self.has_nodes = True

    def unload(self, manifests: Iterable[Manifest]) -> None:
        for manifest in manifests:
            self.admission.forget(manifest)
            if manifest.kind == "Pod":
                self.evict(decode_pod(bytes(manifest.json)))
            else:
                for kind in self._reading(manifest):
                    self.cache.remove(kind, key_of(self.cache.decode(kind, manifest.json)))

    def imply_namespace(self, name: str) -> None:
        """No pod is without one, and a namespace selector can match only a namespace that has an object."""
        if "Namespace" in self.cache.needs.watches and not self.cache.view.get("Namespace", name):
            self.cache.put(
                "Namespace", self.cache.decode("Namespace", msgspec.json.encode({"metadata": {"name": name}}))
            )

    def start(self) -> None:
        """There is nothing to wait for."""

    def stop(self) -> None:
        """There is nothing to close."""

    def unready(self) -> str:
        return ""

    def age(self) -> float:
        return 0.0

    def meet(self, pod: Pod) -> None:
        with self.cache.lock:
            known = self._pods.get(str(pod))
            if known is not None and known.uid == pod.uid and known.node_name:
                return
            if known is None:
                self._adopted[str(pod)] = None
            self._store(msgspec.structs.replace(pod, node_name="") if pod.node_name else pod)
            if len(self._adopted) > MOST_ADOPTED:
                self.evict(self._pods[next(iter(self._adopted))])

    def fetch_pod(self, namespace: str, name: str) -> PodInfo:
        if (pod := self._pods.get(f"{namespace}/{name}")) is None:
            raise ClusterError(
                f"pod {namespace}/{name} is not in the cluster's files, nor was it in a filter call", 404
            )
        return pod

    def bind(self, pod: Pod, node_name: str, annotations: Mapping[str, str]) -> None:
        with self.cache.lock:
            current = self._current(pod)
            if current.node_name and current.node_name != node_name:
                raise ClusterError(f"pod {pod} is already bound to node {current.node_name}", 409)
            annotated = current.annotated(annotations) if annotations else current
            self._adopted.pop(str(pod), None)
            self._store(annotated.placed_on(node_name, annotated.annotations))

    def patch_pod(self, pod: PodInfo, patch: Mapping[str, Any]) -> PodInfo:
        with self.cache.lock:
            current = self._current(pod)
            if isinstance(current, Pod):
                current = Pod.parse(merge_patch(current.raw, patch))
            else:
                metadata = {"labels": current.labels, "annotations": current.annotations}
                metadata = merge_patch(metadata, patch.get("metadata") or {})
                kept = {name: FrozenDict(metadata.get(name, {})) for name in ("labels", "annotations")}
                current = msgspec.structs.replace(current, **kept)
            self._store(current)
            return current

    def patch_object(
        self, kind: str, target: KubeObject, patch: Mapping[str, Any], subresource: str = ""
    ) -> KubeObject:
        with self.cache.lock:
            if (current := self.cache.view.get(kind, target.name, target.namespace)) is None:
                raise ClusterError(f"{kind} {target.name} is not in the cluster", 404)
            self.cache.put(kind, result := patched(current, patch))
        return result

    def evict(self, pod: PodInfo) -> None:
        with self.cache.lock:
            if (known := self._pods.get(str(pod))) and known.uid == pod.uid:
                del self._pods[str(pod)]
                self._adopted.pop(str(pod), None)
                self.cache.remove("Pod", pod.uid)

    def preempt(self, victim: PodInfo, preemptor: Pod, *, waiting: bool) -> None:
        if not waiting:
            self.evict(victim)

    def _reading(self, manifest: Manifest) -> list[str]:
        """The names under which the cache keeps it."""
        needs = self.cache.needs
        if not (watches := needs.watching(manifest.api_version, manifest.kind)):
            for kind in ("Pod", *(each.kind for each in needs.watches.values())):
                if kind != manifest.kind and kind.lower() == manifest.kind.lower():
                    raise InputError(f"{manifest.origin}: the kind is spelt {kind}")
            return ["Pod"] if manifest.kind == "Pod" and manifest.is_in("") else []
        return [each.key for each in watches]

    def _current(self, pod: PodInfo) -> PodInfo:
        current = self.fetch_pod(pod.namespace, pod.name)
        if current.uid != pod.uid and current.uid != derived_uid(pod.namespace, pod.name):
            raise ClusterError(f"pod {pod} has the UID {current.uid} now, not {pod.uid}", 409)
        return current

    def _store(self, pod: PodInfo) -> None:
        self.imply_namespace(pod.namespace)
        old, self._pods[str(pod)] = self._pods.get(str(pod)), pod
        if old is not None and old.uid != pod.uid:
            self.cache.remove("Pod", old.uid)
        if pod.node_name and pod.annotations:
            pod = pod.placed_on(pod.node_name, self.cache.needs.pod_annotations)
        self.cache.put("Pod", pod)


def patched(target: KubeObject, patch: Mapping[str, Any]) -> KubeObject:
    labels = merge_patch(target.labels, (patch.get("metadata") or {}).get("labels", {})) or {}
    return KubeObject(target.name, target.namespace, FrozenDict(labels), merge_patch(target.raw, patch))


def merge_patch(target: Any, patch: Any) -> Any:
    """Apply a JSON merge patch (RFC 7386) to a copy."""
    if not isinstance(patch, Mapping):
        return patch
    merged = dict(target) if isinstance(target, Mapping) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = merge_patch(merged.get(key), value)
    return merged
