"""filter, prioritize and preempt."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from extender.engine.cycle import SUCCESS, ActiveCycle
from extender.engine.engine import Engine
from extender.engine.filtering import UNKNOWN_NODE, dry_run, review_victims, run_filter, run_post_filter, run_pre_filter
from extender.engine.scoring import on_scale, run_pre_score, run_score, totals
from extender.framework.nodes import Mask, Nodes
from extender.framework.records import FilterRecord, HookRecord, Recorder, Verdict
from extender.framework.status import Status
from extender.model.node import Node
from extender.webhook.attempts import Attempts
from extender.webhook.inflight import InFlight
from extender.wire import replies
from extender.wire.requests import ExtenderArgs, ExtenderPreemptionArgs, Victims

_NO_CLUSTER = Status.unresolvable(
    "node(s) were unknown to the extender (it needs --kubeconfig or --cluster to look up names)"
)
_CACHE = "NodeCache"
"""Stands for a plugin's name in the results of a node that no plugin saw."""


class Chooser:
    def __init__(self, engine: Engine, attempts: Attempts, inflight: InFlight | None, max_score: int) -> None:
        self._engine = engine
        self._attempts = attempts
        self._inflight = inflight
        self._max_score = max_score

    def filter(self, args: ExtenderArgs, record: Recorder) -> bytes:
        pod, sent = args.pod, [each.node for each in args.nodes or ()]
        self._engine.cancel(pod.uid, "a later attempt to schedule the pod replaced this one")
        self._attempts.forget(pod.uid)
        cycle = self._engine.new_cycle(pod, record)
        self._engine.backend.meet(pod)
        if self._inflight:
            self._inflight.wait_for_others(pod, patiently=cycle.profile.reads_pods)
        with self._engine.locked(pod):
            nodes, known = self._candidates(args.names, sent)
            run_pre_filter(cycle)
            filtered = run_filter(cycle, nodes)
            passed = filtered.outcomes == 0
            if not passed.any():
                run_post_filter(cycle, filtered)
            else:
                self._attempts.keep(cycle, sent)
                if self._inflight:
                    self._inflight.expect(pod)
        failed, unresolvable = replies.failed_nodes(filtered)
        if len(nodes) < len(known):
            unresolvable |= self._report_unknown(list(compress(args.names, ~known)), record)
            known[known] = passed
            passed = known
        if args.nodes is None:
            return replies.names_reply(list(compress(args.names, passed.tolist())), failed, unresolvable)
        return replies.nodes_reply((each.json for each in compress(args.nodes, passed.tolist())), failed, unresolvable)

    def prioritize(self, args: ExtenderArgs, record: Recorder) -> bytes:
        pod, offer = args.pod, self._attempts.passed(args.pod.uid)
        cycle = self._attempts.take_cycle(pod)
        # The nodes that filter rejected are still part of the cluster.
        sent = [*(offer.nodes if offer else ()), *(each.node for each in args.nodes or ())]
        with self._engine.locked(pod):
            nodes, known = self._candidates(args.names, sent)
            if cycle is None:
                cycle = self._engine.new_cycle(pod, record)
                run_pre_filter(cycle)
            cycle.record = record
            scores = np.zeros(len(known), np.int64)
            if len(nodes) and cycle.profile.weights:
                total = totals(run_score(cycle, nodes, run_pre_score(cycle, nodes)))
                scores[known] = on_scale(total, cycle.profile.weights, self._max_score)
        if self._inflight:
            self._inflight.expect(pod)
        return replies.prioritize_reply(args.names, scores.tolist())

    def preempt(self, args: ExtenderPreemptionArgs, record: Recorder) -> bytes:
        cycle = self._engine.new_cycle(args.pod, record)
        with self._engine.locked(args.pod):
            self._candidates([], [])
            run_pre_filter(cycle)
            kept = {name: victims for name, victims in args.victims.items() if self._would_help(cycle, name, victims)}
        return replies.preempt_reply(kept)

    def _would_help(self, cycle: ActiveCycle, node_name: str, victims: Victims) -> bool:
        if (node := cycle.cluster.node(node_name)) is None:
            # With no cluster, the full nodes are never sent to us. That alone must not switch preemption off.
            indifferent = not self._engine.backend.has_nodes and not _has_a_say(cycle)
            verdict = Verdict("", SUCCESS) if indifferent else Verdict(_CACHE, UNKNOWN_NODE)
        else:
            placed = self._engine.cache.pods.placed
            pods = victims.pods if victims.pods is not None else [placed[uid] for uid in victims.uids if uid in placed]
            verdict = dry_run(cycle, node, pods)
            if verdict.status.is_success:
                verdict = review_victims(cycle, node, pods) or verdict
        cycle.record(HookRecord("preempt", verdict.plugin, verdict.status, [node_name]))
        return verdict.status.is_success

    def _candidates(self, names: list[str], sent: Sequence[Node]) -> tuple[Nodes, Mask]:
        """The nodes that the cache knows, and which of the names they are."""
        cache = self._engine.cache
        if sent or self._engine.backend.has_nodes:
            cache.borrow(sent)
        rows = cache.table.find(names)
        known = rows >= 0
        return Nodes(cache.view, rows[known]), known

    def _report_unknown(self, names: list[str], record: Recorder) -> dict[str, str]:
        status = UNKNOWN_NODE if self._engine.backend.has_nodes else _NO_CLUSTER
        record(FilterRecord(names, (), [Verdict("", SUCCESS), Verdict(_CACHE, status)], np.ones(len(names), np.int32)))
        return dict.fromkeys(names, status.message)


def _has_a_say(cycle: ActiveCycle) -> bool:
    """Whether any plugin could keep this pod off a node, now that pre_filter has run."""
    at = cycle.profile.at
    judges = (cycle.pre_filtered.get(plugin) for plugin in (*at["pre_filter"], *at["filter"]))
    return bool(at["review_victims"]) or any(result != Status.skip() for result in judges)
