"""The routes that read what was recorded."""

import msgspec
from flask import Flask, Response, request
from marshmallow import EXCLUDE, Schema, ValidationError, fields, validate

from extender.calllog.reader import LARGEST_ID
from extender.errors import field_errors
from extender.results.annotations import render
from extender.server.core import Core
from extender.server.logged_results import results_of
from extender.server.responses import error_response, json_response
from extender.wire.answer import VERBS

MOST_CALLS = 1000


class _CallsQuery(Schema):
    namespace = fields.String()
    pod = fields.String()
    verb = fields.String(validate=validate.OneOf(VERBS))
    after = fields.Integer(validate=validate.Range(0, LARGEST_ID))
    limit = fields.Integer(validate=validate.Range(min=1), load_default=100)


def add_routes(app: Flask, service: Core) -> None:
    @app.get("/api/v1/results/<namespace>/<pod>")
    def results(namespace: str, pod: str) -> Response:
        named = {"metadata": {"namespace": namespace, "name": pod}}
        found = service.results.get_stored_result(named) | service.logged_results.get_stored_result(named)
        return json_response(found) if found else error_response(404, f"there are no results for pod {namespace}/{pod}")

    @app.get("/api/v1/calls")
    def calls() -> Response:
        try:
            query = _CallsQuery().load({key: value for key, value in request.args.items() if value}, unknown=EXCLUDE)
        except ValidationError as error:
            return error_response(400, field_errors(error.messages))
        query["limit"] = min(query["limit"], MOST_CALLS)
        return json_response({"items": [call.as_json() for call in service.calls.calls(**query)]})

    @app.get(f"/api/v1/calls/<int(max={LARGEST_ID}):call_id>")
    def call(call_id: int) -> Response:
        if (found := service.calls.call(call_id)) is None:
            return error_response(404, f"there is no call {call_id}; it may have been pruned")
        summary, payload = found
        records = results_of(summary, payload)
        bodies = {"request": _embedded(payload.request), "reply": _embedded(payload.reply)}
        return json_response(summary.as_json() | bodies | {"results": render(records) if records else {}})


def _embedded(body: bytes) -> msgspec.Raw | str:
    """A body as the JSON that it is, or else as text."""
    try:
        return msgspec.json.decode(body.decode(), type=msgspec.Raw)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return body.decode(errors="replace")
