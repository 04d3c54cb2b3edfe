"""Putting the parts of `serve` together."""

import logging

from prometheus_client import Counter, Gauge, Summary

from extender import assembly, proxy
from extender.cluster.manifests import read_manifests
from extender.errors import InputError
from extender.recording.recorder import CallRecorder
from extender.service import demo
from extender.service.process import Process, connect
from extender.service.settings import Settings
from extender.webhook.verbs import Webhook
from extender.wire.protocol import EXTENDER_NAME, VERBS, Reply

log = logging.getLogger(__name__)


class ServeProcess(Process):
    """Creating it raises InputError for anything that is wrong with the settings."""

    verbs: "Verbs"

    def __init__(self, settings: Settings, url: str | None = None) -> None:
        profiles = assembly.extender_profiles(settings.profile, settings.plugins)
        files = [demo.CLUSTER] if settings.demo else settings.cluster
        source = connect(settings) if settings.kubeconfig or settings.in_cluster else read_manifests(files)
        engine = assembly.make_engine(profiles, source, max_age=settings.max_cache_seconds)
        if files and not engine.backend.has_nodes:
            log.warning("--cluster holds no Node, so nodes are known only from requests that send them whole")
        super().__init__(engine, settings, url)
        try:
            self.verbs = Verbs(self)
        except InputError:
            self.log.close()
            raise

    def announce(self) -> None:
        for index, extender in self.verbs.proxy.extenders.items():
            log.info("proxying extender %d to %s", index, extender.name)
        super().announce()
        if self.settings.demo:
            print(demo.play(self.engine, self.verbs.webhook, str(self.url)), flush=True)

    def stop(self) -> None:
        super().stop()
        self.verbs.proxy.close()


class Verbs:
    """The Python plugins, and the proxied extenders by index."""

    def __init__(self, process: Process) -> None:
        settings, metrics = process.settings, process.metrics
        self._process = process
        self.proxy = proxy.Service([])
        if settings.proxy:
            self.proxy = proxy.Service.from_file(
                settings.proxy, process.reflector, results=process.results, own_url=process.url
            )
            if not self.proxy.extenders:
                log.warning("%s has no extender to proxy", settings.proxy)
        self.webhook = Webhook(process.engine, process.recording, settings.max_score, self.proxy.own_entry)
        metrics.expect(EXTENDER_NAME, VERBS)
        for extender in self.proxy.extenders.values():
            metrics.expect(extender.name, extender.config.verbs)
        self._in_progress = metrics.add(Gauge, "calls_in_progress", "Calls that have no answer yet.")
        self._waits = metrics.add(Summary, "settle_wait_seconds", "Time that filter waited for the last pod to land.")
        self._timeouts = metrics.add(Counter, "settle_timeouts", "Settle waits that ran out.")
        if self.webhook.inflight:
            self.webhook.inflight.listener = self._count_wait

    def answer(self, verb: str, request: bytes | Reply, index: int | None = None) -> Reply:
        """With the plugins, or with the extender at `index`. A request that could not be taken in is its refusal."""
        process = self._process
        if isinstance(request, Reply):
            name = EXTENDER_NAME if index is None else self.proxy.name_of(index)
            return CallRecorder(process.recording, process.engine.clock, name, verb).finish(b"", request)
        with self._in_progress.track_inprogress():
            if index is None:
                return self.webhook.answer(verb, request)
            return self.proxy.forward(index, verb, request, process.recording)

    def _count_wait(self, seconds: float, ran_out: bool) -> None:
        self._waits.observe(seconds)
        self._timeouts.inc(ran_out)
