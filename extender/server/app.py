"""The Flask application."""

from flask import Flask, Response
from werkzeug.exceptions import HTTPException

from extender.errors import InputError
from extender.server import metrics, probes, proxying, recordings, verbs
from extender.server.core import Core
from extender.server.pages import routes as pages
from extender.server.responses import error_response
from extender.server.service import Service
from extender.wire.limits import MAX_BODY_BYTES


def create_app(service: Core) -> Flask:
    app = Flask(__name__, static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = MAX_BODY_BYTES
    if isinstance(service, Service):
        verbs.add_routes(app, service)
        proxying.add_routes(app, service)
    for routes in (recordings, probes, metrics):
        routes.add_routes(app, service)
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
