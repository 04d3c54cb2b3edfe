"""Topology spread constraints."""

from collections.abc import Mapping

from extender.errors import InputError
from extender.model import schema
from extender.model.frozen import Value
from extender.model.selectors import Selector, read_selector


class SpreadConstraint(Value, frozen=True):
    """One of a pod's `topologySpreadConstraints`, with defaults filled in and `matchLabelKeys` in the selector."""

    topology_key: str
    max_skew: int
    hard: bool
    selector: Selector
    min_domains: int = 1
    honors_affinity: bool = True
    honors_taints: bool = False


def read_constraint(part: schema.SpreadConstraint, labels: Mapping[str, str], path: str) -> SpreadConstraint:
    if not part.topology_key:
        raise InputError(f"{path}.topologyKey: must not be empty")
    if part.max_skew < 1:
        raise InputError(f"{path}.maxSkew: must be at least 1")
    if part.min_domains is not None and part.min_domains < 1:
        raise InputError(f"{path}.minDomains: must be at least 1")
    if part.when_unsatisfiable not in ("DoNotSchedule", "ScheduleAnyway"):
        raise InputError(
            f"{path}.whenUnsatisfiable: {part.when_unsatisfiable!r} is not DoNotSchedule or ScheduleAnyway"
        )
    own_labels = Selector.of({key: labels[key] for key in part.match_label_keys or () if key in labels})
    return SpreadConstraint(
        topology_key=part.topology_key,
        max_skew=part.max_skew,
        hard=part.when_unsatisfiable == "DoNotSchedule",
        selector=read_selector(part.label_selector, f"{path}.labelSelector") & own_labels,
        min_domains=part.min_domains or 1,
        honors_affinity=_honors(part.node_affinity_policy or "Honor", f"{path}.nodeAffinityPolicy"),
        honors_taints=_honors(part.node_taints_policy or "Ignore", f"{path}.nodeTaintsPolicy"),
    )


def _honors(policy: str, path: str) -> bool:
    if policy not in ("Honor", "Ignore"):
        raise InputError(f"{path}: {policy!r} is not Honor or Ignore")
    return policy == "Honor"
