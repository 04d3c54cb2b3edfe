"""One entry point for the four verbs, which always has an answer."""

import logging
from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import Any, NamedTuple

from extender.engine.engine import Engine
from extender.engine.guard import AttemptError
from extender.errors import ClusterError, InputError
from extender.framework.records import Recorder
from extender.model.pod import Pod
from extender.results.store import ResultStore
from extender.webhook.attempts import Attempts
from extender.webhook.binder import Binder
from extender.webhook.inflight import InFlight
from extender.webhook.verbs import Chooser
from extender.wire.protocol import EXTENDER_NAME, Answer, Subject
from extender.wire.replies import error_reply
from extender.wire.requests import ExtenderBindingArgs, RequestReader

log = logging.getLogger(__name__)

_READ_ON_DEMAND = ("node_affinity", "spread_constraints", "raw")


class _Verb(NamedTuple):
    read: Callable[[bytes], Any]
    run: Callable[[Any, Recorder], bytes]
    error_status: int
    """kube-scheduler shows an `Error` on the pod only with status 200, and only two of the replies have that field."""


class Webhook:
    def __init__(self, engine: Engine, results: ResultStore, max_score: int = 10) -> None:
        self._engine = engine
        self._results = results
        self.inflight: InFlight | None = None
        attempts, reader = Attempts(), RequestReader()
        engine.cache.listeners.append(attempts.on_change)
        if engine.backend.live and engine.cache.needs.reads_pods:
            self.inflight = InFlight()
            engine.cache.listeners.append(self.inflight.on_change)
        chooser = Chooser(engine, attempts, self.inflight, max_score)
        self._binder = Binder(engine, attempts, self.inflight)
        self._verbs = {
            "filter": _Verb(reader.nodes_args, chooser.filter, 200),
            "prioritize": _Verb(reader.nodes_args, chooser.prioritize, 500),
            "preempt": _Verb(reader.preempt_args, chooser.preempt, 500),
            "bind": _Verb(reader.bind_args, self._bind, 200),
        }

    def answer(self, verb: str, body: bytes) -> Answer:
        read, run, error_status = self._verbs[verb]
        try:
            args = read(body)
        except InputError as error:
            return Answer.refusal(400, str(error))
        pod = args if isinstance(args, ExtenderBindingArgs) else args.pod
        trace = self._results.trace(pod.namespace, pod.name, pod.uid, EXTENDER_NAME, verb)
        subject = Subject(pod.namespace, pod.name, pod.uid, trace.attempt.number)
        try:
            with trace:
                return Answer(200, run(args, trace), subject=subject, records=trace.records)
        except (AttemptError, ClusterError) as error:
            message = str(error)
            if error_status != 200 and isinstance(pod, Pod) and message.endswith(tuple(self._faults(pod))):
                error_status = 422
        except Exception as error:
            log.exception("the %s call for %s/%s failed", verb, pod.namespace, pod.name)
            message = f"kube-extender failed: {type(error).__name__}: {error}"
        return Answer(error_status, error_reply(message), message, "error", subject, trace.records)

    def _faults(self, pod: Pod) -> Iterator[str]:
        """What is wrong with the pod itself. Some of it shows only when a plugin reads that part, and then fails."""
        if pod.defect:
            yield pod.defect
        readers: list[Callable[[Pod], object]] = list(map(attrgetter, _READ_ON_DEMAND))
        for read in (self._engine.profile_for, *readers):
            try:
                read(pod)
            except (AttemptError, InputError) as error:
                yield str(error)

    def _bind(self, args: ExtenderBindingArgs, record: Recorder) -> bytes:
        self._binder.bind(args, record)
        return error_reply("")
