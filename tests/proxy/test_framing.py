import gzip
import json

import pytest

from extender.wire.results import is_cut_short
from tests.support.certificates import Authority
from tests.support.upstream import Raw, _Handler

BODY = b'{"NodeNames": ["a"]}'
OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"


def whole(body, head=OK):
    return head + b"Content-Length: %d\r\n\r\n%s" % (len(body), body)


def writes(data, close=False):
    def write(handler):
        handler.wfile.write(data)
        handler.close_connection = close

    return Raw(write)


@pytest.fixture(scope="module")
def identity(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("ca")).issue("gpu", "DNS:gpu.test")


@pytest.fixture(params=["http", "https"])
def through(request, identity, upstream, service):
    def start(route, handler=_Handler):
        server = upstream({"/f": route}, identity if request.param == "https" else None)
        server.RequestHandlerClass = handler
        entry = {"urlPrefix": server.url, "filterVerb": "f", "httpTimeout": "1h", "tlsConfig": {"insecure": True}}
        proxy = service(entry)
        return lambda body=b"{}": proxy.forward(0, "filter", body)

    return start


@pytest.mark.parametrize("close", [False, True])
@pytest.mark.parametrize(
    "data",
    [
        pytest.param(OK + b"\r\n" + BODY, id="no length"),
        pytest.param(OK + b"Content-Length: 21\r\n\r\n" + BODY, id="too long a length"),
        pytest.param(CHUNKED + b"14\r\n" + BODY + b"\r\n", id="no last chunk"),
        pytest.param(CHUNKED + b"ff\r\n" + BODY, id="too long a chunk"),
        pytest.param(CHUNKED + b"14\r\n" + BODY + b"\r\nnonsense\r\n", id="a bad chunk after it"),
        pytest.param(whole(gzip.compress(BODY), OK + b"Content-Encoding: gzip\r\nConnection: close\r\n"), id="gzip"),
    ],
)
def test_a_whole_json_value_is_a_reply_however_it_is_framed(through, data, close):
    call = through(writes(data, close))
    assert [call() for _ in range(2)] == [(200, BODY, "", "", {})] * 2


def test_a_reply_that_pauses_is_waited_for(through):
    def slowly(handler):
        for piece in (OK + b"\r\n", b'{"FailedNodes": {"a": "}', b'"}', b"}"):
            handler.server.closing.wait(0.03)
            handler.wfile.write(piece)

    assert through(Raw(slowly))()[:3] == (200, b'{"FailedNodes": {"a": "}"}}', "")


def test_only_a_value_that_has_not_ended_is_cut_short():
    body = r' [{"a": -1.5e+3, "b": [true, false, null], "é😀": "\"\\ \u00e9 \ud83d\ude00 \ud800 ]"}, 10]'.encode()
    assert [end for end in range(len(body) + 1) if not is_cut_short(body[:end])] == [len(body)]
    assert not any(map(is_cut_short, [body + b"{", body + b"1", b"null", b"<html>"]))


@pytest.mark.parametrize("close", [False, True])
@pytest.mark.parametrize("framing", [b"", b"Content-Length: 99\r\n"])
def test_an_error_keeps_its_status_though_its_body_never_ends(through, framing, close):
    reply = through(writes(b"HTTP/1.1 503 Busy\r\n" + framing + b"\r\nlater", close))()
    assert reply[:4] == (503, b"later", "status", "status 503: later")


@pytest.mark.parametrize("close", [False, True])
def test_an_error_that_comes_before_the_request_is_read_keeps_its_status(through, close):
    class Early(_Handler):
        def do_POST(self):
            self.reply(b"too large", 413, {})
            self.close_connection = close or self.server.closing.wait()

    call = through(None, Early)
    assert [call(b" " * (16 << 20))[:2] for _ in range(2)] == [(413, b"too large")] * 2


@pytest.mark.parametrize("status", [100, 102, 103, 199])
def test_each_call_gets_its_own_answer_after_interim_replies(through, status):
    def echo(handler):
        handler.wfile.write(b"HTTP/1.1 %d Wait\r\nLink: </a>\r\n\r\n" % status * 2)
        handler.server.closing.wait(0.02)
        handler.wfile.write(whole(handler.server.received[-1].body))

    call, bodies = through(Raw(echo)), [b'{"n": %d}' % number for number in range(3)]
    assert [call(body)[:2] for body in bodies] == [(200, body) for body in bodies]


@pytest.mark.parametrize("status", [101, 204, 304])
def test_what_follows_a_reply_without_a_body_is_not_the_next_calls_answer(through, status):
    def twice(handler):
        handler.wfile.write(b"HTTP/1.1 %d Odd\r\n\r\n" % status)
        handler.server.closing.wait(0.05)
        handler.wfile.write(whole(BODY))

    call = through(Raw(twice))
    assert [call().status for _ in range(2)] == [status] * 2


def test_a_second_reply_is_not_the_next_calls_answer(through):
    padded = BODY.ljust(100_000)
    call = through(writes(whole(padded) + whole(b"{}")))
    assert [call().body for _ in range(3)] == [padded] * 3


def test_a_sound_connection_is_kept_and_carries_a_large_request_whole(through):
    clients, body = set(), json.dumps({"a": "x" * (8 << 20)}).encode()

    def echo(handler):
        clients.add(handler.client_address)
        handler.wfile.write(whole(handler.server.received[-1].body))

    call = through(Raw(echo))
    assert all(call(each).body == each for each in (b"{}", body, b"{}"))
    assert len(clients) == 1


def test_a_length_that_is_no_number_fails_as_it_does_for_kube_scheduler(through):
    assert "bad Content-Length" in through(writes(OK + b"Content-Length: many\r\n\r\n" + BODY, True))().error


def test_a_lone_surrogate_in_a_reply_is_read_as_go_reads_it(upstream, service):
    body = rb'{"FailedNodes": {"a": "\ud800 \udc00\ud83d\ude00 \\ud800"}}'
    proxy = service({"urlPrefix": upstream({"/f": Raw.reply(body)}).url, "filterVerb": "f"})
    assert proxy.forward(0, "filter", {})[:3] == (200, body, "")
    assert proxy.filter(0, {}) == {"FailedNodes": {"a": "\ufffd \ufffd😀 \\ud800"}}
