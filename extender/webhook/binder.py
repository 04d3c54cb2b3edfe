"""bind."""

import threading

from extender.engine.binding import Binding, Refused
from extender.engine.engine import Engine
from extender.engine.filtering import UNKNOWN_NODE, filter_one, run_pre_filter
from extender.engine.guard import AttemptError
from extender.framework.records import HookRecord, Recorder, discard
from extender.model.pod import Pod, PodInfo, derived_uid
from extender.webhook.attempts import Attempts, Passed
from extender.webhook.inflight import InFlight
from extender.wire.requests import ExtenderBindingArgs

MOST_BINDS = 1000
"""At one time. Each holds a thread, and the server has more than this, so that filter always finds one."""


class Binder:
    def __init__(self, engine: Engine, attempts: Attempts, inflight: InFlight | None) -> None:
        self._engine = engine
        self._attempts = attempts
        self._inflight = inflight
        self._slots = threading.Semaphore(MOST_BINDS)

    def bind(self, args: ExtenderBindingArgs, record: Recorder) -> None:
        if not self._slots.acquire(blocking=False):
            self._settle(args.uid)
            raise AttemptError(f"{MOST_BINDS} binds are waiting already, which is the limit")
        try:
            try:
                binding = self._reserve(args, record)
            finally:
                self._settle(args.uid)
            if binding is not None:
                binding.finish()
                self._attempts.forget(binding.cycle.pod.uid)
        finally:
            self._slots.release()

    def _reserve(self, args: ExtenderBindingArgs, record: Recorder) -> Binding | None:
        """None if the pod is on that node already."""
        offer = self._attempts.passed(args.uid)
        pod = self._identify(args, offer)
        while True:
            with self._engine.cache.lock:
                self._engine.cancel(pod.uid, "a later bind call for the pod replaced this one")
                if (earlier := self._engine.bindings.get(pod.uid)) is None:
                    bound_to = self._engine.cache.pods.bound_node(pod.uid) or pod.node_name
                    if bound_to == args.node:
                        return None
                    if bound_to or not isinstance(pod, Pod):
                        raise AttemptError(f"pod {pod} is already bound to node {bound_to}")
                    return self._hold(pod, args.node, offer, record)
            earlier.ended.wait()  # It is with the API server, and how that ends decides this call.

    def _identify(self, args: ExtenderBindingArgs, offer: Passed | None) -> PodInfo:
        if reason := self._engine.unready():
            raise AttemptError(reason)
        pods = self._engine.cache.pods
        with self._engine.cache.lock:
            known = offer.pod if offer else pods.observed(args.uid)
        if known is not None and (known.namespace, known.name) == (args.namespace, args.name):
            return known
        pod = self._engine.backend.fetch_pod(args.namespace, args.name)
        if args.uid and pod.uid not in (args.uid, derived_uid(pod.namespace, pod.name)):
            raise AttemptError(f"pod {pod} has the UID {pod.uid}, not {args.uid}")
        return pod

    def _hold(self, pod: Pod, node_name: str, offer: Passed | None, record: Recorder) -> Binding:
        """Check the node again and reserve it in one step: other pods may have landed since the filter call."""
        engine = self._engine
        cycle = engine.new_cycle(pod, discard)
        with engine.locked(pod):
            if offer and offer.nodes and not engine.backend.live:
                engine.cache.borrow(offer.nodes)
            if (node := cycle.cluster.node(node_name)) is None:
                raise AttemptError(f"node {node_name} cannot be used: {UNKNOWN_NODE.message}")
            run_pre_filter(cycle)
            verdict = filter_one(cycle, node_name)
            cycle.record = record
            if verdict.status.is_rejected:
                record(HookRecord("recheck", verdict.plugin, verdict.status, [node_name]))
                raise Refused(f"filter, since node {node_name} no longer fits", verdict)
            binding = Binding(cycle, node, engine.bindings)
            binding.reserve()
            binding.permit()
        return binding

    def _settle(self, uid: str) -> None:
        if self._inflight:
            self._inflight.settle(uid)
