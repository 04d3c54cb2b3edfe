"""The steps of an attempt, which the webhook, the scheduler and the sandbox all run.

Each needs `engine.locked`. A caller may let go of the lock between steps, and must then `recheck` before `assume`.
"""

import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.engine.binding import Binding, Refused
from extender.engine.cycle import ActiveCycle
from extender.engine.filtering import (
    UNKNOWN_NODE,
    PostFiltered,
    dry_run,
    review_victims,
    run_filter,
    run_post_filter,
    run_pre_filter,
)
from extender.engine.guard import AttemptError
from extender.engine.scoring import run_pre_score, run_score
from extender.framework.nodes import Nodes
from extender.framework.records import FilterRecord, HookRecord, ScoreRecord, Verdict, discard
from extender.model.node import Node
from extender.model.pod import PodInfo


class Filtered(NamedTuple):
    record: FilterRecord
    feasible: Nodes
    after: PostFiltered = PostFiltered(None, "")
    """What post_filter made of it, if no node is feasible."""


def filter_nodes(
    cycle: ActiveCycle, nodes: Nodes, *, nominated_first: bool = False, post_filter: bool = True
) -> Filtered:
    """pre_filter and filter, and post_filter if nothing passes. Nothing is nominated or evicted before `preempt`.

    With `nominated_first`, a preemptor takes the room that was made for it, whatever the other nodes would score.
    """
    run_pre_filter(cycle)
    if nominated_first and (name := cycle.engine.nominator.node_of(cycle.pod.uid)):
        nominated = nodes.where(nodes.named([name]))
        if len(nominated) and try_node(cycle, nominated[0]).status.is_success:
            nodes = nominated
    cycle.record(record := _filter_around_nominees(cycle, nodes))
    if len(feasible := nodes.where(record.outcomes == 0) if len(record.verdicts) > 1 else nodes) or not post_filter:
        return Filtered(record, feasible)
    return Filtered(record, feasible, run_post_filter(cycle, record))


def preempt(cycle: ActiveCycle, after: PostFiltered) -> None:
    """Hold the nominated room for the pod, and have its victims removed."""
    if after.nominated is not None:
        cycle.engine.nominator.nominate(cycle.pod, after.nominated)
    for victim in after.victims:
        cycle.engine.preemptions.begin(victim, cycle.pod)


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


def assume(cycle: ActiveCycle, node: Node) -> Binding:
    """Count the pod as on the node, and run reserve and permit. The rest is `Binding.finish`, without the lock."""
    binding = Binding(cycle, node)
    binding.reserve()
    binding.permit()
    cycle.engine.nominator.withdraw(cycle.pod, keeping=node.name)
    return binding


def try_node(
    cycle: ActiveCycle, node: Node, without: Sequence[PodInfo] = (), adding: Sequence[PodInfo] = ()
) -> Verdict:
    """What the filters would say about the node with other pods on it, after pre_filter. Nothing changes."""
    if nominees := cycle.engine.nominator.ahead_of(cycle.pod, node.name):
        crowded = dry_run(cycle, node, without, [*adding, *nominees])
        if not crowded.status.is_success:
            return crowded
    # Nominees may never arrive, so the pod's affinity cannot rest on them.
    return dry_run(cycle, node, without, adding)


def check_victims(cycle: ActiveCycle, node: Node, victims: Sequence[PodInfo]) -> Verdict:
    """Whether evicting these pods would let the pod in, with no plugin's veto."""
    verdict = try_node(cycle, node, victims)
    return (review_victims(cycle, node, victims) or verdict) if verdict.status.is_success else verdict


def _filter_around_nominees(cycle: ActiveCycle, nodes: Nodes) -> FilterRecord:
    """As in kube-scheduler, a node's verdict beside its nominees comes before that without them."""
    record, nominator = run_filter(cycle, nodes), cycle.engine.nominator
    if not nominator.by_node:
        return record
    verdicts = list(record.verdicts)
    for position in nodes.named(nominator.by_node).nonzero()[0].tolist():
        nominees = nominator.ahead_of(cycle.pod, (node := nodes[position]).name)
        if nominees and (verdict := dry_run(cycle, node, (), nominees)).status.is_rejected:
            record.outcomes[position] = len(verdicts)
            verdicts.append(verdict)
    return record._replace(verdicts=verdicts)
