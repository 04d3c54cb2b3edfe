"""Bringing every workload to its wanted size, and replacing the pods that it loses."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from extender.cluster.manifests import Manifest
from extender.model.pod import PodInfo
from extender.simulation.admission import Admission
from extender.simulation.daemonsets import DaemonSet
from extender.simulation.deployments import Deployment
from extender.simulation.inventory import Entry, Inventory
from extender.simulation.jobs import Job
from extender.simulation.population import Member, Population
from extender.simulation.statefulsets import StatefulSet
from extender.simulation.workload import Workload

WORKLOADS: dict[str, type[Workload]] = {
    "ReplicaSet": Workload,  # Before Deployment, which takes its pods from them.
    "ReplicationController": Workload,
    "Deployment": Deployment,
    "StatefulSet": StatefulSet,
    "Job": Job,
    "DaemonSet": DaemonSet,
}


class Removal(NamedTuple):
    pod: PodInfo
    reason: str


class Controllers:
    """Creating it changes the population."""

    def __init__(self, inventory: Inventory, population: Population, admission: Admission) -> None:
        self.removals: list[Removal] = []
        self._population = population
        self._by_pod: dict[str, Workload] = {}
        self._workloads = _without_parts(
            [
                shape(entry, population, admission)
                for kind, shape in WORKLOADS.items()
                for entry in inventory.of_kind(kind)
                if not entry.metadata.deletion_timestamp and not _is_only_a_selector(entry)
            ]
        )
        for workload in self._workloads:
            self._by_pod |= dict.fromkeys((pod.uid for pod in workload.pods), workload)
            if workload.entry.replaced:
                self._shrink(workload)
            # A live cluster's controllers have made what they can. Only new nodes give them more to do.
            if not workload.entry.live or isinstance(workload, DaemonSet):
                for member in workload.missing():
                    self._enrol(member, workload)

    def workload_of(self, pod: PodInfo) -> str:
        return str(self._by_pod.get(pod.uid, ""))

    def replica_sets(self) -> Iterator[Manifest]:
        """Those that the input lacks."""
        for workload in self._workloads:
            if isinstance(workload, Deployment):
                yield from workload.unlisted_replica_sets()

    def replace(self, victim: PodInfo) -> Member | None:
        workload = self._by_pod.get(victim.uid)
        if workload is None or victim.terminating or (successor := workload.successor(victim)) is None:
            return None
        self._enrol(successor, workload)
        return successor

    def _shrink(self, workload: Workload) -> None:
        """Only for a workload that a file has changed. In a dump, extra pods are a rollout's surge."""
        leaving, why = (
            (workload.active, "has a new template") if workload.rolls_out else (workload.surplus(), "shrinks")
        )
        for pod in leaving:
            del self._population.members[str(pod)]
            self.removals.append(Removal(pod, f"{workload} {why}"))
        gone = {pod.uid for pod in leaving}
        workload.pods = [pod for pod in workload.pods if pod.uid not in gone]

    def _enrol(self, member: Member, workload: Workload) -> None:
        self._population.members[str(member.pod)] = member
        self._by_pod[member.pod.uid] = workload
        workload.pods.append(member.pod)


def _is_only_a_selector(entry: Entry) -> bool:
    """Files for `serve --cluster` may hold such an owner, for default spreading."""
    spec = entry.raw.get("spec")
    return entry.manifest.kind == "ReplicaSet" and isinstance(spec, dict) and spec.keys() == {"selector"}


def _without_parts(workloads: list[Workload]) -> list[Workload]:
    """Give each its pods, and leave out the ReplicaSets that a Deployment speaks for."""
    unclaimed: dict[str, list[Workload]] = defaultdict(list)
    claimed: set[Workload] = set()
    for workload in workloads:
        replica_sets = unclaimed[workload.entry.namespace]
        if workload.kind == "ReplicaSet":
            replica_sets.append(workload)
        elif isinstance(workload, Deployment):
            workload.replica_sets = tuple(filter(workload.claims, replica_sets))
            claimed.update(workload.replica_sets)
            replica_sets[:] = [each for each in replica_sets if each not in claimed]
        workload.find_pods()
    return [each for each in workloads if each not in claimed]
