"""Putting the parts of `serve` together."""

import logging
import time
from collections.abc import Callable

from extender import assembly, proxy
from extender.cluster.manifests import read_manifests
from extender.errors import InputError
from extender.recording.calllog.call import Call, Payload
from extender.service.process import Process, connect
from extender.service.settings import Settings
from extender.webhook.webhook import Webhook
from extender.wire.protocol import EXTENDER_NAME, VERBS, Answer

log = logging.getLogger(__name__)


class ServeProcess(Process):
    """Creating it raises InputError for anything that is wrong with the settings."""

    def __init__(self, settings: Settings, url: str | None = None) -> None:
        profiles = assembly.extender_profiles(settings.profile, settings.plugins)
        if settings.kubeconfig or settings.in_cluster:
            engine = assembly.live_engine(profiles, connect(settings), max_age=settings.max_cache_seconds)
        else:
            engine = assembly.memory_engine(profiles, read_manifests(settings.cluster))
            if settings.cluster and not engine.backend.has_nodes:
                log.warning("--cluster holds no Node, so nodes are known only from requests that send them whole")
        super().__init__(engine, settings)
        self.webhook = Webhook(self.engine, self.results, settings.max_score)
        self.proxy = proxy.Service([])
        if settings.proxy:
            try:
                self.proxy = proxy.Service.from_file(settings.proxy, self.reflector, results=self.results, own_url=url)
            except InputError:
                self.log.close()
                raise
            if not self.proxy.extenders:
                log.warning("%s has no extender to proxy", settings.proxy)
        self.traffic.expect(EXTENDER_NAME, VERBS)
        for extender in self.proxy.extenders.values():
            self.traffic.expect(extender.name, extender.config.verbs)

    def stop(self) -> None:
        super().stop()
        self.proxy.close()

    def call(self, verb: str, body: bytes) -> Answer:
        """Answer with the Python plugins."""
        return self._recorded(EXTENDER_NAME, verb, body, lambda: self.webhook.answer(verb, body))

    def forward(self, index: int, verb: str, body: bytes) -> Answer:
        """Answer with someone else's extender."""

        def produce() -> Answer:
            (reply, failure, error), subject, records = self.proxy.forward(index, verb, body)
            return Answer(reply.status, reply.body, error, failure, subject, records, reply.headers)

        return self._recorded(self.proxy.name_of(index), verb, body, produce)

    def refuse(self, extender: str, verb: str, refusal: Answer) -> Answer:
        """Record a call whose request could not be taken in."""
        return self._recorded(extender, verb, b"", lambda: refusal)

    def _recorded(self, extender: str, verb: str, body: bytes, produce: Callable[[], Answer]) -> Answer:
        """The answer is in the log before anyone can act on it."""
        began, timer = time.time(), time.perf_counter()
        self.traffic.in_progress.append(None)
        try:
            answer = produce()
        finally:
            self.traffic.in_progress.pop()
        milliseconds = round((time.perf_counter() - timer) * 1000, 3)
        call = Call(
            None, began, verb, extender, *answer.subject, answer.status, milliseconds, answer.error, answer.failure
        )
        self.traffic.count(call)
        own_entry = self.proxy.own_entry if extender == EXTENDER_NAME else None
        records = [*answer.records, own_entry] if own_entry else answer.records
        self.log.append(call, Payload(body, answer.body, records))
        return answer
