"""Everything that reads a log, run over one that holds odd calls."""

import json
from urllib.parse import quote

from extender.recording.calllog.export import from_line, to_line
from extender.recording.calllog.redaction import redact
from tests.support.commands import invoke


def assert_recorded(service, exchanges):
    """`exchanges` holds each request's body with the response that it got."""
    stored = list(service.service.calls.stream(service.service.calls.id_range()))
    assert [(payload.request, payload.reply, call.status) for call, payload in stored] == [
        (redact(body), redact(response.data), response.status_code) for body, response in exchanges
    ]
    for each in stored:
        assert to_line(*from_line(to_line(*each))) == to_line(*each)


def assert_readable(service, config):
    reader = service.service.calls
    calls, store = reader.calls(), ("--store", reader.path)
    assert service.get("/").status_code == 200
    assert invoke("calls", *store).exit_code == 0
    for call in calls:
        assert service.get(f"/calls/{call.id}").status_code == 200
        assert service.get(f"/api/v1/calls/{call.id}").status_code == 200
    assert invoke("calls", "show", calls[0].id, *store).exit_code == 0
    for namespace, pod in sorted({(call.namespace, call.pod) for call in calls if call.pod}):
        # No cluster allows other names, and neither a path nor a command line can carry them all.
        addressable = (namespace + pod).replace("-", "").isalnum()
        path = f"{quote(namespace, safe='')}/{quote(pod, safe='')}"
        assert service.get(f"/api/v1/results/{path}").status_code < 500
        for attempt in range(1, len(reader.attempts(namespace, pod)) + 1):
            explained = service.get("/api/v1/explain", namespace=namespace, pod=pod, attempt=attempt, node="node-a1")
            assert (explained.status_code, explained.json["pod"]) == (200, pod)
            if addressable:
                assert service.get(f"/pods/{path}", attempt=attempt).status_code == 200
        if addressable:
            assert invoke("explain", *store, "--", f"{namespace}/{pod}").exit_code == 0
    examined = invoke("doctor", config, *store, "-o", "json")
    assert examined.exit_code == (json.loads(examined.stdout)["errors"] > 0)
