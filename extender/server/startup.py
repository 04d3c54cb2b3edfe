"""What the worker does before its first request."""

import gc
import logging

from extender.kube.live import LiveCluster
from extender.server import demo
from extender.server.app import create_app
from extender.server.service import Service
from extender.server.settings import Settings

log = logging.getLogger(__name__)


class Running:
    """Implements `Served`."""

    def __init__(self, settings: Settings, url: str) -> None:
        self.service = Service(demo.settings_for(settings) if settings.demo else settings, url)
        self.app = create_app(self.service)
        self.service.start()
        gc.freeze()  # The collector need never look at what start-up made.
        for profile in self.service.engine.profiles.values():
            log.info("profile %s: %s", profile.scheduler_name, ", ".join(plugin.name for plugin in profile.plugins))
        backend = self.service.engine.backend
        cluster = (
            backend.client.server if isinstance(backend, LiveCluster) else "in memory, so a bind changes no real pod"
        )
        log.info("cluster: %s", cluster)
        for index, extender in self.service.proxy.extenders.items():
            log.info("proxying extender %d to %s", index, extender.name)
        log.info("listening on %s, recording to %s", url, settings.store)
        if settings.demo:
            print(demo.play(self.service, url), flush=True)

    def drain(self) -> None:
        self.service.engine.drain()

    def stop(self) -> None:
        self.service.stop()
