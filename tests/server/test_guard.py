"""Web pages are kept out."""

import json
from pathlib import Path

import pytest
from werkzeug.test import Client
from werkzeug.wrappers import Response

from extender.server.access import Access, Address, TlsFiles
from extender.server.guard import Guard
from tests.support.controlplane import scheduler_config
from tests.support.server import COMMAND, Server
from tests.support.service import sent_pod
from tests.support.upstream import Upstream
from tests.support.waiting import until

ARGS = {"Pod": sent_pod("web"), "NodeNames": []}
VERBS = ["/filter", "/prioritize", "/preempt", "/bind", "/api/v1/extender/filter/0"]
RECORDINGS = ["/api/v1/calls", "/api/v1/calls/1", "/api/v1/results/default/web", "/api/v1/export"]
PAGES = ["/", "/pods/default/web", "/calls/1"]
FROM_PAGES = [
    {"Origin": "http://other.test"},
    {"Origin": "http://127.0.0.1:1"},
    {"Origin": "null"},
    {"Host": "rebound.test:8888"},
    {"Host": "localhost.rebound.test"},
    {"Host": "rebound.test", "Origin": "http://rebound.test"},
    {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"},
    {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"},
]


@pytest.fixture(scope="module")
def upstream():
    with Upstream({"/filter": dict}) as running:
        yield running


@pytest.fixture(scope="module")
def server(tmp_path_factory, upstream):
    folder = tmp_path_factory.mktemp("server")
    entry = {"urlPrefix": upstream.url, "filterVerb": "filter"}
    (folder / "original.json").write_text(json.dumps(scheduler_config(extenders=[entry])))
    with Server(folder, "--proxy", "original.json", "--allow-host", "Extender.Test") as running:
        running.call("filter", **ARGS)
        yield running


@pytest.fixture(scope="module")
def browsing(tmp_path_factory, server):
    folder = tmp_path_factory.mktemp("browse")
    with Server(folder, "--store", server.store, command=(*COMMAND, "browse"), ready=False) as running:
        yield running


def statuses(server, method, paths, headers):
    body = ARGS if method == "POST" else None
    return {
        server.http.request(method, server.url + path, json=body, headers=headers, timeout=60).status_code
        for path in paths
    }


@pytest.mark.parametrize("headers", FROM_PAGES, ids=str)
def test_a_page_can_neither_call_nor_read(server, browsing, upstream, headers):
    before = server.calls(), len(upstream.received)
    assert statuses(server, "POST", VERBS, headers) == {403}
    assert statuses(server, "GET", RECORDINGS + PAGES, headers) == {403}
    assert statuses(browsing, "GET", PAGES, headers) == {403}
    assert (server.calls(), len(upstream.received)) == before


def test_our_own_pages_may_read_and_others_may_link_but_none_may_post(server, browsing):
    for headers in ({"Origin": server.url}, {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}):
        assert statuses(server, "GET", RECORDINGS + PAGES, headers) == {200}
        assert statuses(server, "POST", VERBS, headers) == {403}
    assert statuses(browsing, "GET", PAGES, {"Origin": browsing.url}) == {200}


@pytest.mark.parametrize("host", ["localhost:9", "[::1]:9", "192.0.2.1", "ours.kube-system.svc:9", "extender.test."])
def test_names_that_no_stranger_controls_and_allowed_ones_are_answered(server, host):
    assert statuses(server, "POST", ["/filter", "/api/v1/extender/filter/0"], {"Host": host}) == {200}
    assert statuses(server, "GET", RECORDINGS + PAGES, {"Host": host}) == {200}


@pytest.mark.parametrize(
    ("settings", "method", "headers", "status"),
    [
        ({"insecure": True}, "POST", {"Host": "ours.kube-system"}, 200),
        ({"insecure": True}, "POST", {"Host": "rebound.test", "Origin": "http://rebound.test"}, 403),
        ({"insecure": True}, "GET", {"Host": "rebound.test"}, 403),
        ({"insecure": True}, "GET", {"Host": "kube-extender"}, 200),
        ({"tls": TlsFiles(Path(), Path(), Path())}, "GET", {"Host": "any.test"}, 200),
        ({"tls": TlsFiles(Path(), Path(), Path())}, "POST", {"Origin": "https://other.test"}, 403),
    ],
)
def test_beyond_loopback_a_scheduler_may_use_any_name_and_pages_stay_out(settings, method, headers, status):
    guard = Guard(Response("ok"), Access(Address("0.0.0.0", 8888), **settings))
    assert Client(guard).open("/filter", method=method, headers=headers).status_code == status


def test_in_a_real_browser_a_page_on_another_port_gets_nothing_but_can_link(server, upstream, browser):
    attempts = {
        "/filter": "([url, body]) => void fetch(url, {method: 'POST', mode: 'no-cors', body})",
        "/api/v1/extender/filter/0": "([url, body]) => void navigator.sendBeacon(url, body)",
        "/pods/default/web": "([src]) => document.body.append(Object.assign(document.createElement('iframe'), {src}))",
        "/api/v1/export": "([url]) => void fetch(url, {mode: 'no-cors'}).catch(() => {})",
    }
    before = server.calls(), len(upstream.received)
    with browser.new_page() as page:
        page.goto(upstream.url)  # Its error page is a document of another origin.
        network = page.context.new_cdp_session(page)
        # Chromium hides a reply of another origin from the page, and from all but this event.
        seen = []
        network.on("Network.responseReceivedExtraInfo", lambda event: seen.append(event["statusCode"]))
        network.send("Network.enable")
        for path, script in attempts.items():
            seen.clear()  # Each attempt makes one request.
            page.evaluate(script, [server.url + path, json.dumps(ARGS)])
            assert until(lambda: page.evaluate("true") and 403 in seen, f"{path} to be refused")
        page.evaluate("url => location.assign(url)", server.url + "/pods/default/web")
        page.get_by_role("heading", name="web").first.wait_for()
    assert (server.calls(), len(upstream.received)) == before
