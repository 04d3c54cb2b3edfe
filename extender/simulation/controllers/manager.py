"""What kube-controller-manager would do: size the workloads, roll them out, and replace their pods."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterator

from extender import findings
from extender.errors import InputError
from extender.manifests.files import Json, Manifest
from extender.model import schema
from extender.model.pod import PodInfo
from extender.simulation.apiserver.initial_state import InitialState, Removal, SimulatedPod
from extender.simulation.apiserver.objects import Objects, StoredObject
from extender.simulation.controllers.daemonsets import DaemonSet
from extender.simulation.controllers.deployments import Deployment
from extender.simulation.controllers.disruptions import belongs_to_node
from extender.simulation.controllers.embedded import embedded_workloads
from extender.simulation.controllers.jobs import Job
from extender.simulation.controllers.rollouts import Rollout
from extender.simulation.controllers.statefulsets import StatefulSet
from extender.simulation.controllers.workload import Replicas, Workload, copy_of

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
MOST_FOLLOWERS = 100_000
"""Pods that Jobs start as others end."""
_CLAIM_BYTES = 1000
"""Of a claim and its volume, beyond the template."""


class _Target(schema.Partial, frozen=True):
    kind: str
    name: str


class _Scaling(schema.Partial, frozen=True):
    scale_target_ref: _Target
    min_replicas: Replicas | None = None


class Controllers:
    """Creating it changes the initial state. It keeps `state.members` up to date from then on.

    Before it makes pods, it tells `expect` how many pods and claims the run will take on.
    """

    def __init__(self, state: InitialState, expect: Callable[[int], None], idle: Container[str]) -> None:
        objects = state.objects
        self.removals: list[Removal] = []
        """Of pods that are gone before the run starts."""
        self._state, self._expect = state, expect
        self.by_pod: dict[str, Workload] = {}
        self._workloads = _without_parts(
            [
                shape(entry, state)
                for kind, shape in WORKLOADS.items()
                for entry in objects.of_kind(kind)
                if not entry.metadata.deletion_timestamp and not _is_only_a_selector(entry)
            ]
        )
        embedded = (each for holder in objects.holders for each in embedded_workloads(holder, state))
        self._workloads += [each for each in embedded if str(each) not in idle]
        woken = set(self._apply_autoscalers(objects))
        for workload in self._workloads:
            self.by_pod |= dict.fromkeys((pod.uid for pod in workload.pods), workload)
            workload.note_readiness()
            workload.report_untried()
            if isinstance(workload, DaemonSet):
                self._remove(workload, workload.strays(), "no longer has its node")
            if workload.entry.replaced:
                self._shrink(workload)
        outdated = {each: each.outdated() for each in self._workloads}
        # A live cluster's controllers have made what they can. Only new nodes or limits give them more to do.
        limits = (*objects.of_kind("ResourceQuota"), *objects.of_kind("LimitRange"))
        freed = {each.namespace for each in limits if not each.live}
        woken.update(each for each in self._workloads if each.entry.namespace in freed or isinstance(each, DaemonSet))
        self._grow([each for each in self._workloads if not each.entry.live or each in woken])
        self._rollouts = {each: Rollout(each, each.pace, old) for each, old in outdated.items() if old and each.pace}

    def workload_of(self, pod: PodInfo) -> str:
        return str(self.by_pod.get(pod.uid, ""))

    def claim_templates(self, pod: PodInfo) -> tuple[list[Json], str]:
        """With the origin of what made the pod."""
        if (workload := self.by_pod.get(pod.uid)) is None:
            return [], f"Pod {pod}"
        return workload.claim_templates, workload.entry.manifest.origin

    def replica_sets(self) -> Iterator[Manifest]:
        """Those that the input lacks."""
        for workload in self._workloads:
            if isinstance(workload, Deployment):
                yield from workload.unlisted_replica_sets()

    def replace(self, pod: PodInfo, *, copying: bool = False) -> SimulatedPod | None:
        """The successor of a deleted pod. With `copying`, a controller that the input lacks makes a copy of it."""
        workload = self.by_pod.get(pod.uid)
        if pod.terminating and not isinstance(workload, StatefulSet):  # The others have replaced it already.
            return None
        if workload is None:
            copied = copying and pod.owner and not belongs_to_node(pod)
            return self._enrol(copy_of(pod, self._state), None) if copied else None
        successor = self._rollouts.get(workload, workload).successor(pod)
        return self._enrol(successor, workload) if successor else None

    def follow(self, ended: PodInfo) -> SimulatedPod | None:
        """The pod that a Job starts now that this one has run to its end."""
        self._state.members.pop(str(ended), None)
        workload = self.by_pod.pop(ended.uid, None)
        follower = next(workload.followers, None) if isinstance(workload, Job) and not workload.has_failed else None
        return self._enrol(follower, workload) if follower else None

    def rollout_steps(self, placed: PodInfo | None = None, node: str = "") -> Iterator[SimulatedPod | Removal]:
        """The first ones of every rollout, or those that a pod's placement allows."""
        for workload in [self.by_pod.get(placed.uid)] if placed else self._rollouts:
            if workload and (rollout := self._rollouts.get(workload)):
                for step in rollout.steps(placed, node):
                    yield self._enrol(step, workload) if isinstance(step, SimulatedPod) else step

    def becomes_ready(self, pod: PodInfo) -> bool:
        workload = self.by_pod.get(pod.uid)
        return workload is None or workload.becomes_ready(pod)

    def obstacles(self) -> Iterator[str]:
        for each in self._workloads:
            rollout = self._rollouts.get(each)
            yield from list(rollout.obstacles() if rollout else ()) or each.obstacles()

    def report(self) -> None:
        """What is known only once the run is over."""
        for rollout in self._rollouts.values():
            rollout.report_doubts()
        for job in (each for each in self._workloads if isinstance(each, Job) and each.has_failed):
            cause = "it fails, since it loses more pods than its backoffLimit or podFailurePolicy allows"
            findings.fail("job-fails", str(job), cause, "Let it finish first, or have it ignore DisruptionTarget.")

    def _apply_autoscalers(self, objects: Objects) -> Iterator[Workload]:
        """Gives the workloads that a file's autoscaler has a say in."""
        by_title = {str(each): each for each in self._workloads}
        for entry in objects.of_kind("HorizontalPodAutoscaler"):
            spec = entry.manifest.part("spec", _Scaling)
            title = f"{spec.scale_target_ref.kind} {entry.namespace}/{spec.scale_target_ref.name}"
            if workload := by_title.get(title):
                workload.fewest = max(workload.fewest, spec.min_replicas or 0)
                if not entry.live:
                    yield workload
            elif not entry.metadata.uid:
                cause = f"skipped, since no pods are made for {title}"
                findings.doubt("missing-object", entry.manifest.origin, cause, "Add that workload to the files.")

    def _shrink(self, workload: Workload) -> None:
        """Only for a workload that a file has changed. In a dump, extra pods are a rollout's surge."""
        if workload.rolls_out and not workload.is_ordered:  # A pending pod need not wait its turn.
            at_once = [pod for pod in workload.outdated() if not (workload.pace and pod.node_name)]
            self._remove(workload, at_once, "has a new template")
        if workload.rolls_out or workload.shrinks:
            self._remove(workload, workload.surplus(), "shrinks")

    def _remove(self, workload: Workload, pods: list[PodInfo], why: str) -> None:
        for pod in pods:
            del self._state.members[str(pod)]
            self.removals.append(Removal(pod, f"{workload} {why}"))
        gone = {pod.uid for pod in pods}
        workload.pods = [pod for pod in workload.pods if pod.uid not in gone]

    def _grow(self, workloads: list[Workload]) -> None:
        """Each first makes one pod, which shows what the rest would cost."""
        room = sum(node.allocatable["pods"] for node in self._state.nodes.values())
        timed = any(each.timing.given for each in workloads)
        most = MOST_NEW_PODS if timed else min(room + MOST_WITHOUT_ROOM, MOST_NEW_PODS)
        given = len(self._state.later) + sum(not each.pod.node_name for each in self._state.members.values())
        pods = claims = size = followers = 0
        started = []
        for workload in workloads:
            origin = workload.entry.manifest.origin
            followers += workload.unstarted if isinstance(workload, Job) else 0
            if followers > MOST_FOLLOWERS:
                raise InputError(f"{origin}: the Jobs would run more than {MOST_FOLLOWERS:,} pods one after another")
            shortfall, members = workload.shortfall, workload.missing()
            if first := next(members, None):
                templates = workload.claim_templates
                own = len(templates) + sum(each.source == "ephemeral" for each in first.pod.volumes)
                pods, claims = pods + shortfall, claims + shortfall * own
                size += shortfall * (len(first.manifest.json) + len(str(templates)) + own * _CLAIM_BYTES)
                if pods > most or size > MOST_NEW_BYTES:
                    raise InputError(
                        f"{origin}: with its {shortfall:,} pods, the workloads exceed "
                        f"the limit of {most:,} new pods for nodes that hold {room:,}, "
                        f"or {MOST_NEW_BYTES // 10**6} MB of pods and claims"
                    )
                workload.pods.append(self._enrol(first, workload).pod)
                started.append((workload, members))
        self._expect(given + pods + followers + claims)
        for workload, members in started:
            workload.pods += [self._enrol(member, workload).pod for member in members]

    def _enrol(self, member: SimulatedPod, workload: Workload | None) -> SimulatedPod:
        self._state.members[str(member.pod)] = member
        if workload:
            self.by_pod[member.pod.uid] = workload
        return member


def _is_only_a_selector(entry: StoredObject) -> bool:
    """Files for `serve --cluster` may hold such an owner, for default spreading."""
    spec = entry.manifest.read(Json).get("spec") if entry.manifest.kind == "ReplicaSet" else None
    return isinstance(spec, dict) and spec.keys() == {"selector"}


def _without_parts(workloads: list[Workload]) -> list[Workload]:
    """Give each its pods, and leave out the ReplicaSets that a Deployment speaks for."""
    unclaimed: dict[tuple[str, str], list[Workload]] = defaultdict(list)
    """ReplicaSets by namespace and controller."""
    claimed: set[Workload] = set()
    for workload in workloads:
        namespace, owner = workload.entry.namespace, workload.entry.controller
        if workload.kind == "ReplicaSet":
            unclaimed[namespace, f"{owner.kind} {namespace}/{owner.name}" if owner else ""].append(workload)
        elif isinstance(workload, Deployment):
            orphans = (each for each in unclaimed[namespace, ""] if each not in claimed)
            adopted = [each for each in orphans if workload.selector.matches(each.template.labels)]
            own = [*unclaimed[namespace, str(workload)], *adopted]
            workload.replica_sets = tuple(sorted(own, key=lambda each: each.entry.position))
            claimed.update(own)
        workload.find_pods()
    return [each for each in workloads if each not in claimed]
