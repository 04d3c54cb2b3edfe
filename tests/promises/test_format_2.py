"""`format-2/` holds a log with the cluster's history, as it was first written. It is never made anew."""

import json
import math
import shutil
from pathlib import Path

import pytest

from extender.recording.calllog.reader import CallReader
from extender.testing import node
from tests.promises.test_format_1 import as_far_as, exported, json_lines
from tests.support.commands import invoke
from tests.support.history import States
from tests.support.service import LocalService, sent_pod

FOLDER = Path(__file__).with_name("format-2")


def states(store):
    calls = CallReader(store)
    for call in calls.calls():
        state = States(calls).at_call(call)
        objects = [
            [each["kind"], each["metadata"]["name"], each["metadata"]["resourceVersion"]] for each in state.objects
        ]
        yield {"id": call.id, "assumed": state.assumed, "objects": sorted(objects)}


@pytest.fixture(params=["copied", "imported"])
def store(request, tmp_path):
    path = tmp_path / "calls.db"
    if request.param == "copied":
        shutil.copyfile(FOLDER / "calls.db", path)
    else:
        assert invoke("calls", "import", FOLDER / "calls.jsonl", "--store", path).exit_code == 0
    return path


def test_every_call_and_object_comes_back(store):
    pinned = json_lines((FOLDER / "calls.jsonl").read_text())
    assert as_far_as(pinned, exported(store)) == pinned


def test_each_call_has_the_state_that_it_had(store):
    assert list(states(store)) == json_lines((FOLDER / "states.jsonl").read_text())


def test_it_takes_new_calls_and_keeps_its_history(store):
    before = invoke("snapshot", "--store", store).stdout
    with LocalService(store.parent, node("new"), store_max_seconds=math.inf) as service:
        assert service.fitting(sent_pod("later"), "new") == ["new"]
        service.service.log.tidy()
    assert CallReader(store).calls()[-1].pod == "later"
    assert invoke("snapshot", "--store", store).stdout == before
    assert {each["metadata"]["name"] for each in json.loads(before)["items"] if each["kind"] == "Pod"} == {
        "web",
        "late",
    }
