"""Which constraints apply to a pod, and which nodes and pods each of them counts."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from marshmallow import validate
from numpy.typing import NDArray

from extender import Cluster, KubeObject, Mask, Nodes, Pod, PodInfo, Selector, SpreadConstraint, Watch
from extender.plugins.tainttoleration import tolerated

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"

_OWNERS = {"ReplicationController": "v1", "ReplicaSet": "apps/v1", "StatefulSet": "apps/v1"}
SELECTOR_SOURCES = tuple(Watch(kind, fields=("spec.selector",)) for kind in ("Service", *_OWNERS))


@dataclass(frozen=True)
class DefaultConstraint:
    """A constraint for pods that have none. Its selector comes from the pod's Services and owner."""

    max_skew: Annotated[int, validate.Range(min=1)]
    topology_key: Annotated[str, validate.Length(min=1)]
    when_unsatisfiable: Literal["DoNotSchedule", "ScheduleAnyway"]
    min_domains: Annotated[int, validate.Range(min=1)] | None = None
    node_affinity_policy: Literal["Honor", "Ignore"] | None = None
    node_taints_policy: Literal["Honor", "Ignore"] | None = None
    match_label_keys: Sequence[str] | None = None
    """Accepted and without effect, as in kube-scheduler."""

    @property
    def hard(self) -> bool:
        return self.when_unsatisfiable == "DoNotSchedule"

    def selecting(self, selector: Selector) -> SpreadConstraint:
        return SpreadConstraint(
            topology_key=self.topology_key,
            max_skew=self.max_skew,
            hard=self.hard,
            selector=selector,
            min_domains=self.min_domains or 1,
            honors_affinity=self.node_affinity_policy != "Ignore",
            honors_taints=self.node_taints_policy == "Honor",
        )


SYSTEM_DEFAULTS = (DefaultConstraint(3, HOSTNAME, "ScheduleAnyway"), DefaultConstraint(5, ZONE, "ScheduleAnyway"))


def constraints_for(
    pod: Pod, cluster: Cluster, defaults: Sequence[DefaultConstraint], *, hard: bool
) -> list[SpreadConstraint]:
    if pod.spread_constraints:
        return [each for each in pod.spread_constraints if each.hard == hard]
    wanted = [each for each in defaults if each.hard == hard]
    if wanted and (selector := _default_selector(pod, cluster)).requirements:
        return [each.selecting(selector) for each in wanted]
    return []


def _default_selector(pod: Pod, cluster: Cluster) -> Selector:
    labels: dict[str, str] = {}
    services = cluster.index("Service", _one_required_label)
    for label in pod.labels.items():
        for selector in map(_selector_field, services.get((pod.namespace, label), {}).values()):
            if selector.items() <= pod.labels.items():
                labels |= selector
    owner = pod.owner
    known = owner is not None and _OWNERS.get(owner.kind) == owner.api_version
    controller = cluster.get(owner.kind, owner.name, pod.namespace) if owner and known else None
    if owner is None or controller is None:
        return Selector.of(labels)
    if owner.kind == "ReplicationController":
        return Selector.of(labels | _selector_field(controller))
    return controller.read(_owner_selector) & Selector.of(labels) if labels else controller.read(_owner_selector)


def _one_required_label(service: KubeObject) -> Hashable:
    """The one with the longest value, which the fewest other Services are likely to share."""
    selector = _selector_field(service)
    if not (isinstance(selector, dict) and selector and all(isinstance(each, str) for each in selector.values())):
        return None
    return service.namespace, max(selector.items(), key=lambda label: len(label[1]))


def _selector_field(owner: KubeObject) -> dict[str, Any]:
    return (owner.raw.get("spec") or {}).get("selector") or {}


def _owner_selector(owner: KubeObject) -> Selector:
    return Selector.parse(_selector_field(owner))


def with_every_key(nodes: Nodes, constraints: Sequence[SpreadConstraint]) -> Mask:
    return nodes.kept(_labelled, *[each.topology_key for each in constraints])


def _labelled(nodes: Nodes, *keys: str) -> Mask:
    mask = np.ones(len(nodes), np.bool_)
    for key in keys:
        mask &= nodes.topology(key).labelled
    return mask


def within_policies(nodes: Nodes, constraint: SpreadConstraint, pod: Pod) -> Mask:
    mask = nodes.kept(Nodes.matching, pod.required_nodes) if constraint.honors_affinity else np.ones(len(nodes), bool)
    return mask & tolerated(nodes, pod.tolerations) if constraint.honors_taints else mask


def matching_pods(nodes: Nodes, constraint: SpreadConstraint, pod: Pod) -> NDArray[np.int64]:
    if not constraint.selector.requirements:
        return np.zeros(len(nodes), np.int64)
    return nodes.count_pods(constraint.selector, pod.namespace, terminating=False)


def is_counted(other: PodInfo, constraint: SpreadConstraint, pod: Pod) -> bool:
    """Whether `matching_pods` counts the other pod."""
    if other.namespace != pod.namespace or other.terminating or not constraint.selector.requirements:
        return False
    return constraint.selector.matches(other.labels)
