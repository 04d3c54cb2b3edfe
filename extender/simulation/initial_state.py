"""The nodes and pods that a simulation starts with."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from extender.cluster.admission import Admission, checked
from extender.cluster.manifests import Manifest
from extender.errors import InputError, blaming
from extender.model.node import Node, decode_node
from extender.model.pod import Pod, PodInfo, decode_cluster_pod, decode_pod
from extender.simulation.objects import Objects, StoredObject, rewritten, uid_from
from extender.simulation.unknown_fields import warn_of_unknown_fields

log = logging.getLogger(__name__)


class Member(NamedTuple):
    pod: PodInfo
    manifest: Manifest
    arrival: tuple[int, str, int]
    """Daemons come first, as on a new node; then the cluster's pending pods by age; then the files' order."""


class InitialState:
    def __init__(self, objects: Objects, admission: Admission) -> None:
        self.nodes = {entry: _registered(entry, admission) for entry in objects.of_kind("Node")}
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
    if not (entry.live or admission.has_passed(entry.manifest)):
        warn_of_unknown_fields(entry.raw, "pod", entry.manifest.origin)
        whole = decode_pod(admission.admit(bytes(entry.manifest.json)))
        return whole, entry.manifest._replace(json=msgspec.Raw(whole.json))
    pod = decode_cluster_pod(entry.manifest.json, ())
    if not entry.live:
        if pod.defect:
            raise InputError(pod.defect)
        if isinstance(pod, Pod):
            checked(pod)
    return pod, entry.manifest


def _registered(entry: StoredObject, admission: Admission) -> Node:
    with blaming(entry.manifest.origin):
        node = decode_node(bytes(entry.manifest.json))
        if entry.live:
            return node
        if node.defect:
            raise InputError(node.defect)
        _ = node.images
    if not node.allocatable:
        log.warning("%s has no status.allocatable, so it has no room", entry.manifest.origin)
    if admission.has_passed(entry.manifest):
        return node
    warn_of_unknown_fields(node.raw, "node", entry.manifest.origin)
    return decode_node(bytes(admission.admitted(entry.manifest).json))
