"""Putting the parts together."""

import logging
import time
from collections.abc import Callable

from extender import assembly, proxy
from extender.calllog.call import Call, Payload
from extender.calllog.reader import CallReader
from extender.calllog.writer import CallLog, Retention
from extender.cluster.manifests import read_manifests
from extender.kube.client import ApiClient
from extender.reflector import Reflector
from extender.results import ResultStore
from extender.schedconfig.profiles import ProfileConfig, read_profiles
from extender.server.settings import Settings
from extender.webhook.webhook import Webhook
from extender.wire.answer import EXTENDER_NAME, Answer

log = logging.getLogger(__name__)


class Service:
    """Creating it raises InputError for anything that is wrong with the settings."""

    def __init__(self, settings: Settings, url: str | None = None) -> None:
        configs = read_profiles(settings.profile) if settings.profile else [ProfileConfig()]
        plugins = settings.plugins or ([] if settings.profile else ["PodTopologySpread"])
        profiles = assembly.build_profiles(configs, plugins, assembly.BEHIND_KUBE_SCHEDULER)
        if settings.kubeconfig or settings.in_cluster:
            client = ApiClient.from_kubeconfig(settings.kubeconfig) if settings.kubeconfig else ApiClient.in_cluster()
            self.engine = assembly.live_engine(profiles, client)
        else:
            self.engine = assembly.memory_engine(profiles, read_manifests(settings.cluster))
            if settings.cluster and not self.engine.backend.has_nodes:
                log.warning("--cluster holds no Node, so nodes are known only from requests that send them whole")
        self.results = ResultStore({name: weight for profile in profiles for name, weight in profile.weights.items()})
        self.webhook = Webhook(self.engine, self.results, settings.max_score)
        self.reflector = Reflector(self.engine.backend) if settings.annotate else None
        if self.reflector:
            self.reflector.add_result_store(self.results, "PluginResultStoreKey")
        self.proxy = proxy.Service([])
        if settings.proxy:
            self.proxy = proxy.Service.from_file(settings.proxy, self.reflector, results=self.results, own_url=url)
            if not self.proxy.extenders:
                log.warning("%s has no extender to proxy", settings.proxy)
        retention = Retention(settings.store_max_bytes, settings.store_max_seconds)
        self.log = CallLog(settings.store, retention, redacting=settings.redact)
        self.calls = CallReader(settings.store)

    def start(self) -> None:
        self.engine.start()
        self.log.start()
        if self.reflector:
            self.reflector.start()

    def stop(self) -> None:
        if self.reflector:
            self.reflector.stop()
        self.engine.stop()
        self.proxy.close()
        self.log.close()

    def call(self, verb: str, body: bytes) -> Answer:
        """Answer with the Python plugins."""
        return self.recorded(EXTENDER_NAME, verb, body, lambda: self.webhook.answer(verb, body))

    def forward(self, index: int, verb: str, body: bytes) -> Answer:
        """Answer with someone else's extender."""

        def produce() -> Answer:
            (reply, failure, error), subject, records = self.proxy.forward(index, verb, body)
            return Answer(reply.status, reply.body, error, failure, subject, records, reply.headers)

        return self.recorded(self.proxy.name_of(index), verb, body, produce)

    def recorded(self, extender: str, verb: str, body: bytes, produce: Callable[[], Answer]) -> Answer:
        """The answer is in the log before anyone can act on it."""
        began, timer = time.time(), time.perf_counter()
        answer = produce()
        milliseconds = round((time.perf_counter() - timer) * 1000, 3)
        call = Call(
            None, began, verb, extender, *answer.subject, answer.status, milliseconds, answer.error, answer.failure
        )
        self.log.append(call, Payload(body, answer.body, answer.records))
        return answer
