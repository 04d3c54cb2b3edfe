import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given

from extender import InputError
from extender.wire.requests import RequestReader
from extender.wire.results import read_result, read_subject
from tests.properties.corpus import DEFAULT_PLUGINS, DEMO, FULL_POD, REQUESTS, ROOT, SAMPLES
from tests.properties.mutation import drawn, examples, mutated_json
from tests.properties.readers import assert_readable, assert_recorded
from tests.support.service import LocalService

pytestmark = pytest.mark.usefixtures("no_tracebacks")

READERS = {"filter": "nodes_args", "prioritize": "nodes_args", "preempt": "preempt_args", "bind": "bind_args"}


def odd_requests(*verbs):
    return drawn(lambda random: [(verb, mutated_json(random, random.choice(REQUESTS[verb]))) for verb in verbs])


def demo_service(folder):
    return LocalService(Path(folder), cluster=[DEMO], plugins=DEFAULT_PLUGINS)


def send(service, verb, body):
    response = service.post(f"/{verb}", body)
    assert response.status_code in ((200, 400) if verb in ("filter", "bind") else (200, 400, 422)), response.text
    if response.status_code != 200:
        assert response.json["Error"]
    elif not (reply := read_result(verb, response.data)).error and verb != "bind":
        args = getattr(RequestReader(), READERS[verb])(body)
        if verb == "filter":
            assert {*reply.feasible(True), *reply.failed, *reply.unresolvable} == set(args.names)
        elif verb == "prioritize":
            assert [name for name, score in reply.scores if 0 <= score <= 10] == args.names
        else:
            assert all(kept.uids == args.victims[name].uids for name, kept in reply.victims.items())
    return response


@examples(25)
@given(odd_requests(*[*REQUESTS] * 10))
def test_any_request_is_answered_or_refused_and_the_next_pod_is_still_scheduled(requests):
    with tempfile.TemporaryDirectory() as folder, demo_service(folder) as service:
        assert_recorded(service, [(body, send(service, verb, body)) for verb, body in requests])
        assert service.call("filter", **SAMPLES["filter"])["Error"] == ""
        assert len(service.call("prioritize", **SAMPLES["prioritize"])) == len(SAMPLES["prioritize"]["NodeNames"])


@examples(10)
@given(odd_requests(*[*REQUESTS] * 2))
def test_a_log_of_odd_requests_can_be_explained_shown_and_examined(requests):
    with tempfile.TemporaryDirectory() as folder, demo_service(folder) as service:
        for verb, body in requests:
            send(service, verb, body)
        assert_readable(service, ROOT / "config/scheduler.yaml")


@examples(100)
@given(odd_requests(*REQUESTS))
def test_the_proxy_files_a_request_under_the_same_pod_as_the_plugins_do(requests):
    for verb, body in requests:
        subject = read_subject(verb, body)
        try:
            args = getattr(RequestReader(), READERS[verb])(body)
        except InputError as error:
            assert str(error)
        else:
            pod = args if verb == "bind" else args.pod
            assert subject[:2] == (pod.namespace, pod.name)


@pytest.mark.parametrize("verb", REQUESTS)
def test_the_unchanged_requests_get_past_every_check(tmp_path, verb):
    with demo_service(tmp_path) as service:
        for manifest in (SAMPLES["filter"]["Pod"], FULL_POD):
            assert service.fitting(manifest, "node-b1") == ["node-b1"]
        for request in REQUESTS[verb]:
            response = send(service, verb, json.dumps(request).encode())
            assert (response.status_code, read_result(verb, response.data).error) == (200, "")
