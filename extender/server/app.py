"""The Flask application of each command that listens."""

import gc
import logging

from flask import Flask, Response
from werkzeug.exceptions import HTTPException

from extender.errors import InputError
from extender.kube.live import LiveCluster
from extender.recording.calllog.reader import CallReader
from extender.server import api as recordings
from extender.server import verbs
from extender.server.api import error_response
from extender.server.pages import routes as pages
from extender.server.pages.routes import add_routes
from extender.server.probes import add_metrics_route, add_probe_routes
from extender.server.verbs import add_proxy_routes
from extender.service import demo
from extender.service.process import Process
from extender.service.schedule import ScheduleProcess
from extender.service.serve import ServeProcess
from extender.service.settings import ScheduleSettings, Settings
from extender.wire.protocol import MAX_BODY_BYTES

log = logging.getLogger(__name__)


def create_app(service: Process) -> Flask:
    app = Flask(__name__, static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = MAX_BODY_BYTES
    if isinstance(service, ServeProcess):
        verbs.add_routes(app, service)
        add_proxy_routes(app, service)
    for add in (recordings.add_routes, add_probe_routes, add_metrics_route):
        add(app, service)
    pages.add_routes(app, service.calls)

    @app.errorhandler(HTTPException)
    def refused(error: HTTPException) -> Response:
        response = error_response(error.code or 500, error.description or error.name)
        response.headers.extend((key, value) for key, value in error.get_headers() if key == "Allow")
        return response

    @app.errorhandler(InputError)
    def log_unreadable(error: InputError) -> Response:
        return error_response(503, str(error))

    return app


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
        if isinstance(self.service, ServeProcess):
            for index, extender in self.service.proxy.extenders.items():
                log.info("proxying extender %d to %s", index, extender.name)
        log.info("listening on %s, recording to %s", url, settings.store)
        if settings.demo and isinstance(self.service, ServeProcess):
            print(demo.play(self.service, url), flush=True)

    def drain(self) -> None:
        self.service.drain()

    def stop(self) -> None:
        self.service.stop()


def _service_for(settings: Settings, url: str) -> Process:
    if isinstance(settings, ScheduleSettings):
        return ScheduleProcess(settings)
    return ServeProcess(demo.settings_for(settings) if settings.demo else settings, url)


class Browsing:
    """Implements `Served`."""

    def __init__(self, reader: CallReader, url: str) -> None:
        self.app = Flask(__name__, static_folder=None)
        add_routes(self.app, reader)
        log.info("listening on %s, showing %s", url, reader.path)

    def drain(self) -> None:
        """No page waits for anything."""

    def stop(self) -> None:
        """Nothing stays open between pages."""
