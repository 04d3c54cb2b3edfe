import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest

from extender import Plugin, PreFilterResult, Status
from extender.testing import node
from tests.support.service import sent_pod, table

WEB = sent_pod("web")


class Talkative(Plugin):
    def pre_filter(self, cycle):
        cycle.note("example.com/mood", "fine")
        return PreFilterResult(["a", "b"])

    def filter(self, cycle, node):
        return Status.unschedulable("not b") if node.name == "b" else None

    def post_filter(self, cycle, rejected):
        return None

    def score(self, cycle, node):
        return 12.5


@pytest.fixture
def service(local):
    service = local(node("a"), node("b"), plugins=[Talkative])
    service.fitting(WEB, "a", "b")
    service.call("prioritize", Pod=WEB, NodeNames=["a"])
    service.bind(WEB, "a")
    service.fitting(sent_pod("db", namespace="data"), "b")
    service.post("/bind", b"not JSON \xff")
    return service


@pytest.mark.parametrize(
    ("query", "ids"),
    [
        ({}, [1, 2, 3, 4, 5]),
        ({"namespace": "", "pod": "", "verb": "", "after": "", "limit": ""}, [1, 2, 3, 4, 5]),
        ({"namespace": "data"}, [4]),
        ({"pod": "web", "verb": "bind"}, [3]),
        ({"after": 2, "limit": 2}, [3, 4]),
        ({"after": 4, "limit": 10**30}, [5]),
        ({"pod": "it's"}, []),
    ],
)
def test_calls_are_listed_oldest_first_and_can_be_narrowed(service, query, ids):
    assert [each["id"] for each in service.get("/api/v1/calls", **query).json["items"]] == ids


def test_one_call_comes_with_its_request_reply_and_results(service):
    call = service.get("/api/v1/calls/2").json
    subject = {"namespace": "default", "pod": "web", "uid": "uid-web"}
    assert call.items() >= {"id": 2, "verb": "prioritize", "extender": "kube-extender", **subject}.items()
    assert (call["status"], call["error"], call["reply"]) == (200, "", [{"Host": "a", "Score": 1}])
    assert call["request"] == {"Pod": WEB, "NodeNames": ["a"]}
    assert table(call["results"], "score-result") == {"a": {"Talkative": "12.5"}}
    assert call["durationMs"] > 0
    assert datetime.fromisoformat(call["time"]) <= datetime.now(UTC)


def test_a_malformed_request_is_recorded_as_text(service):
    call = service.get("/api/v1/calls/5").json
    assert (call["status"], call["request"], call["reply"]) == (400, "not JSON \ufffd", {"Error": call["error"]})


@pytest.mark.parametrize(
    ("path", "query", "status", "named"),
    [
        ("/api/v1/calls", {"limit": "many"}, 400, "limit"),
        ("/api/v1/calls", {"limit": 0}, 400, "limit"),
        ("/api/v1/calls", {"after": 2**63}, 400, "after"),
        ("/api/v1/calls", {"verb": "score"}, 400, "verb"),
        ("/api/v1/calls/6", {}, 404, "no call 6"),
        (f"/api/v1/calls/{2**63}", {}, 404, "not found"),
        ("/api/v1/results/default/db", {}, 404, "default/db"),
        ("/filter", {}, 405, "method"),
    ],
)
def test_a_bad_query_gets_a_json_error(service, path, query, status, named):
    reply = service.get(path, **query)
    assert reply.status_code == status
    assert named in reply.json["Error"]


@pytest.mark.parametrize("pod", [("web", "default"), ("db", "data")])
def test_results_are_the_same_after_a_restart(service, local, pod):
    assert service.results(*pod)["example.com/mood"] == "fine"
    assert local(store=service.service.log.path).results(*pod) == service.results(*pod)


def test_a_recreated_pod_inherits_nothing_from_memory_or_from_the_log(service, local):
    service.fitting(sent_pod("web", uid="new"), "a")
    for each in (service, local(store=service.service.log.path)):
        assert list(table(each.results("web"), "filter-result")) == ["a"]
        assert table(each.results("web"), "bind-result") == {}


def test_a_damaged_log_gives_503_while_scheduling_goes_on(service):
    with closing(sqlite3.connect(service.service.log.path)) as other:
        other.execute("DROP TABLE calls")
    assert service.fitting(WEB, "a") == ["a"]
    assert service.get("/api/v1/calls").status_code == 503
    assert "no such table" in service.get("/healthz").json["recordingError"]
