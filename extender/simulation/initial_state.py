"""The nodes and pods that a simulation starts with."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from extender.cluster.manifests import Manifest
from extender.errors import InputError
from extender.model.node import Node, decode_node
from extender.model.pod import Pod, PodInfo, decode_cluster_pod
from extender.simulation.admission import Admission, checked
from extender.simulation.objects import Objects, StoredObject, blaming, rewritten, uid_from
from extender.simulation.unknown_fields import warn_of_unknown_fields

log = logging.getLogger(__name__)

_KUBELET_MAX_PODS = "110"


class Member(NamedTuple):
    pod: PodInfo
    manifest: Manifest
    arrival: tuple[int, str, int]
    """Daemons come first, as on a new node; then the cluster's pending pods by age; then the files' order."""


class InitialState:
    def __init__(self, objects: Objects, admission: Admission) -> None:
        self.nodes = {entry: _registered(entry) for entry in objects.of_kind("Node")}
        self.members: dict[str, Member] = {}
        """By `namespace/name`."""
        self._by_owner: dict[tuple[str, str], dict[str, list[PodInfo]]] = defaultdict(lambda: defaultdict(list))
        uids: set[str] = set()
        for entry in objects.of_kind("Pod"):
            with blaming(entry.manifest.origin):
                if entry.metadata.uid in uids:  # The pod was copied from a dump and renamed.
                    entry.raw["metadata"]["uid"] = uid_from("Pod", entry.namespace, entry.name)
                    entry.manifest = rewritten(entry.manifest, entry.raw)
                pod, manifest = _admitted(entry, admission)
            uids.add(pod.uid)
            if pod.preempted:
                continue  # Its room is promised to a preemptor already.
            created = entry.metadata.creation_timestamp or ""
            self.members[str(pod)] = Member(pod, manifest, (1 if created else 2, created, entry.position))
            kind, name = (pod.owner.kind, pod.owner.name) if pod.owner else ("", "")
            self._by_owner[pod.namespace, kind][name].append(pod)

    def owned_by(self, kind: str, namespace: str) -> dict[str, list[PodInfo]]:
        """The input's pods by the name of their controller of that kind."""
        return self._by_owner[namespace, kind]

    def orphans(self, namespace: str) -> list[PodInfo]:
        """The pods that a controller may still adopt. It removes those that it does."""
        return self._by_owner[namespace, ""][""]

    def manifests(self) -> Iterator[Manifest]:
        yield from (rewritten(entry.manifest, node.raw) for entry, node in self.nodes.items())
        yield from (member.manifest for member in sorted(self.members.values(), key=lambda each: each.arrival))


def _admitted(entry: StoredObject, admission: Admission) -> tuple[PodInfo, Manifest]:
    if not admission.has_passed(entry):
        warn_of_unknown_fields(entry.raw, "pod", entry.manifest.origin)
        whole = admission.admit(entry.raw)
        return whole, rewritten(entry.manifest, whole.raw)
    pod = decode_cluster_pod(entry.manifest.json, ())
    if not entry.live:
        if pod.defect:
            raise InputError(pod.defect)
        if isinstance(pod, Pod):
            checked(pod)
    return pod, entry.manifest


def _registered(entry: StoredObject) -> Node:
    """A node that was written by hand gets the hostname label and the pod capacity that its kubelet would give it."""
    with blaming(entry.manifest.origin):
        node = decode_node(bytes(entry.manifest.json))
        if entry.live:
            return node
        if node.defect:
            raise InputError(node.defect)
        _ = node.images
    if not node.allocatable:
        log.warning("%s has no status.allocatable, so it has no room", entry.manifest.origin)
    if entry.metadata.uid:
        return node
    raw = node.raw
    warn_of_unknown_fields(raw, "node", entry.manifest.origin)
    raw["metadata"]["labels"] = {"kubernetes.io/hostname": node.name, **node.labels}
    if node.allocatable:
        status = raw["status"]
        pods = (status.get("capacity") or {}).get("pods", _KUBELET_MAX_PODS)
        status["allocatable"] = {"pods": pods} | (status.get("allocatable") or status["capacity"])
    return Node.parse(raw)
