"""The routes that kube-scheduler calls."""

from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from flask import Blueprint, Response, request
from werkzeug.exceptions import RequestEntityTooLarge
from werkzeug.http import HTTP_STATUS_CODES

from extender.schedconfig.extenders import PROXY_PATH
from extender.server.api import JSON
from extender.service.serve import Verbs
from extender.wire.protocol import MAX_BODY_BYTES, VERBS, Failure, Reply

_TOO_LARGE = Reply.failed(
    413, Failure.BAD_REQUEST, f"the request is larger than the limit of {MAX_BODY_BYTES >> 20} MiB"
)


class _Untouched(Response):
    """Adds no content type to a proxied reply that had none."""

    default_mimetype = None


def blueprint(verbs: Verbs) -> Blueprint:
    routes, verb_part = Blueprint("verbs", __name__), f"<any({', '.join(VERBS)}):verb>"

    @routes.post(f"/{verb_part}")
    @routes.post(f"{PROXY_PATH}{verb_part}/<int:index>")
    def answer(verb: str, index: int | None = None) -> Response:
        reply = verbs.answer(verb, _read_body(), index)
        return _Untouched(reply.body, reply.status, reply.headers)

    return routes


def with_shortcut(routes: WSGIApplication, verbs: Verbs) -> WSGIApplication:
    """Answer a call in kube-scheduler's own form without a request context, which costs a sixth of a pod's time."""
    paths = {f"/{verb}": verb for verb in VERBS}

    def respond(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        verb, length = paths.get(environ["PATH_INFO"]), environ.get("CONTENT_LENGTH", "")
        if not (verb and environ["REQUEST_METHOD"] == "POST" and length.isdecimal() and int(length) <= MAX_BODY_BYTES):
            return routes(environ, start_response)
        given = verbs.answer(verb, _whole(environ["wsgi.input"].read(int(length)), int(length)))
        headers = [("Content-Type", JSON), ("Content-Length", str(len(given.body)))]
        start_response(f"{given.status} {HTTP_STATUS_CODES[given.status]}", headers)
        return [given.body]

    return respond


def _read_body() -> bytes | Reply:
    """The body, or its refusal. A declared length over the limit is refused without reading anything."""
    if (length := request.content_length) is not None:
        return _TOO_LARGE if length > MAX_BODY_BYTES else _whole(request.input_stream.read(length), length)
    try:
        body = request.get_data(cache=False)
    except RequestEntityTooLarge:
        return _TOO_LARGE
    return body if len(body) < MAX_BODY_BYTES else _TOO_LARGE


def _whole(body: bytes, length: int) -> bytes | Reply:
    if len(body) < length:
        return Reply.failed(400, Failure.BAD_REQUEST, f"the request ended after {len(body)} of its {length} bytes")
    return body
