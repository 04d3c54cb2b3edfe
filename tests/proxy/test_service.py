import json
import socket

import pytest

from extender.errors import InputError
from extender.proxy import DEFAULT_EXTENDER_TIMEOUT, Extender, ExtenderError
from extender.results import ANNOTATION_PREFIX
from extender.testing import pod
from tests.support.upstream import Raw
from tests.support.waiting import free_port

POD = pod("web")
ARGS = {"Pod": POD, "NodeNames": ["a", "b"]}
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


def stored(service, verb):
    return json.loads(service.results.get_stored_result(POD)[f"{ANNOTATION_PREFIX}extender-{verb}-result"])


def failure(service, verb="filter"):
    with pytest.raises(ExtenderError) as caught:
        getattr(service, verb)(0, ARGS)
    assert stored(service, verb) == {service.extenders[0].name: {"Error": str(caught.value)}}
    return caught.value.kind, caught.value.status


def test_each_verb_goes_to_its_extender_and_is_stored_under_the_url_prefix(upstream, service):
    first = upstream({"/gpu/pick/nodes": lambda args: {"NodeNames": args["NodeNames"][:1]}})
    second = upstream(
        {"/f": lambda args: args, "/p": lambda _: [{"Host": "a", "Score": 3}], "/e": dict, "/b": lambda _: {}}
    )
    verbs = {"filterVerb": "f", "prioritizeVerb": "p", "preemptVerb": "e", "bindVerb": "b", "weight": 5}
    proxy = service({"urlPrefix": first.url + "/gpu//", "filterVerb": "pick/nodes"}, {"urlPrefix": second.url, **verbs})

    assert proxy.filter(0, ARGS) == {"NodeNames": ["a"]}
    assert proxy.filter(1, ARGS) == ARGS
    assert proxy.prioritize(1, ARGS) == [{"Host": "a", "Score": 3}]
    assert proxy.preempt(1, {"Pod": POD}) == {"Pod": POD}
    assert proxy.bind(1, {"PodName": "web", "PodNamespace": "default", "Node": "a"}) == {}

    assert stored(proxy, "filter") == {first.url + "/gpu//": {"NodeNames": ["a"]}, second.url: ARGS}
    assert stored(proxy, "prioritize") == {second.url: [{"Host": "a", "Score": 3}]}
    assert proxy.results.get_stored_result(POD)[ANNOTATION_PREFIX + "selected-node"] == "a"
    assert first.received[0].headers["Content-Type"] == "application/json"


@pytest.mark.parametrize(("timeout", "seconds"), [({}, 5), ({"httpTimeout": "0s"}, 5), ({"httpTimeout": "1m30s"}, 90)])
def test_the_timeout_is_five_seconds_unless_set(timeout, seconds):
    assert DEFAULT_EXTENDER_TIMEOUT == 5
    assert Extender({"urlPrefix": "http://127.0.0.1:1", **timeout}).config.timeout == seconds


def test_a_reply_with_an_error_field_is_a_result(upstream, service):
    proxy = service({"urlPrefix": upstream({"/f": lambda _: {"error": "no GPUs"}}).url, "filterVerb": "f"})
    assert proxy.filter(0, ARGS) == {"error": "no GPUs"}
    assert proxy.forward(0, "filter", ARGS)[2:4] == ("error", "no GPUs")


def hang_up(handler):
    handler.close_connection = True


def break_off(handler):
    handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\n{")
    handler.close_connection = True


def trickle(opening, drop=b" "):
    def write(handler):
        handler.wfile.write(opening)
        while not handler.server.closing.wait(0.02):
            handler.wfile.write(drop)

    return write


def flood(handler):
    handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
    while not handler.server.closing.is_set():
        handler.wfile.write(b" " * (1 << 20))


@pytest.mark.parametrize(
    ("route", "timeout", "expected"),
    [
        pytest.param(Raw(hang_up), "30s", ("dropped", 502), id="hangs up"),
        pytest.param(Raw(break_off), "30s", ("dropped", 502), id="breaks off"),
        pytest.param(Raw(flood), "60s", ("too-large", 502), id="never stops"),
        pytest.param(Raw(lambda handler: handler.server.closing.wait()), "300ms", ("timeout", 504), id="is silent"),
        pytest.param(Raw(trickle(b"HTTP/1.1 200 OK\r\nX-Slow:")), "300ms", ("timeout", 504), id="trickles headers"),
        pytest.param(Raw(trickle(b"HTTP/1.1 200 OK\r\n\r\n")), "300ms", ("timeout", 504), id="trickles the body"),
        pytest.param(Raw(trickle(CHUNKED, b"1\r\n \r\n")), "300ms", ("timeout", 504), id="trickles chunks"),
        pytest.param(
            Raw(trickle(b"", b"HTTP/1.1 100 Continue\r\n\r\n")), "300ms", ("timeout", 504), id="only continues"
        ),
        pytest.param(Raw.reply(b"bad pod", 400), "30s", ("status", 400), id="refuses"),
        pytest.param(Raw.reply(b""), "30s", ("unparsable", 200), id="sends no body"),
        pytest.param(Raw.reply(b"<html>"), "30s", ("unparsable", 200), id="sends no JSON"),
        pytest.param(Raw.reply(b"", 307, Location="/f"), "30s", ("status", 307), id="redirects"),
    ],
)
def test_a_failure_has_its_kind_and_is_never_retried(upstream, service, route, timeout, expected):
    server = upstream({"/f": route})
    assert failure(service({"urlPrefix": server.url, "filterVerb": "f", "httpTimeout": timeout})) == expected
    assert len(server.received) == 1


def test_an_extender_that_is_down_is_unreachable(service):
    assert failure(service({"urlPrefix": f"http://127.0.0.1:{free_port()}", "filterVerb": "f"})) == ("unreachable", 502)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_an_extender_that_takes_neither_a_large_request_nor_a_handshake_times_out(service, scheme):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        url = f"{scheme}://127.0.0.1:{deaf.getsockname()[1]}"
        proxy = service({"urlPrefix": url, "filterVerb": "f", "httpTimeout": "300ms"})
        assert proxy.forward(0, "filter", b" " * (32 << 20)).failure == "timeout"


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_under_tls_our_own_entry_is_known_and_the_schedulers_files_are_not_opened(service, scheme):
    own = {"urlPrefix": f"{scheme}://127.0.0.1:8888", "filterVerb": "filter", "tlsConfig": {"caFile": "/absent"}}
    proxy = service(own | {"weight": 3}, own_url="https://0.0.0.0:8888")
    assert (proxy.extenders, proxy.own_entry.weight) == ({}, 3)


def test_a_password_in_the_url_is_sent_but_not_stored(upstream, service):
    server = upstream({"/f": dict})
    proxy = service({"urlPrefix": server.url.replace("//", "//gpu:hunter2@"), "filterVerb": "f"})
    proxy.filter(0, ARGS)
    assert server.received[0].headers["Authorization"] == "Basic Z3B1Omh1bnRlcjI="
    assert list(stored(proxy, "filter")) == [server.url.replace("//", "//gpu:xxxxx@")]


def test_our_own_entry_keeps_its_index_and_is_not_proxied(upstream, service):
    own = {"urlPrefix": "http://localhost:8888", "filterVerb": "filter"}
    proxy = service(own, {"urlPrefix": upstream({"/f": dict}).url, "filterVerb": "f"}, own_url="http://127.0.0.1:8888")
    assert proxy.forward(0, "filter", ARGS).status == 404
    assert proxy.filter(1, ARGS) == ARGS


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"urlPrefix": "http://127.0.0.1:8888/api/v1/extender/", "filterVerb": "filter/0"}, "already rewritten"),
        ({"urlPrefix": "gpu-extender:8080", "filterVerb": "filter"}, "http://"),
    ],
)
def test_an_entry_that_cannot_be_proxied_is_refused(service, entry, message):
    with pytest.raises(InputError, match=message):
        service(entry)
