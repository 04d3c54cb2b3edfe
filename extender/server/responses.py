"""JSON responses."""

import msgspec
from flask import Response

from extender.wire.replies import error_reply

JSON = "application/json"


def json_response(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, content_type=JSON)


def error_response(status: int, message: str) -> Response:
    return Response(error_reply(message), status, content_type=JSON)
