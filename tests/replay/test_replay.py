import json
import subprocess

import pytest

from extender.testing import node, pod
from tests.support.commands import complaint, invoke, invoke_json
from tests.support.controlplane import extender_entry, scheduler_config
from tests.support.server import COMMAND, run
from tests.support.service import ZONE, bind_args, sent_pod, spread_over_zones, write_cluster
from tests.support.upstream import Raw, Upstream
from tests.support.waiting import free_port

WEB = sent_pod("web")
REQUESTS = {
    "filter": {"Pod": WEB, "NodeNames": ["a", "b"]},
    "prioritize": {"Pod": WEB, "NodeNames": ["a", "b"]},
    "preempt": {"Pod": WEB, "NodeNameToMetaVictims": {"a": {"Pods": [{"UID": "u"}]}}},
    "bind": bind_args(WEB, "a"),
}
ONLY_A = {"NodeNames": ["a"], "FailedNodes": {"b": "no"}}


def route(reply):
    return reply if isinstance(reply, Raw) else lambda _: reply


def victims(*uids):
    return {"NodeNameToMetaVictims": {"a": {"Pods": [{"UID": uid} for uid in uids]}}}


@pytest.fixture
def theirs():
    with Upstream({"/filter": route(ONLY_A), "/bind": route({})}) as upstream:
        yield upstream


@pytest.fixture
def proxy(local, theirs, tmp_path):
    entries = [extender_entry(theirs.url), extender_entry(f"{theirs.url}/second")]
    (tmp_path / "a.json").write_text(json.dumps(scheduler_config(extenders=entries)))
    service = local(proxy=tmp_path / "a.json")
    service.record = lambda verb, index=0, **fields: service.post(
        f"/api/v1/extender/{verb}/{index}", REQUESTS[verb] | fields
    )
    service.replay = ("replay", "--store", service.service.calls.path, "--url", theirs.url)
    return service


@pytest.mark.parametrize(
    ("verb", "before", "after", "expected"),
    [
        ("filter", {"NodeNames": ["a", "b"]}, {"nodenames": ["b", "a"], "error": None, "extra": 1}, []),
        ("filter", ONLY_A, {"Nodes": {"items": [node("a")]}, "FailedNodes": {"b": "no"}}, []),
        ("filter", None, {"NodeNames": []}, []),
        ("filter", ONLY_A, {"NodeNames": ["a", "b"]}, [("feasible", "rejected: no", "fits", ["b"])]),
        ("filter", ONLY_A, {"NodeNames": ["a"]}, [("reason", "rejected: no", "rejected", ["b"])]),
        (
            "filter",
            ONLY_A,
            ONLY_A | {"FailedAndUnresolvableNodes": {"b": "no"}},
            [("reason", "rejected: no", "unresolvable: no", ["b"])],
        ),
        ("filter", ONLY_A, {"Error": "oops"}, [("error", "no error", "oops", [])]),
        ("filter", {"Error": "one"}, {"Error": "two"}, [("error", "one", "two", [])]),
        ("filter", {"Error": "boom (a.py, line 3)"}, {"Error": "boom (a.py, line 4)"}, []),
        ("filter", Raw.reply(b"at 10:00", 500), Raw.reply(b"at 11:00", 500), []),
        ("filter", Raw.reply(b"", 500), Raw.reply(b"x", 400), [("error", "status 500", "status 400: x", [])]),
        ("prioritize", [{"Host": "a", "Score": 3}], [{"host": "b", "score": 0}, {"host": "a", "score": 3}], []),
        ("prioritize", None, [{"Host": name, "Score": 2} for name in "ba"], [("score", 0, 2, ["a", "b"])]),
        ("preempt", victims("u", "v"), victims("v", "u"), []),
        ("preempt", victims("u"), victims("u", "v"), [("victims", "evicts u", "evicts u, v", ["a"])]),
        ("preempt", victims("u"), {}, [("victims", "evicts u", "no candidate", ["a"])]),
    ],
)
def test_outcomes_are_compared_and_not_bytes(proxy, theirs, verb, before, after, expected):
    theirs.routes[f"/{verb}"] = route(before)
    proxy.record(verb)
    theirs.routes[f"/{verb}"] = route(after)
    status, report = invoke_json(*proxy.replay)
    assert [tuple(each.values()) for change in report["changes"] for each in change["differences"]] == expected
    assert (status, report["replayed"], theirs.received[0].body) == (len(expected), 1, theirs.received[1].body)


def test_bind_is_sent_only_when_asked_for(proxy, theirs):
    proxy.record("bind")
    assert "only with --bind" in complaint(*proxy.replay)
    assert "also needs --bind" in complaint(*proxy.replay, "--verb", "bind")
    proxy.record("filter")
    theirs.received.clear()
    assert "Skipped 1 call: bind is sent only with --bind." in invoke(*proxy.replay).stdout
    assert invoke(*proxy.replay, "--bind").exit_code == 0
    assert [each.path for each in theirs.received] == ["/filter", "/bind", "/filter"]


def test_several_extenders_need_one_to_be_chosen_and_verbs_go_where_the_flags_say(proxy, theirs):
    theirs.routes["/second/filter"] = route({"NodeNames": ["b"]})
    for index in (0, 1, 7):
        proxy.record("filter", index)
    assert f"choose one with --extender: {theirs.url}, {theirs.url}/second" in complaint(*proxy.replay)
    assert "it has no extender third" in complaint(*proxy.replay, "--extender", "third")
    assert invoke(*proxy.replay, "--extender", theirs.url).exit_code == 0
    assert invoke(*proxy.replay, "--extender", "second").exit_code == 1
    assert invoke(*proxy.replay, "--extender", "second", "--filter-verb", "second/filter").exit_code == 0


def test_calls_can_be_chosen_and_a_choice_of_none_does_not_pass(proxy):
    assert "nothing to replay" in complaint(*proxy.replay)
    for number in range(40):
        proxy.record("filter", Pod=sent_pod(f"web-{number % 20}"))
    proxy.post("/api/v1/extender/bind/0", b"{}")
    choices = {(): 40, ("--pod", "web-1"): 2, ("--pod", "default/web-1"): 2, ("--last", 3): 2}
    assert {flags: invoke_json(*proxy.replay, *flags)[1]["replayed"] for flags in choices} == choices
    assert invoke_json(*proxy.replay, "--last", 2, "--bind")[1]["skipped"] == {"unreadable": 1}
    assert "did you mean default/web-19?" in complaint(*proxy.replay, "--pod", "default/wbe-19")
    assert "no call matches" in complaint(*proxy.replay, "--verb", "preempt")


def test_a_change_is_shown_as_text_with_its_redaction_and_latency(proxy, theirs):
    secret = sent_pod("web")
    secret["spec"]["containers"][0]["env"] = [{"name": "KEY", "value": "secret"}]
    proxy.record("filter", Pod=secret)
    theirs.routes["/filter"] = route({"NodeNames": ["a"], "FailedNodes": {"b": "[red]\x1b[2J\n"}})
    output = invoke(*proxy.replay).stdout
    for part in ("default/web", "#1 (redacted)", "rejected: no → rejected: [red]\\x1b[2J\\n", "1 request had been"):
        assert part in output
    [verb] = invoke_json(*proxy.replay)[1]["verbs"]
    assert verb["recordedMs"]["median"] == proxy.get("/api/v1/calls/1").json["durationMs"]
    assert verb["replayedMs"]["median"] > 0


def test_an_extender_that_is_not_there_is_bad_input_and_no_change(proxy):
    proxy.record("filter")
    assert "cannot connect" in complaint(*proxy.replay, "--url", f"http://127.0.0.1:{free_port()}")


def test_binds_in_process_bring_a_stateful_plugin_to_the_same_answers(local, tmp_path):
    nodes = [node(name, {ZONE: name}) for name in "ab"]
    service = local(*nodes, pod("other", node="a"))
    for number in range(3):
        web = sent_pod(f"web-{number}", **spread_over_zones())
        assert service.bind(web, service.fitting(web, "a", "b")[0]) == ""
    words = ("replay", "--store", service.service.calls.path, "--plugin", "PodTopologySpread")
    assert "need the nodes from --cluster" in complaint(*words)
    words += ("--cluster", write_cluster(tmp_path / "cluster.json", nodes))
    assert invoke_json(*words)[1]["changedPods"] == ["default/web-1"]
    assert invoke_json(*words, "--bind")[0] == 0


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("", "say whom to ask"),
        ("--url http://127.0.0.1:1 --plugin NodeName", "--plugin is for plugins in this process"),
        ("--url http://127.0.0.1:1 --cluster .", "--cluster is for plugins in this process"),
        ("--plugin NodeName --filter-verb f", "--filter-verb needs --url"),
        ("--url http://127.0.0.1:1 --follow", "--follow must change nothing"),
        ("--plugin NodeName --bind --follow", "--follow must change nothing"),
        ("--url localhost:1", "is not a URL"),
        ("--plugin NodeNmae", "did you mean NodeName?"),
    ],
)
def test_flags_that_contradict_each_other_are_refused(flags, said):
    assert said in complaint("replay", *flags.split())


def test_follow_refuses_an_unknown_extender_at_once(proxy):
    proxy.record("filter")
    done = run(*proxy.replay[:3], "--plugin", "NodeName", "--follow", "--extender", "nope")
    assert (done.returncode, "it has no extender nope" in done.stderr) == (2, True)


def test_follow_names_no_extender_if_no_call_has_reached_one(proxy):
    proxy.record("filter", index=9)
    words = [*COMMAND, *proxy.replay[:3], "--plugin", "NodeName", "--follow"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as follower:
        follower.stdout.readline()
        follower.terminate()
        assert follower.stdout.readline() == "No change in 0 calls.\n"
