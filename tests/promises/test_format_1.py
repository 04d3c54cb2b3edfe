"""`format-1/` holds a log as the first release wrote it. Every release must read it, so it is never made anew."""

import json
import math
import shutil
from pathlib import Path

import pytest

from extender.testing import node
from tests.support.commands import invoke
from tests.support.service import LocalService, sent_pod, table

FOLDER = Path(__file__).with_name("format-1")


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def exported(store):
    result = invoke("calls", "export", "--store", store)
    assert result.exit_code == 0, result.output
    return json_lines(result.stdout)


def readings(service):
    """Each call's results, then each attempt's explanation without its advice, which may be reworded."""
    calls = service.get("/api/v1/calls").json["items"]
    for call in calls:
        yield {"id": call["id"], "results": service.get(f"/api/v1/calls/{call['id']}").json["results"]}
    for namespace, pod in sorted({(call["namespace"], call["pod"]) for call in calls if call["pod"]}):
        for attempt in range(service.get("/api/v1/explain", namespace=namespace, pod=pod).json["attempts"]):
            found = service.get("/api/v1/explain", namespace=namespace, pod=pod, attempt=attempt + 1).json
            yield {key: value for key, value in found.items() if key not in ("warnings", "caveats")}


def as_far_as(pinned, value):
    """The value without the keys that a later release has added."""
    if isinstance(pinned, dict) and isinstance(value, dict):
        return {key: as_far_as(pinned[key], each) for key, each in value.items() if key in pinned}
    if isinstance(pinned, list) and isinstance(value, list) and len(pinned) == len(value):
        return list(map(as_far_as, pinned, value))
    return value


@pytest.fixture
def calls():
    return json_lines((FOLDER / "calls.jsonl").read_text())


@pytest.fixture(params=["copied", "imported"])
def store(request, tmp_path):
    path = tmp_path / "calls.db"
    if request.param == "copied":
        shutil.copyfile(FOLDER / "calls.db", path)
    else:
        assert invoke("calls", "import", FOLDER / "calls.jsonl", "--store", path).exit_code == 0
    return path


@pytest.fixture
def service(store):
    # With any limit on age, the fixture's calls would one day be pruned at start-up.
    with LocalService(store.parent, node("new"), store_max_seconds=math.inf) as running:
        yield running


def test_the_fixture_holds_every_kind_of_record_and_of_call(calls):
    kinds = {"entry", "scheduler", "hook", "filter", "postfilter", "score", "selection", "note"}
    assert {record["kind"] for call in calls for record in call["results"]} == kinds
    for own in (True, False):
        verbs = {call["verb"] for call in calls if (call["extender"] == "kube-extender") == own}
        assert verbs == {"filter", "prioritize", "preempt", "bind"}
    failures = {"", "error", "bad-request", "status", "unparsable", "dropped", "not-found"}
    assert {call["failure"] for call in calls} == failures
    assert {call["redacted"] for call in calls} == {True, False}
    assert {type(call["request"]) for call in calls} == {type(call["reply"]) for call in calls} == {str, dict}


def test_every_call_comes_back_with_its_bodies_and_records(store, calls):
    assert as_far_as(calls, exported(store)) == calls


def test_the_results_and_explanations_are_those_of_the_first_release(service):
    pinned = json_lines((FOLDER / "readings.jsonl").read_text())
    assert as_far_as(pinned, list(readings(service))) == pinned
    results = service.results("web")
    assert table(results, "filter-result")["hot"]["Heat"] == "node(s) were too hot"
    assert table(results, "permit-result-timeout") == {"Heat": "30s"}
    assert results["example.com/season"] == "été ☀"


def test_every_call_and_pod_has_its_page(service, calls):
    paths = {f"/calls/{call['id']}" for call in calls} | {"/"}
    paths |= {f"/pods/{call['namespace']}/{call['pod']}" for call in calls if call["pod"]}
    assert {path: service.get(path).status_code for path in paths} == dict.fromkeys(paths, 200)


def test_new_calls_are_added_after_the_old_ones(service, store, calls):
    assert service.fitting(sent_pod("later"), "new") == ["new"]
    *old, new = exported(store)
    assert as_far_as(calls, old) == calls
    assert (new["id"], new["pod"], json.loads(new["reply"])["NodeNames"]) == (calls[-1]["id"] + 1, "later", ["new"])
