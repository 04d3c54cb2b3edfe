"""What explain, doctor, replay and call make of `serve --decide`."""

import inspect
import json

import pytest

from extender import Plugin
from tests.support.commands import invoke, invoke_json
from tests.support.controlplane import extender_entry, scheduler_config
from tests.support.recordings import CoolNodes, heated, proxying
from tests.support.service import sent_pod, write_cluster

NODES = heated(a=10, b=10, c=50, d=90)
COOL = ("--plugin", "cool.py:CoolNodes")
OURS = extender_entry("http://127.0.0.1:8888", prioritizeVerb="", bindVerb="")


class Ledger(Plugin):
    def reserve(self, cycle, node): ...


def decide(service, name="web"):
    [chosen] = service.fitting(sent_pod(name, cpu=0.1), *"abcd")
    return chosen


def diagnosis(tmp_path, *entries, **fields):
    config = json.dumps(scheduler_config(extenders=entries, **fields))
    _, report = invoke_json("doctor", "-", "--store", tmp_path / "calls.db", stdin=config)
    return {each["code"] for each in report["findings"]}


@pytest.fixture(autouse=True)
def plugin_file(tmp_path, monkeypatch):
    (tmp_path / "cool.py").write_text("from extender import Plugin, Status\n" + inspect.getsource(CoolNodes))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def service(tmp_path):
    with proxying(
        tmp_path, {"filter": lambda _: {"NodeNames": []}}, cluster=NODES, plugins=[CoolNodes], decide=True
    ) as it:
        yield it


def test_explain_shows_the_whole_decision(service, tmp_path):
    chosen = decide(service)
    [other] = {"a", "b"} - {chosen}
    _, found = invoke_json("explain", "web", "--store", tmp_path / "calls.db", "--node", other)
    assert f"goes to {chosen}: it was chosen, drawn at random from the 2 best of 3" in found["sentence"]
    assert [(each["rank"], each["sent"]) for each in found["nodes"]] == [(1, None), (1, None), (3, None), (None, None)]
    assert "the tie was broken at random" in found["node"]["answer"]
    assert "added their scores" not in str(found["caveats"])
    assert "2 nodes tied for first" in invoke("explain", "web", "--store", tmp_path / "calls.db").stdout
    assert "drawn at random from the 2 best of 3" in service.get("/pods/default/web").text


def test_a_later_filter_that_strands_a_pod_is_named(service, tmp_path):
    chosen = decide(service)
    entries = OURS, {"urlPrefix": service.names[0], "filterVerb": "filter", "nodeCacheCapable": True}
    assert "later-filter" in diagnosis(tmp_path, *entries)
    service.post("/api/v1/extender/filter/0", {"Pod": sent_pod("web"), "NodeNames": [chosen]})
    assert diagnosis(tmp_path, *entries) == {"stranded-pod", "node-sampling"}
    page = service.get("/pods/default/web").text
    assert (f"and then {service.names[0]} rejected it" in page, "unrecorded" in page) == (True, False)


def test_doctor_finds_only_what_deciding_puts_out_of_play(service, tmp_path):
    def weighing(weight):
        return [{"plugins": {"score": {"enabled": [{"name": "NodeResourcesFit", "weight": weight}]}}}]

    decide(service)
    assert diagnosis(tmp_path, OURS, profiles=weighing(1)) == set()
    assert diagnosis(tmp_path, OURS, profiles=weighing(5)) == {"scoring-unused"}
    scorer = {"urlPrefix": "http://a.test", "prioritizeVerb": "p", "weight": 1}
    assert diagnosis(tmp_path, scorer, OURS) == {"prioritize-unused"}


def test_doctor_finds_hooks_that_need_a_bind_verb(tmp_path):
    with proxying(tmp_path, {"filter": dict}, cluster=NODES, plugins=[Ledger], decide=True) as service:
        decide(service)
    assert diagnosis(tmp_path, OURS) == {"hooks-never-run"}
    assert diagnosis(tmp_path, OURS | {"bindVerb": "bind"}) == set()


def test_a_replay_follows_the_recorded_ties_and_sees_another_choice(service, tmp_path):
    for number in range(20):
        decide(service, f"web-{number}")
    words = "replay", "--store", tmp_path / "calls.db", "--decide", *COOL, "--cluster"
    _, report = invoke_json(*words, tmp_path / "cluster.json")
    assert (report["replayed"], report["changed"]) == (20, 0)
    _, report = invoke_json(*words, write_cluster(tmp_path / "cooler.json", heated(a=70, b=70, c=0, d=90)))
    assert [(each["aspect"], each["after"]) for each in report["changes"][0]["differences"]] == [("choice", "c")]


def test_call_shows_the_totals_and_calls_no_loser_rejected(tmp_path):
    words = "call", "filter", write_cluster(tmp_path / "a.json", [*NODES, sent_pod("web")]), "--decide", *COOL
    _, result = invoke_json(*words)
    assert ([each["node"] for each in result["totals"]], result["rejected"][0]["nodes"]) == (["a", "b", "c"], ["d"])
    assert "drawn at random from the 2 best; 3 of 4 nodes fit" in invoke(*words).stdout
