"""The routes that kube-scheduler calls."""

from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from flask import Flask, Response, request
from werkzeug.exceptions import RequestEntityTooLarge
from werkzeug.http import HTTP_STATUS_CODES

from extender.server.responses import JSON
from extender.server.service import Service
from extender.wire.answer import EXTENDER_NAME, VERBS, Answer
from extender.wire.limits import MAX_BODY_BYTES

TOO_LARGE = Answer.refusal(413, f"the request is larger than the limit of {MAX_BODY_BYTES >> 20} MiB")


def add_routes(app: Flask, service: Service) -> None:
    def answer(verb: str) -> Response:
        body = read_body()
        given = (
            service.recorded(EXTENDER_NAME, verb, b"", lambda: TOO_LARGE) if body is None else service.call(verb, body)
        )
        return Response(given.body, given.status, content_type=JSON)

    for verb in VERBS:
        app.add_url_rule(f"/{verb}", verb, answer, methods=["POST"], defaults={"verb": verb})
    app.wsgi_app = _with_shortcut(app.wsgi_app, service)  # type: ignore[method-assign,assignment]


def _with_shortcut(routes: WSGIApplication, service: Service) -> WSGIApplication:
    """Answer a call in kube-scheduler's own form without a request context, which costs a sixth of a pod's time."""
    verbs = {f"/{verb}": verb for verb in VERBS}

    def respond(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        verb, length = verbs.get(environ["PATH_INFO"]), environ.get("CONTENT_LENGTH", "")
        if not (verb and environ["REQUEST_METHOD"] == "POST" and length.isdecimal() and int(length) <= MAX_BODY_BYTES):
            return routes(environ, start_response)
        given = service.call(verb, environ["wsgi.input"].read(int(length)))
        headers = [("Content-Type", JSON), ("Content-Length", str(len(given.body)))]
        start_response(f"{given.status} {HTTP_STATUS_CODES[given.status]}", headers)
        return [given.body]

    return respond


def read_body() -> bytes | None:
    """None if it is over the limit. When the length is declared, that is known without reading any of it."""
    if (length := request.content_length) is not None:
        return None if length > MAX_BODY_BYTES else request.input_stream.read(length)
    try:
        body = request.get_data(cache=False)
    except RequestEntityTooLarge:
        return None
    return body if len(body) < MAX_BODY_BYTES else None
