"""The four verbs, from request bytes to a recorded reply. There always is one."""

import logging
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import numpy as np

from extender.engine import steps
from extender.engine.cycle import SUCCESS, ActiveCycle
from extender.engine.engine import Engine
from extender.engine.filtering import UNKNOWN_NODE, run_pre_filter
from extender.engine.guard import AttemptError, InvalidPodError
from extender.engine.scoring import on_scale, totals
from extender.errors import ClusterError, InputError
from extender.framework.nodes import Mask, Nodes
from extender.framework.records import EntryRecord, FilterRecord, HookRecord, Recorder, Verdict
from extender.framework.status import Status
from extender.model.node import Node
from extender.recording.recorder import CallRecorder, Recording
from extender.webhook.attempts import Attempts
from extender.webhook.binder import Binder
from extender.webhook.inflight import InFlight
from extender.wire import replies
from extender.wire.protocol import EXTENDER_NAME, MAX_EXTENDER_SCORE, Failure, Reply, error_reply
from extender.wire.requests import ExtenderArgs, ExtenderBindingArgs, ExtenderPreemptionArgs, RequestReader, Victims

log = logging.getLogger(__name__)

_NO_CLUSTER = Status.unresolvable(
    "node(s) were unknown to the extender (it needs --kubeconfig or --cluster to look up names)"
)
_CACHE = "NodeCache"
"""Stands for a plugin's name in the results of a node that no plugin saw."""


class Webhook:
    """`entry` is ours in the scheduler's configuration, if that is known."""

    def __init__(
        self,
        engine: Engine,
        recording: Recording,
        max_score: int = MAX_EXTENDER_SCORE,
        entry: EntryRecord | None = None,
    ) -> None:
        self._engine = engine
        self._recording = recording
        self._max_score = max_score
        self._entry = entry
        self._attempts = Attempts()
        engine.cache.listeners.append(self._attempts.on_change)
        self.inflight = InFlight() if engine.backend.live and engine.cache.needs.reads_pods else None
        if self.inflight:
            engine.cache.listeners.append(self.inflight.on_change)
        self._binder = Binder(engine, self._attempts, self.inflight)
        reader = RequestReader()
        self._verbs: dict[str, tuple[Callable[[bytes], Any], Callable[[Any, Recorder], bytes]]] = {
            "filter": (reader.nodes_args, self._filter),
            "prioritize": (reader.nodes_args, self._prioritize),
            "preempt": (reader.preempt_args, self._preempt),
            "bind": (reader.bind_args, self._bind),
        }

    def answer(self, verb: str, body: bytes) -> Reply:
        call = CallRecorder(self._recording, self._engine.clock, EXTENDER_NAME, verb)
        return call.finish(body, self._reply(call, body), self._entry)

    def _reply(self, call: CallRecorder, body: bytes) -> Reply:
        read, run = self._verbs[call.verb]
        try:
            args = read(body)
        except InputError as error:
            return Reply.failed(400, Failure.BAD_REQUEST, str(error))
        pod = args if isinstance(args, ExtenderBindingArgs) else args.pod
        call.join_attempt(pod.namespace, pod.name, pod.uid)
        try:
            return Reply(200, run(args, call))
        except InvalidPodError as error:
            return Reply.of_error(call.verb, str(error), 422)
        except (AttemptError, ClusterError) as error:
            return Reply.of_error(call.verb, str(error))
        except Exception as error:
            log.exception("the %s call for %s/%s failed", call.verb, pod.namespace, pod.name)
            return Reply.of_error(call.verb, f"kube-extender failed: {type(error).__name__}: {error}")

    def _filter(self, args: ExtenderArgs, record: Recorder) -> bytes:
        engine, pod, sent = self._engine, args.pod, [each.node for each in args.nodes or ()]
        engine.cancel(pod.uid, "a later attempt to schedule the pod replaced this one")
        self._attempts.forget(pod.uid)
        cycle = engine.new_cycle(pod, record)
        engine.backend.meet(pod)
        if self.inflight:
            self.inflight.wait_for_others(pod, patiently=cycle.profile.reads_pods)
        with engine.locked(pod):
            nodes, known = self._candidates(args.names, sent)
            filtered = steps.filter_nodes(cycle, nodes)
            if not len(filtered.feasible):
                steps.preempt(cycle, filtered.after._replace(nominated=None))
            else:
                self._attempts.keep(cycle, sent)
                if self.inflight:
                    self.inflight.expect(pod)
        failed, unresolvable = replies.failed_nodes(filtered.record)
        if len(nodes) < len(known):
            unresolvable |= self._report_unknown(list(compress(args.names, ~known)), record)
        if args.nodes is None:
            return replies.names_reply(replies.passed_nodes(filtered.record), failed, unresolvable)
        known[known] = filtered.record.outcomes == 0
        return replies.nodes_reply((each.json for each in compress(args.nodes, known.tolist())), failed, unresolvable)

    def _prioritize(self, args: ExtenderArgs, record: Recorder) -> bytes:
        pod, passed = args.pod, self._attempts.passed(args.pod.uid)
        filtered = self._attempts.take_cycle(pod)
        # The nodes that filter rejected are still part of the cluster.
        sent = [*(passed.nodes if passed else ()), *(each.node for each in args.nodes or ())]
        with self._engine.locked(pod):
            nodes, known = self._candidates(args.names, sent)
            if filtered:
                cycle = filtered.recorded_by(record)
            else:
                run_pre_filter(cycle := self._engine.new_cycle(pod, record))
            scores = np.zeros(len(known), np.int64)
            if len(nodes) and (weights := cycle.profile.weights):
                scores[known] = on_scale(totals(steps.score_nodes(cycle, nodes)), weights, self._max_score)
        if self.inflight:
            self.inflight.expect(pod)
        return replies.prioritize_reply(args.names, scores.tolist())

    def _preempt(self, args: ExtenderPreemptionArgs, record: Recorder) -> bytes:
        cycle = self._engine.new_cycle(args.pod, record)
        with self._engine.locked(args.pod):
            self._candidates([], [])
            run_pre_filter(cycle)
            kept = {name: victims for name, victims in args.victims.items() if self._would_help(cycle, name, victims)}
        return replies.preempt_reply(kept)

    def _bind(self, args: ExtenderBindingArgs, record: Recorder) -> bytes:
        self._binder.bind(args, record)
        return error_reply("")

    def _would_help(self, cycle: ActiveCycle, node_name: str, victims: Victims) -> bool:
        if (node := cycle.cluster.node(node_name)) is None:
            # With no cluster, the full nodes are never sent to us. That alone must not switch preemption off.
            indifferent = not self._engine.backend.has_nodes and not _has_a_say(cycle)
            verdict = Verdict("", SUCCESS) if indifferent else Verdict(_CACHE, UNKNOWN_NODE)
        else:
            placed = self._engine.cache.pods.placed
            pods = victims.pods if victims.pods is not None else [placed[uid] for uid in victims.uids if uid in placed]
            verdict = steps.check_victims(cycle, node, pods)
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
