"""Soft constraints."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from extender import Mask, Nodes, Pod, SpreadConstraint, Topology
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
        scored, counted = self.scored(candidates), self.scored(everywhere)
        self._weights = [math.log(_domains_among(candidates, scored, each.topology_key) + 2) for each in constraints]
        self._pods = [
            None if each.topology_key == HOSTNAME else self._by_domain(each, everywhere, counted)
            for each in constraints
        ]

    def scored(self, nodes: Nodes) -> Mask:
        return with_every_key(nodes, self._required)

    def raw_scores(self, nodes: Nodes) -> NDArray[np.int64]:
        total = np.zeros(len(nodes))
        for constraint, weight, by_domain in zip(self._constraints, self._weights, self._pods, strict=True):
            topology = nodes.topology(constraint.topology_key)
            pods = matching_pods(nodes, constraint, self._pod) if by_domain is None else by_domain[topology.ids]
            total += (pods * weight + (constraint.max_skew - 1)) * topology.labelled
        return np.floor(total + 0.5).astype(np.int64) * self.scored(nodes)

    def normalized(self, nodes: Nodes, raw: NDArray[Any]) -> NDArray[Any]:
        scored = self.scored(nodes)
        among = raw[scored]
        if not len(among) or (most := among.max()) == 0:
            return 100 * scored
        scores: NDArray[Any] = 100 * (most + among.min() - raw) // most * scored
        return scores

    def _by_domain(self, constraint: SpreadConstraint, everywhere: Nodes, counted: Mask) -> NDArray[np.int64]:
        pods = matching_pods(everywhere, constraint, self._pod) * (
            counted & within_policies(everywhere, constraint, self._pod)
        )
        return _unlabelled_as_empty(everywhere.topology(constraint.topology_key)).sum(pods)


def _domains_among(nodes: Nodes, scored: Mask, key: str) -> int:
    if key == HOSTNAME:
        return int(np.count_nonzero(scored))
    return int(np.count_nonzero(np.bincount(_unlabelled_as_empty(nodes.topology(key)).ids[scored])))


def _unlabelled_as_empty(topology: Topology) -> Topology:
    """kube-scheduler's scoring reads a missing label as the empty value, so those nodes share its domain."""
    if "" not in topology.id_of:
        return topology
    return Topology(np.where(topology.labelled, topology.ids, topology.id_of[""]), topology.id_of)
