from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
from marshmallow import ValidationError
from numpy.typing import NDArray

from extender import (
    Cause,
    Change,
    ClusterEvent,
    Cycle,
    InputError,
    InvalidPod,
    Node,
    NodeAffinityRules,
    Nodes,
    NodeSelector,
    Plugin,
    Pod,
    PreFilterResult,
    Rejection,
    Requirement,
    Status,
)
from extender.plugins.causes import NAME_FIELD, REQUIRED, Manifest, mismatch, requirement_text, smallest, unmet
from extender.plugins.hints import node_comes_to_fit, own_change
from extender.text import some

ERR_REASON_POD = "node(s) didn't match Pod's node affinity/selector"
ERR_REASON_ENFORCED = "node(s) didn't match scheduler-enforced node affinity"
ERR_REASON_CONFLICT = "pod affinity terms conflict"


class NodeAffinity(Plugin):
    """Keeps a pod's `nodeSelector` and `nodeAffinity`, and the affinity that the profile adds to every pod."""

    added_affinity: Mapping[str, Any] | None = None

    def validate(self) -> None:
        try:
            _ = self._added
        except InputError as error:
            path, _, problem = str(error).partition(": ")
            raise ValidationError(problem, path) from None

    def events_to_register(self) -> list[ClusterEvent]:
        return [node_comes_to_fit(self._fits), own_change(lambda pod: pod.required_nodes)]

    def pre_filter(self, cycle: Cycle) -> Status | PreFilterResult | None:
        required = cycle.pod.node_affinity.required
        if required is None:
            return None if cycle.pod.node_selector or self._added.required else Status.skip()
        if (names := _pinned_names(required)) is None:
            return None
        return PreFilterResult(names) if names else Status.unresolvable(ERR_REASON_CONFLICT)

    def filter_nodes(self, cycle: Cycle, nodes: Nodes) -> Iterator[Rejection]:
        if self._added.required:
            yield Status.unresolvable(ERR_REASON_ENFORCED).where(~nodes.kept(Nodes.matching, self._added.required))
        yield Status.unresolvable(ERR_REASON_POD).where(~nodes.kept(Nodes.matching, cycle.pod.required_nodes))

    def explain(self, cycle: Cycle, nodes: Nodes, status: Status) -> Cause | None:
        pod, everywhere = cycle.pod, cycle.cluster.nodes
        if status.message == ERR_REASON_ENFORCED and self._added.required:
            cause = mismatch(nodes, self._added.required, everywhere)
            return cause._replace(summary=f"the profile's addedAffinity {cause.summary}")
        pins = _pinned_names(pod.node_affinity.required) if pod.node_affinity.required else None
        if pins is None or nodes.named(pins).any():
            cause = mismatch(nodes, pod.required_nodes, everywhere)
        elif not pins:
            cause = Cause("its matchFields name different nodes in one term, which no node can match")
        else:
            gone = "" if everywhere.named(pins).any() else "; there is no such node"
            cause = Cause(f"the pod is pinned to {some(sorted(pins))} by matchFields{gone}")
        if pins and pod.owner and pod.owner.kind == "DaemonSet":
            return cause  # It is of no use on another node.
        obstacles = smallest(unmet(nodes, pod.required_nodes))
        return cause._replace(changes=[_dropping(each) for each in obstacles if all(one.key for one in each)])

    def pre_score(self, cycle: Cycle, nodes: Nodes) -> Status | None:
        for term in cycle.pod.node_affinity.preferred:
            if term.defect and term.weight:
                raise InvalidPod(term.defect)
        return None if cycle.pod.node_affinity.preferred or self._added.preferred else Status.skip()

    def score_nodes(self, cycle: Cycle, nodes: Nodes) -> NDArray[np.int64]:
        scores = np.zeros(len(nodes), np.int64)
        for term in self._added.preferred + cycle.pod.node_affinity.preferred:
            scores += term.weight * nodes.kept(Nodes.matching, term)
        return scores

    def normalize_score(self, cycle: Cycle, nodes: Nodes, scores: NDArray[Any]) -> NDArray[Any]:
        normalized: NDArray[Any] = 100 * scores // (scores.max(initial=0) or 1)
        return normalized

    @cached_property
    def _added(self) -> NodeAffinityRules:
        return NodeAffinityRules.parse(self.added_affinity or {}, "addedAffinity")

    def _fits(self, pod: Pod, node: Node) -> bool:
        return all(each.matches(node) for each in (self._added.required, pod.required_nodes) if each)


def _pinned_names(required: NodeSelector) -> set[str] | None:
    """The only nodes that can match, if every term names its own."""
    names: set[str] = set()
    for term in required.terms:
        pins = [set(each.values) for each in term.fields.requirements if each.operator == "In"]
        if not pins:
            return None
        names |= set.intersection(*pins)
    return names if required.terms else None


def _dropping(unwanted: tuple[Requirement, ...]) -> Change:
    texts = [
        f"the pin to {each.values[0]}"
        if (each.key, each.operator) == (NAME_FIELD, "In")
        else f"the node requirement {requirement_text(each)}"
        for each in unwanted
    ]
    return Change(f"drop {' and '.join(texts)}", partial(_drop, unwanted))


def _drop(unwanted: tuple[Requirement, ...], pod: Manifest) -> None:
    def is_kept(written: Manifest) -> bool:
        values = tuple(sorted(set(written.get("values") or ())))
        return Requirement(written["key"], written["operator"], values) not in unwanted

    spec = pod["spec"]
    for key, value in list((spec.get("nodeSelector") or {}).items()):
        if Requirement(key, "In", (value,)) in unwanted:
            del spec["nodeSelector"][key]
    rules = (spec.get("affinity") or {}).get("nodeAffinity") or {}
    for term in (rules.get(REQUIRED) or {}).get("nodeSelectorTerms") or ():
        had_any = any(term.values())
        for field in list(term):
            if kept := list(filter(is_kept, term.pop(field) or ())):
                term[field] = kept
        if had_any and not term:  # An empty term would match no node, and this one now asks for nothing.
            del rules[REQUIRED]
            return
