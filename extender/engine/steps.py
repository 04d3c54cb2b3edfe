"""The steps of an attempt, which the webhook, the scheduler and the sandbox all run.

Each needs `engine.locked`. A caller that lets go of it between steps must `recheck` before `engine.assume`.
"""

import random
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.engine.binding import Refused
from extender.engine.cycle import ActiveCycle, trial_cycle
from extender.engine.filtering import UNKNOWN_NODE, run_filter, run_pre_filter
from extender.engine.guard import AttemptError
from extender.engine.scoring import run_pre_score, run_score
from extender.engine.whatif import dry_run, filter_changed
from extender.framework.nodes import Nodes
from extender.framework.records import FilterRecord, HookRecord, ScoreRecord, discard
from extender.model.node import Node


class Filtered(NamedTuple):
    record: FilterRecord
    feasible: Nodes


def filter_nodes(cycle: ActiveCycle, nodes: Nodes, *, nominated_first: bool = False) -> Filtered:
    """pre_filter and filter. If nothing passes, the engine's evaluator is the next step.

    With `nominated_first`, a preemptor takes the room that was made for it, whatever the other nodes would score.
    """
    run_pre_filter(cycle)
    if nominated_first and (name := cycle.engine.nominator.node_of(cycle.pod.uid)):
        nominated = nodes.where(nodes.named([name]))
        if len(nominated) and dry_run(cycle, nominated[0]).status.is_success:
            nodes = nominated
    cycle.record(record := _filter_around_nominees(cycle, nodes))
    return Filtered(record, nodes._part(record.outcomes == 0) if len(record.verdicts) > 1 else nodes)


def passes(cycle: ActiveCycle, node_name: str) -> bool:
    """For a cycle that has run nothing yet."""
    return bool(len(filter_nodes(cycle, cycle.cluster.select([node_name])).feasible))


def score_nodes(cycle: ActiveCycle, nodes: Nodes) -> ScoreRecord:
    run_pre_score(cycle, nodes)
    return run_score(cycle, nodes)


def select_node(nodes: Nodes, totals: NDArray[np.int64], ties: random.Random | None) -> Node:
    """The one with the highest total. Without `ties`, the first of equals."""
    best = (totals == totals.max()).nonzero()[0]
    return nodes[int(best[ties.randrange(len(best)) if ties else 0])]


def recheck(cycle: ActiveCycle, node_name: str) -> Node:
    """Filter the chosen node again, since other pods may have landed. Only a refusal goes on record."""
    if (node := cycle.cluster.node(node_name)) is None:
        raise AttemptError(f"node {node_name} cannot be used: {UNKNOWN_NODE.message}")
    run_pre_filter(unrecorded := cycle.recorded_by(discard))
    record = _filter_around_nominees(unrecorded, cycle.cluster.select([node_name]))
    if (verdict := record.verdicts[int(record.outcomes[0])]).status.is_rejected:
        cycle.record(HookRecord("recheck", verdict.plugin, verdict.status, [node_name]))
        raise Refused(f"filter, since node {node_name} no longer fits", verdict)
    return node


def with_stock(cycle: ActiveCycle) -> ActiveCycle:
    """Its like, also through pre_filter, for room that we may have promised without kube-scheduler's knowledge."""
    if cycle.profile.whole is cycle.profile or not cycle.profile.preempts:
        return cycle
    run_pre_filter(whole := trial_cycle(cycle.engine, cycle.pod))
    return whole


def _filter_around_nominees(cycle: ActiveCycle, nodes: Nodes) -> FilterRecord:
    """As in kube-scheduler, a node's verdict beside its nominees comes before that without them."""
    record, nominator = run_filter(cycle, nodes), cycle.engine.nominator
    if not nominator.by_node:
        return record
    verdicts, whole = list(record.verdicts), None
    for position in nodes.named(nominator.by_node).nonzero()[0].tolist():
        if not (nominees := nominator.ahead_of(cycle.pod, (node := nodes[position]).name)):
            continue
        whole = whole or (cycle if cycle.is_hopeless else with_stock(cycle))
        if (verdict := filter_changed(whole, node, (), (), nominees)).status.is_rejected:
            record.outcomes[position] = len(verdicts)
            verdicts.append(verdict)
    return record._replace(verdicts=verdicts)
