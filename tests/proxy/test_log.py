import json
from contextlib import closing

import pytest

from extender.recording.calllog.reader import CallReader
from extender.recording.calllog.writer import CallLog
from extender.recording.recorder import Recording
from extender.recording.results import LoggedResults
from extender.results import ResultStore
from extender.testing import node
from tests.support.commands import invoke
from tests.support.service import sent_pod, table
from tests.support.upstream import Raw

A, B, ADDED = (f"0000000{digit}-0000-4000-8000-000000000000" for digit in "abc")
NAMES = {"NodeNames": ["a", "b"]}


def victims(**by_node):
    return {"NodeNameToMetaVictims": {name: {"Pods": [{"UID": uid} for uid in uids]} for name, uids in by_node.items()}}


@pytest.mark.parametrize(
    ("verb", "offer", "answer", "failure"),
    [
        ("filter", NAMES, {"NodeNames": ["a"]}, ""),
        ("filter", NAMES, {"NodeNames": ["a", "z"]}, "unknown-node"),
        ("filter", {"Nodes": {"items": [node("a")]}}, {"Nodes": {"items": [node("z")]}, "NodeNames": ["z"]}, ""),
        ("preempt", victims(a=[A], b=[B]), victims(a=[A, ADDED]), ""),
        ("preempt", victims(a=[A], b=[B]), victims(a=[A], b=[]), "no-victims"),
        ("preempt", victims(a=[A], b=[B]), victims(a=[B]), "unknown-victim"),
        ("preempt", victims(a=[A], b=[B]), victims(a=["default/low"]), "unknown-victim"),
    ],
)
def test_a_reply_that_kube_scheduler_refuses_fails_in_the_log_alone(
    tmp_path, stack, upstream, service, verb, offer, answer, failure
):
    body, heard, log = json.dumps(answer).encode(), [], stack.enter_context(closing(CallLog(tmp_path / "calls.db")))
    server, args = upstream({"/v": Raw.reply(body)}), {"Pod": sent_pod("web"), **offer}
    proxy = service({"urlPrefix": server.url, f"{verb}Verb": "v"})

    assert proxy.forward(0, verb, args, Recording(proxy.results, log, heard.append))[:4] == (200, body, "", "")
    assert getattr(proxy, verb)(0, args) == answer
    assert [call.failure for call in heard] == [failure]
    assert ("default/web" in invoke("calls", "--failed", "--store", log.path).stdout) == bool(failure)
    logged = LoggedResults(ResultStore(), CallReader(log.path)).get_stored_result(args["Pod"])
    assert table(logged, f"extender-{verb}-result") == {server.url: answer}
