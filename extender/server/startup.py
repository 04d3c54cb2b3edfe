"""What the worker does before its first request."""

import gc
import logging

from extender.kube.live import LiveCluster
from extender.server import demo
from extender.server.app import create_app
from extender.server.core import Core
from extender.server.service import Service
from extender.server.settings import ScheduleSettings, Settings
from extender.server.standalone import Standalone

log = logging.getLogger(__name__)


class Running:
    """Implements `Served`."""

    def __init__(self, settings: Settings, url: str) -> None:
        self.service = _service_for(settings, url)
        self.app = create_app(self.service)
        self.service.start()
        gc.freeze()  # The collector need never look at what start-up made.
        for profile in self.service.engine.profiles.values():
            log.info("profile %s: %s", profile.scheduler_name, ", ".join(plugin.name for plugin in profile.plugins))
        backend = self.service.engine.backend
        in_memory = "in memory, so a bind by the plugins changes no real pod"  # A proxied extender's does.
        log.info("cluster: %s", backend.client.server if isinstance(backend, LiveCluster) else in_memory)
        if isinstance(self.service, Service):
            for index, extender in self.service.proxy.extenders.items():
                log.info("proxying extender %d to %s", index, extender.name)
        log.info("listening on %s, recording to %s", url, settings.store)
        if settings.demo and isinstance(self.service, Service):
            print(demo.play(self.service, url), flush=True)

    def drain(self) -> None:
        self.service.drain()

    def stop(self) -> None:
        self.service.stop()


def _service_for(settings: Settings, url: str) -> Core:
    if isinstance(settings, ScheduleSettings):
        return Standalone(settings)
    return Service(demo.settings_for(settings) if settings.demo else settings, url)
