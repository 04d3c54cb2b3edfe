"""Which other pods a pod wants to be near, or away from."""

from collections.abc import Mapping

from extender.model import schema
from extender.model.frozen import Value, shared
from extender.model.selectors import NOTHING, Requirement, Selector, read_selector


class PodTerm(Value, frozen=True, cache_hash=True):
    """The pods that `selector` matches, in `namespaces` or in one that `namespace_selector` matches."""

    topology_key: str
    selector: Selector
    namespaces: frozenset[str]
    namespace_selector: Selector = NOTHING
    weight: int = 0


class PodAffinityRules(Value, frozen=True, cache_hash=True):
    """A pod's `podAffinity` and `podAntiAffinity`. Only preferred terms have a weight."""

    required: tuple[PodTerm, ...] = ()
    preferred: tuple[PodTerm, ...] = ()
    required_anti: tuple[PodTerm, ...] = ()
    preferred_anti: tuple[PodTerm, ...] = ()


NO_RULES = PodAffinityRules()


def read_pod_affinity(part: schema.Affinity | None, namespace: str, labels: Mapping[str, str]) -> PodAffinityRules:
    if part is None or not (part.pod_affinity or part.pod_anti_affinity):
        return NO_RULES
    near = _side(part.pod_affinity, namespace, labels, "spec.affinity.podAffinity")
    apart = _side(part.pod_anti_affinity, namespace, labels, "spec.affinity.podAntiAffinity")
    return shared(PodAffinityRules(*near, *apart))


def _side(
    part: schema.PodAffinity | None, namespace: str, labels: Mapping[str, str], path: str
) -> tuple[tuple[PodTerm, ...], tuple[PodTerm, ...]]:
    if part is None:
        return (), ()
    required = (
        _term(term, 0, namespace, labels, f"{path}.requiredDuringSchedulingIgnoredDuringExecution[{index}]")
        for index, term in enumerate(part.required_during_scheduling_ignored_during_execution or ())
    )
    preferred = (
        _term(term, each.weight, namespace, labels, f"{path}.preferredDuringSchedulingIgnoredDuringExecution[{index}]")
        for index, each in enumerate(part.preferred_during_scheduling_ignored_during_execution or ())
        if (term := each.pod_affinity_term)
    )
    return tuple(required), tuple(preferred)


def _term(part: schema.PodTerm, weight: int, namespace: str, labels: Mapping[str, str], path: str) -> PodTerm:
    selector = read_selector(part.label_selector, f"{path}.labelSelector")
    # The API server merges these keys once, at creation; only a hand-written manifest still lacks them.
    for operator, keys in (("In", part.match_label_keys), ("NotIn", part.mismatch_label_keys)):
        for key in keys or ():
            if key in labels and all((each.key, each.operator) != (key, operator) for each in selector.requirements):
                selector &= Selector((Requirement(key, operator, (labels[key],)),))
    namespaces = part.namespaces or ([namespace] if part.namespace_selector is None else [])
    namespace_selector = read_selector(part.namespace_selector, f"{path}.namespaceSelector")
    return PodTerm(part.topology_key, selector, frozenset(namespaces), namespace_selector, weight)
