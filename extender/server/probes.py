"""Liveness and readiness."""

from flask import Flask, Response

from extender.server.core import Core
from extender.server.responses import error_response, json_response


def add_routes(app: Flask, service: Core) -> None:
    @app.get("/healthz")
    def healthz() -> Response:
        hang = service.watchdog.hang
        return error_response(503, hang) if hang else json_response(service.health())

    @app.get("/readyz")
    def readyz() -> Response:
        reason = service.engine.unready()
        return error_response(503, reason) if reason else json_response({"status": "ok"})
