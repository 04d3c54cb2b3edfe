"""Filtering with room held for nominated pods, and picking the best node. The caller holds the cache's lock."""

import random

import numpy as np
from numpy.typing import NDArray

from extender.engine.cycle import ActiveCycle
from extender.engine.engine import Engine
from extender.engine.filtering import dry_run, run_filter
from extender.framework.nodes import Nodes
from extender.framework.records import FilterRecord, discard


def nominated_node_if_it_fits(engine: Engine, cycle: ActiveCycle, nodes: Nodes) -> Nodes | None:
    """A preemptor takes the room that was made for it, whatever the other nodes would score."""
    if not (name := engine.nominator.node_of(cycle.pod.uid)):
        return None
    nominated = nodes.where(nodes.named([name]))
    return nominated if len(nominated) and engine.handle.dry_run(cycle, nominated[0]).is_success else None


def filter_around_nominees(engine: Engine, cycle: ActiveCycle, nodes: Nodes) -> FilterRecord:
    """A node passes only if the pod also fits beside its nominees of equal or higher priority."""
    if not engine.nominator.by_node:
        return run_filter(cycle, nodes)
    record, cycle.record = cycle.record, discard
    try:
        filtered = run_filter(cycle, nodes)
    finally:
        cycle.record = record
    verdicts = list(filtered.verdicts)
    for position in (nodes.named(engine.nominator.by_node) & (filtered.outcomes == 0)).nonzero()[0].tolist():
        node = nodes[position]
        nominees = engine.nominator.ahead_of(cycle.pod, node.name)
        if nominees and (verdict := dry_run(cycle, node, (), nominees)).status.is_rejected:
            filtered.outcomes[position] = len(verdicts)
            verdicts.append(verdict)
    record(filtered := filtered._replace(verdicts=verdicts))
    return filtered


def best_node(nodes: Nodes, scores: NDArray[np.int64], ties: random.Random) -> Nodes:
    """A batch of one."""
    best = (scores == scores.max()).nonzero()[0]
    return nodes.where(best[[ties.randrange(len(best))]])
