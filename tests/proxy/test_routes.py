import json

import pytest

from extender.results import ANNOTATION_PREFIX
from extender.testing import node
from tests.support.controlplane import scheduler_config
from tests.support.server import Server, run
from tests.support.upstream import Raw, Upstream
from tests.support.waiting import free_port

REQUEST = (
    b'{ "pod":{"metadata":{"name":"%s"},"spec":{"containers":[{"env":[{"value":"s3cret"}]}]}},\n"nodenames":["a"]}'
)
SCORES = b'[ {"host":"a", "score":7000} ]\n'


@pytest.fixture(scope="module")
def setup(tmp_path_factory):
    folder = tmp_path_factory.mktemp("proxy")
    routes = {
        "/score": Raw.reply(SCORES),
        "/filter": Raw.reply(b"out of \xff GPUs", 500, Content_Type="text/plain"),
        "/bind": Raw.reply(b"", 308, Location="/bind/"),
    }
    with Upstream(routes) as upstream:
        entries = [
            {
                "urlPrefix": upstream.url,
                "prioritizeVerb": "score",
                "filterVerb": "filter",
                "bindVerb": "bind",
                "weight": 3,
            },
            {"urlPrefix": f"http://127.0.0.1:{free_port()}", "filterVerb": "filter"},
        ]
        (folder / "config.json").write_text(json.dumps(scheduler_config(extenders=entries)))
        with Server(folder, "--proxy", "config.json") as server:
            yield server, upstream


def test_bytes_pass_unchanged_both_ways_and_only_the_log_is_redacted(setup):
    server, upstream = setup
    reply = server.post("/api/v1/extender/prioritize/0", REQUEST % b"exact")
    assert (reply.status_code, reply.content, reply.headers.get("Content-Type")) == (200, SCORES, None)
    assert upstream.received[-1].body == REQUEST % b"exact"
    [call] = server.calls(pod="exact")
    assert (call["extender"], call["verb"], call["failure"], call["redacted"]) == (upstream.url, "prioritize", "", True)
    assert "s3cret" not in server.get(f"/api/v1/calls/{call['id']}").text


def test_an_extenders_failure_passes_unchanged_and_is_recorded(setup):
    server, _ = setup
    reply = server.post("/api/v1/extender/filter/0", REQUEST % b"failed")
    assert (reply.status_code, reply.content, reply.headers["Content-Type"]) == (500, b"out of \xff GPUs", "text/plain")
    [call] = server.calls(pod="failed")
    assert (call["status"], call["failure"], call["error"]) == (500, "status", "status 500: out of \ufffd GPUs")


def test_a_request_that_cannot_be_read_is_still_passed_on(setup):
    server, upstream = setup
    assert server.post("/api/v1/extender/prioritize/0", b"not JSON").content == SCORES
    assert upstream.received[-1].body == b"not JSON"


def test_a_redirect_is_left_for_kube_scheduler_to_follow(setup):
    server, upstream = setup
    reply = server.http.post(server.url + "/api/v1/extender/bind/0", json={}, allow_redirects=False)
    assert (reply.status_code, reply.headers["Location"]) == (308, upstream.url + "/bind/")


@pytest.mark.parametrize(
    ("path", "status"), [("filter/1", 502), ("filter/2", 404), ("preempt/0", 404), ("filter/-1", 404)]
)
def test_a_call_that_reaches_no_extender_has_its_own_status(setup, path, status):
    reply = setup[0].post(f"/api/v1/extender/{path}", REQUEST % b"lost")
    assert reply.status_code == status
    assert reply.json()["Error"]


def test_proxied_and_python_results_make_one_attempt_that_outlasts_a_restart(setup):
    server, upstream = setup
    server.call("filter", Pod={"metadata": {"name": "both"}}, Nodes={"items": [node("a")]})
    server.post("/api/v1/extender/prioritize/0", REQUEST % b"both")
    results = server.get("/api/v1/results/default/both").json()
    assert "PodTopologySpread" in results[ANNOTATION_PREFIX + "prefilter-result-status"]
    assert json.loads(results[ANNOTATION_PREFIX + "extender-prioritize-result"]) == {upstream.url: json.loads(SCORES)}
    with Server(server.folder / "later", "--store", server.store) as later:
        assert later.get("/api/v1/results/default/both").json() == results


def test_a_rewritten_config_is_refused_since_it_would_loop(setup, tmp_path):
    (tmp_path / "rewritten.json").write_text(
        run("rewrite-config", setup[0].folder / "config.json", "--port", 8888).stdout
    )
    done = run("serve", "--listen", "127.0.0.1:0", "--proxy", "rewritten.json", cwd=tmp_path)
    assert done.returncode == 2
    assert "already rewritten" in done.stderr


@pytest.mark.parametrize("status", [200, 307])
@pytest.mark.parametrize("location", ["http://[", "http://127.0.0.1:port/", "http://a..b/", "/a\x01b"])
def test_a_malformed_location_is_left_out_and_the_call_is_recorded(setup, monkeypatch, status, location):
    server, upstream = setup
    name = f"moved-{len(upstream.received)}"
    monkeypatch.setitem(
        upstream.routes, "/filter", Raw.reply(b"{}", status, Location=location, Content_Type="a;\r\n b")
    )
    reply = server.post("/api/v1/extender/filter/0", REQUEST % name.encode())
    assert (reply.status_code, reply.content, reply.headers.get("Location")) == (status, b"{}", None)
    assert [call["status"] for call in server.calls(pod=name)] == [status]
