"""What kube-controller-manager would do: size the workloads, replace their pods, and keep the budgets' status."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Annotated, NamedTuple

import msgspec

from extender.cluster.admission import Admission
from extender.cluster.manifests import Json, Manifest
from extender.errors import InputError, blaming
from extender.model import schema
from extender.model.pod import PodInfo
from extender.model.selectors import read_selector
from extender.simulation.daemonsets import DaemonSet
from extender.simulation.deployments import Deployment
from extender.simulation.initial_state import InitialState, Member
from extender.simulation.jobs import Job
from extender.simulation.objects import Objects, StoredObject, rewritten
from extender.simulation.statefulsets import StatefulSet
from extender.simulation.workload import Count, Workload

WORKLOADS: dict[str, type[Workload]] = {
    "ReplicaSet": Workload,  # Before Deployment, which takes its pods from them.
    "ReplicationController": Workload,
    "Deployment": Deployment,
    "StatefulSet": StatefulSet,
    "Job": Job,
    "DaemonSet": DaemonSet,
}

MOST_NEW_PODS = 150_000
"""The largest cluster that Kubernetes supports."""
MOST_WITHOUT_ROOM = 20_000
"""How many more than the nodes could hold. Each costs an attempt, and its answer is known."""
MOST_NEW_BYTES = 200_000_000

_Share = Count | Annotated[str, msgspec.Meta(pattern=r"^\d{1,3}%$")]


class Removal(NamedTuple):
    pod: PodInfo
    reason: str


class Controllers:
    """Creating it changes the initial state."""

    def __init__(self, objects: Objects, state: InitialState, admission: Admission) -> None:
        self.removals: list[Removal] = []
        self._state = state
        self._by_pod: dict[str, Workload] = {}
        self._workloads = _without_parts(
            [
                shape(entry, state, admission)
                for kind, shape in WORKLOADS.items()
                for entry in objects.of_kind(kind)
                if not entry.metadata.deletion_timestamp and not _is_only_a_selector(entry)
            ]
        )
        for workload in self._workloads:
            self._by_pod |= dict.fromkeys((pod.uid for pod in workload.pods), workload)
            if workload.entry.replaced:
                self._shrink(workload)
        # A live cluster's controllers have made what they can. Only new nodes give them more to do.
        self._grow([each for each in self._workloads if not each.entry.live or isinstance(each, DaemonSet)])

    def workload_of(self, pod: PodInfo) -> str:
        return str(self._by_pod.get(pod.uid, ""))

    def claim_templates(self, pod: PodInfo) -> tuple[list[Json], str]:
        """With the origin of what made the pod."""
        if (workload := self._by_pod.get(pod.uid)) is None:
            return [], f"Pod {pod}"
        return workload.entry.raw["spec"].get("volumeClaimTemplates") or [], workload.entry.manifest.origin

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
            del self._state.members[str(pod)]
            self.removals.append(Removal(pod, f"{workload} {why}"))
        gone = {pod.uid for pod in leaving}
        workload.pods = [pod for pod in workload.pods if pod.uid not in gone]

    def _grow(self, workloads: list[Workload]) -> None:
        """Each first makes one pod, which shows what the rest would cost."""
        room = sum(node.allocatable["pods"] for node in self._state.nodes.values())
        most = min(room + MOST_WITHOUT_ROOM, MOST_NEW_PODS)
        pods = size = 0
        started = []
        for workload in workloads:
            shortfall, members = workload.shortfall, workload.missing()
            if first := next(members, None):
                pods, size = pods + shortfall, size + shortfall * len(first.manifest.json)
                if pods > most or size > MOST_NEW_BYTES:
                    raise InputError(
                        f"{workload.entry.manifest.origin}: with its {shortfall:,} pods, the workloads exceed "
                        f"the limit of {most:,} new pods for nodes that hold {room:,}, "
                        f"or {MOST_NEW_BYTES // 10**6} MB of pods"
                    )
                self._enrol(first, workload)
                started.append((workload, members))
        for workload, members in started:
            for member in members:
                self._enrol(member, workload)

    def _enrol(self, member: Member, workload: Workload) -> None:
        self._state.members[str(member.pod)] = member
        self._by_pod[member.pod.uid] = workload
        workload.pods.append(member.pod)


def _is_only_a_selector(entry: StoredObject) -> bool:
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


class _Spec(schema.Partial, frozen=True):
    selector: schema.LabelSelector | None = None
    min_available: _Share | None = None
    max_unavailable: _Share | None = None


class _Status(schema.Partial, frozen=True):
    disruptions_allowed: int | None = None
    expected_pods: int | None = None


class _Budget(schema.Partial, frozen=True):
    spec: _Spec | None = None
    status: _Status | None = None


class Budget:
    """One that no controller has seen gets its status from the pods, of which the placed ones count as healthy."""

    def __init__(self, entry: StoredObject, pods: Iterable[PodInfo]) -> None:
        self._entry = entry
        given = entry.read(_Budget)
        spec, status = given.spec or _Spec(), given.status or _Status()
        with blaming(entry.manifest.origin):
            self._selector = read_selector(spec.selector, "spec.selector")
        blank = status.expected_pods == 0 and not entry.metadata.uid  # as `kubectl create --dry-run` writes it
        if status.disruptions_allowed is None or blank:
            self._allowed = _allowed(spec, [pod for pod in pods if self.covers(pod) and not pod.finished])
        else:
            self._allowed = status.disruptions_allowed

    def covers(self, pod: PodInfo) -> bool:
        return pod.namespace == self._entry.namespace and not pod.terminating and self._selector.matches(pod.labels)

    def spend(self) -> None:
        self._allowed = max(self._allowed - 1, 0)

    @property
    def manifest(self) -> Manifest:
        raw = self._entry.raw
        status = (raw.get("status") or {}) | {"disruptionsAllowed": self._allowed}
        return rewritten(self._entry.manifest, raw | {"status": status})


def _allowed(spec: _Spec, pods: list[PodInfo]) -> int:
    def counted(share: int | str) -> int:
        return share if isinstance(share, int) else -(-int(share[:-1]) * len(pods) // 100)

    if spec.max_unavailable is None:
        needed = counted(spec.min_available or 0)
    else:
        needed = max(len(pods) - counted(spec.max_unavailable), 0)
    return max(sum(bool(pod.node_name) for pod in pods) - needed, 0)
