"""Liveness and readiness."""

from flask import Flask, Response

from extender.server.responses import error_response, json_response
from extender.server.service import Service


def add_routes(app: Flask, service: Service) -> None:
    @app.get("/healthz")
    def healthz() -> Response:
        # A log that cannot be written is reported here, but is no reason to restart what schedules pods.
        return json_response(
            {"status": "ok", "unrecordedCalls": service.log.failures, "recordingError": service.log.error}
        )

    @app.get("/readyz")
    def readyz() -> Response:
        reason = service.engine.unready()
        return error_response(503, reason) if reason else json_response({"status": "ok"})
