"""What `serve` and `schedule` have in common: an engine, and the record of what it decides."""

from collections.abc import Mapping

from extender.engine.engine import Engine
from extender.engine.guard import HookTimes
from extender.engine.profile import score_weights
from extender.kube.client import ApiClient
from extender.recording.calllog.reader import CallReader
from extender.recording.calllog.writer import CallLog, Retention
from extender.recording.results import LoggedResults
from extender.reflector import Reflector
from extender.results import ResultStore
from extender.service.metrics import Traffic
from extender.service.settings import Settings
from extender.service.watchdog import Census, Watchdog


class Process:
    def __init__(self, engine: Engine, settings: Settings) -> None:
        self.engine = engine
        self.results = ResultStore(score_weights(engine.profiles.values()))
        retention = Retention(settings.store_max_bytes, settings.store_max_seconds)
        self.log = CallLog(settings.store, retention, redacting=settings.redact)
        self.calls = CallReader(settings.store)
        self.logged_results = LoggedResults(self.results, self.calls)
        self.reflector = Reflector(engine.backend) if settings.annotate else None
        if self.reflector:
            self.reflector.add_result_store(self.results, "PluginResultStoreKey")
            self.reflector.add_result_store(self.logged_results, "CallLogKey")
        self.traffic = Traffic()
        self.hook_times = engine.hook_times = HookTimes()
        self.census = Census(engine, self.queue_depths)
        self.watchdog = Watchdog(engine.cache, self.hook_times, self.census, settings.max_hook_seconds)

    def start(self) -> None:
        self.engine.start()
        self.log.start()
        self.watchdog.start()
        if self.reflector:
            self.reflector.start()

    def drain(self) -> None:
        self.engine.drain()

    def stop(self) -> None:
        if self.reflector:
            self.reflector.stop()
        self.engine.stop()
        self.watchdog.stop()
        self.log.close()

    def queue_depths(self) -> Mapping[str, int]:
        """It may wait for the cycle; the census does not."""
        return {}

    def health(self) -> dict[str, object]:
        # A log that cannot be written is reported here, but is no reason to restart what schedules pods.
        return {"status": "ok", "unrecordedCalls": self.log.failures, "recordingError": self.log.error}


def connect(settings: Settings) -> ApiClient:
    return ApiClient.from_kubeconfig(settings.kubeconfig) if settings.kubeconfig else ApiClient.in_cluster()
