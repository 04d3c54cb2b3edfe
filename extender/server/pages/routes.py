"""The pages."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

from flask import Flask, Response, request, send_from_directory
from marshmallow import EXCLUDE, Schema, ValidationError, fields, validate

from extender.errors import InputError, field_errors
from extender.explain.overview import recent_pods, recent_traffic
from extender.explain.pods import NotRecorded, PodHistory
from extender.recording.calllog.reader import LARGEST_ID, CallReader
from extender.server.api import add_export_routes
from extender.server.pages import views
from extender.server.pages.views import page

_STATIC = Path(__file__).with_name("static")


class _Query(Schema):
    q = fields.String()
    before = fields.Integer(validate=validate.Range(0, LARGEST_ID))
    attempt = fields.Integer()
    node = fields.String()
    rejection = fields.Integer(validate=validate.Range(min=0))
    page = fields.Integer(validate=validate.Range(min=1))


def add_routes(app: Flask, reader: CallReader) -> None:
    add_export_routes(app, reader)

    @app.get("/")
    @_with_query
    def pods_page(query: dict[str, Any]) -> Response:
        search, before = query.get("q", ""), query.get("before", 0)
        traffic = [] if search or before else recent_traffic(reader)
        charts = [(each, views.Chart.of(each)) for each in traffic]
        return page("pods.html", found=recent_pods(reader, search, before), charts=charts, search=search, before=before)

    @app.get("/pods/<namespace>/<path:pod>")
    @_with_query
    def pod_page(query: dict[str, Any], namespace: str, pod: str) -> Response:
        history = PodHistory(reader, namespace, pod)
        found = history.explain(query.get("attempt", -1), query.get("node", ""))
        attempts = views.attempts_around(history, found.attempt)
        table = views.NodeTable.of(found, query.get("rejection"), query.get("page", 1))
        return page("pod.html", found=found, attempts=attempts, table=table)

    @app.get(f"/calls/<int(max={LARGEST_ID - 1}):call_id>")
    @_with_query
    def call_page(query: dict[str, Any], call_id: int) -> Response:
        if (found := reader.call(call_id)) is None:
            raise NotRecorded(f"there is no call {call_id}; it may have been pruned")
        call, payload = found
        attempts = reader.attempts(call.namespace, call.pod) if call.pod else []
        attempt = next((number for number, each in enumerate(attempts, 1) if call_id in each.ids), None)
        return page("call.html", call=call, attempt=attempt, parts=views.sections_of(payload))

    @app.get("/static/<name>")
    def page_asset(name: str) -> Response:
        return send_from_directory(_STATIC, name)


def _with_query(view: Callable[..., Response]) -> Callable[..., Response]:
    """Reads the query string, and shows as a page whatever goes wrong."""

    @wraps(view)
    def respond(**path: Any) -> Response:
        try:
            given = {key: value.strip() for key, value in request.args.items() if value.strip()}
            return view(_Query().load(given, unknown=EXCLUDE), **path)
        except ValidationError as error:
            return page("error.html", 400, title="Bad address", message=field_errors(error.messages), matches=[])
        except NotRecorded as error:
            return page("error.html", 404, title="Not on record", message=error.message, matches=error.matches)
        except InputError as error:
            return page("error.html", 503, title="The call log cannot be read", message=str(error), matches=[])

    return respond
