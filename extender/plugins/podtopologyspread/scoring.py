"""Soft constraints."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from extender import Nodes, Pod, SpreadConstraint, Topology
from extender.plugins.podtopologyspread.constraints import HOSTNAME, matching_pods, with_every_key, within_policies


class Crowding:
    """How crowded each domain is, weighted by how many domains the candidates span.

    With `need_every_key`, a node that lacks one of the keys is left out of everything. Without it, as under the system
    defaults, such a node only misses that constraint's term.
    """

    def __init__(
        self,
        constraints: Sequence[SpreadConstraint],
        pod: Pod,
        candidates: Nodes,
        everywhere: Nodes,
        need_every_key: bool,
    ) -> None:
        self._constraints = constraints
        self._pod = pod
        self._required = constraints if need_every_key else ()
        scored = self._scored(candidates)
        self._weights = [scored.kept(_weight, each.topology_key) for each in constraints]
        counted = self._scored(everywhere)
        self._pods = [None if each.topology_key == HOSTNAME else self._by_domain(each, counted) for each in constraints]

    def raw_scores(self, nodes: Nodes) -> NDArray[np.int64]:
        total = np.zeros(len(nodes))
        for constraint, weight, by_domain in zip(self._constraints, self._weights, self._pods, strict=True):
            topology = nodes.topology(constraint.topology_key)
            if by_domain is None:
                pods = matching_pods(nodes, constraint, self._pod)
                total += (pods * weight + (constraint.max_skew - 1)) * topology.labelled
            else:
                terms = by_domain * weight + (constraint.max_skew - 1)
                terms[0] = 0
                total += terms.take(topology.ids)
        scores = (total + 0.5).astype(np.int64)
        return scores * with_every_key(nodes, self._required) if self._required else scores

    def normalized(self, nodes: Nodes, raw: NDArray[Any]) -> NDArray[Any]:
        if not self._required:
            return _inverted(raw)
        scores, scored = np.zeros(len(nodes), np.int64), with_every_key(nodes, self._required)
        scores[scored] = _inverted(raw[scored])
        return scores

    def _scored(self, nodes: Nodes) -> Nodes:
        if not self._required:
            return nodes
        labelled = with_every_key(nodes, self._required)
        return nodes if labelled.all() else nodes.where(labelled)

    def _by_domain(self, constraint: SpreadConstraint, counted: Nodes) -> NDArray[np.int64]:
        pods = matching_pods(counted, constraint, self._pod) * within_policies(counted, constraint, self._pod)
        return counted.kept(_unlabelled_as_empty, constraint.topology_key).sum(pods)


def _inverted(raw: NDArray[Any]) -> NDArray[Any]:
    if (most := raw.max(initial=0)) == 0:
        return np.full(len(raw), 100)
    scores: NDArray[Any] = 100 * (most + raw.min() - raw) // most
    return scores


def _weight(nodes: Nodes, key: str) -> float:
    domains = len(nodes) if key == HOSTNAME else np.count_nonzero(np.bincount(_unlabelled_as_empty(nodes, key).ids))
    return math.log(domains + 2)


def _unlabelled_as_empty(nodes: Nodes, key: str) -> Topology:
    """kube-scheduler's scoring reads a missing label as the empty value, so those nodes share its domain."""
    if "" not in (topology := nodes.topology(key)).id_of:
        return topology
    return Topology(np.where(topology.labelled, topology.ids, topology.id_of[""]), topology.id_of)
