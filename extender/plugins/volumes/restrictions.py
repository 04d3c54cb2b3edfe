from collections.abc import Hashable, Iterator

import numpy as np

from extender import Action, ClusterEvent, Cycle, Nodes, Pod, PodInfo, Rejection, Status, Volume, tally
from extender.plugins.volumes.base import SKIP, VolumePlugin, changes_of, claim_names, not_found
from extender.plugins.volumes.storage import CLAIM, WATCHES, claim_named

ERR_REASON_DISK_CONFLICT = "node(s) had no available disk"
ERR_REASON_IN_USE = (
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod"
)

_EXCLUSIVE = ("awsElasticBlockStore", "gcePersistentDisk", "iscsi", "rbd")


class VolumeRestrictions(VolumePlugin):
    """Keeps a pod from an inline disk that another on the node has, and from a ReadWriteOncePod claim in use."""

    reads_pods = True
    watches = (WATCHES[CLAIM],)

    def events_to_register(self) -> list[ClusterEvent]:
        return [ClusterEvent("Pod", Action.DELETE, _frees_a_volume), *changes_of("Node", CLAIM)]

    def pre_filter(self, cycle: Cycle) -> Status | None:
        pod, sole = cycle.pod, []
        for name in claim_names(pod):
            if (status := self._unreadable(cycle)) is SKIP:
                break
            if status or not (claim := claim_named(cycle.cluster, name, pod.namespace)):
                return status or not_found("persistentvolumeclaim", name)
            if "ReadWriteOncePod" in claim.access_modes:
                sole.append((pod.namespace, name))
        in_use = bool(sole) and bool(_users(cycle.cluster.nodes, *sole).any())
        cycle.state.write(self, in_use)
        return None if in_use or any(each.source in _EXCLUSIVE for each in pod.volumes) else SKIP

    def filter_nodes(self, cycle: Cycle, nodes: Nodes) -> Iterator[Rejection]:
        clashing = [
            (*disk, read_only)
            for each in cycle.pod.volumes
            for disk in _disks(each)
            for read_only in ([False] if each.read_only and each.source != "awsElasticBlockStore" else [False, True])
        ]
        yield Status.unschedulable(ERR_REASON_DISK_CONFLICT).where(_users(nodes, *clashing) > 0)
        yield Status.unschedulable(ERR_REASON_IN_USE).where(np.full(len(nodes), cycle.state.read(self)))


@tally
def _users(pod: PodInfo) -> list[tuple[Hashable, int]]:
    keys: list[tuple[Hashable, int]] = []
    for each in pod.volumes:
        keys += [((*disk, each.read_only), 1) for disk in _disks(each)]
        if each.source == "persistentVolumeClaim":
            keys.append(((pod.namespace, each.name), 1))
    return keys


def _disks(volume: Volume) -> list[tuple[str, str, str]]:
    monitors = volume.monitors if volume.source == "rbd" else [""] * (volume.source in _EXCLUSIVE)
    return [(volume.source, volume.name, monitor) for monitor in monitors]


def _frees_a_volume(pod: Pod, old: PodInfo, new: None) -> bool:
    return not {each.name for each in pod.volumes}.isdisjoint(each.name for each in old.volumes)
