"""Who may connect. Nothing here listens beyond loopback."""

import contextlib
import json
import os
import shutil
import socket
import ssl
from pathlib import Path

import pytest
import requests

from extender.server.access import Access, Address, TlsFiles
from extender.server.gunicorn import runner
from tests.support.certificates import MutualTls, listener_flags
from tests.support.commands import complaint, invoke
from tests.support.server import Server, run
from tests.support.service import sent_pod
from tests.support.waiting import until

MUTUAL = TlsFiles(Path("cert"), Path("key"), Path("ca"))


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    return MutualTls(tmp_path_factory.mktemp("pki"))


@pytest.fixture(scope="module")
def strangers(tmp_path_factory):
    return MutualTls(tmp_path_factory.mktemp("other-pki"), "other")


@pytest.fixture(scope="module")
def server(tmp_path_factory, tls):
    umask = os.umask(0)
    try:
        with Server(tmp_path_factory.mktemp("server"), "--probe-listen", "127.0.0.1:0", tls=tls) as running:
            os.umask(umask)
            running.call("filter", Pod=sent_pod("web"), NodeNames=[])
            yield running
    finally:
        os.umask(umask)


@pytest.fixture
def no_sockets(monkeypatch):
    monkeypatch.setattr(runner, "listen", lambda *_: pytest.fail("a socket was about to be opened"))
    monkeypatch.setattr("extender.cli.options.serving.start_logging", lambda *_: None)


def healthy(port, context):
    """Whether a new connection gets an answer."""
    with (
        contextlib.suppress(ssl.SSLError, ConnectionError),
        socket.create_connection(("127.0.0.1", port), 60) as plain,
        context.wrap_socket(plain, server_hostname="extender.test") as connection,
    ):
        connection.sendall(b"GET /healthz HTTP/1.1\r\nHost: extender.test\r\n\r\n")
        return connection.recv(100).startswith(b"HTTP/1.1 200")
    return False


@pytest.mark.usefixtures("no_sockets")
@pytest.mark.parametrize("address", ["0.0.0.0:8888", "[::]:8888", "192.0.2.1:0", "extender.test:1", "0:8888"])
def test_an_open_address_is_refused_before_any_socket_is_opened(address, tls, server):
    for command in (["serve"], ["schedule", "--in-cluster"], ["browse", "--store", server.store]):
        said = complaint(*command, "--listen", address, "--probe-listen", "127.0.0.1:0")
        assert f"--listen {address} is not a loopback address" in said
    said = complaint("serve", "--listen", address, *tls.server_flags[:4])
    assert "with --tls-client-ca-file, or accept that with --insecure" in said


@pytest.mark.parametrize(
    ("address", "settings", "exposed"),
    [
        ("127.0.0.1:1", {}, False),
        ("127.8.8.8:1", {}, False),
        ("[::1]:1", {}, False),
        ("LocalHost:1", {"probe_listen": Address("0.0.0.0", 2)}, False),
        ("0.0.0.0:1", {"tls": MUTUAL}, False),
        ("0.0.0.0:1", {"insecure": True}, True),
    ],
)
def test_loopback_client_certificates_or_insecure_will_do(address, settings, exposed):
    access = Access(Address.parse(address), **settings)
    access.check()
    assert access.exposed is exposed


@pytest.mark.usefixtures("no_sockets")
def test_unusable_settings_are_refused_before_any_socket_is_opened(tls):
    for flags, message in [
        (tls.server_flags[:2], "needs both"),
        (tls.server_flags[4:], "needs both"),
        (listener_flags(tls.server.cert, tls.client.key, tls.ca.cert), "are not a PEM certificate and its key"),
        (listener_flags(*tls.server, tls.server.key), "holds no PEM certificate"),
        (["--probe-listen", "127.0.0.1:8888"], "a port of its own"),
    ]:
        assert message in complaint("serve", *flags)


def test_only_a_certificate_from_the_given_ca_gets_in(server, tls, strangers):
    anonymous, foreign = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), strangers.client_context()
    for context in (anonymous, foreign):
        context.load_verify_locations(tls.ca.cert)
    assert [healthy(server.port, each) for each in (anonymous, foreign, tls.client_context())] == [False, False, True]
    with pytest.raises(requests.ConnectionError):
        server.http.get(f"http://127.0.0.1:{server.port}/healthz", timeout=60)
    for cause in ("peer did not return a certificate", "self-signed certificate", "http request"):
        until(lambda cause=cause: f"refused a TLS connection from 127.0.0.1: {cause}" in server.output, cause)
    assert "Traceback" not in server.output


def test_renewed_files_are_taken_up_and_half_a_renewal_is_not(serve, tmp_path, tls, strangers):
    secret, names = tmp_path / "secret", ("tls.crt", "tls.key", "ca.crt")

    def project(version, source):
        """As the kubelet does with a Secret."""
        (secret / version).mkdir(parents=True)
        for name, file in zip(names, (*source.server, source.ca.cert), strict=True):
            shutil.copy(file, secret / version / name)
        (secret / "..data_tmp").symlink_to(version)
        (secret / "..data_tmp").replace(secret / "..data")

    def admitted():
        return [each for each in (tls, strangers) if healthy(server.port, each.client_context())]

    project("first", tls)
    for name in names:
        (secret / name).symlink_to(f"..data/{name}")
    server = serve(*listener_flags(*(secret / name for name in names)), ready=False)
    assert admitted() == [tls]
    project("second", strangers)
    assert admitted() == [strangers]

    certificate = Path(tls.server.cert).read_bytes()
    for written in (b"", certificate[:200], certificate):
        (secret / "tls.crt").write_bytes(written)
        assert admitted() == [strangers]
    (secret / "second" / "tls.key").unlink()
    assert admitted() == [strangers]
    assert "keeping the earlier TLS files" in server.output
    shutil.copy(tls.ca.cert, secret / "ca.crt")
    shutil.copy(tls.server.key, secret / "tls.key")
    assert admitted() == [tls]


@pytest.mark.parametrize("path", ["/healthz", "/readyz", "/metrics"])
def test_probes_and_metrics_are_on_both_listeners(server, path):
    assert server.get(path).status_code == 200
    assert server.http.get(server.probe_url + path, headers={"Host": "any.test"}, timeout=60).status_code == 200


@pytest.mark.parametrize(
    "line",
    ["POST /bind", "POST /api/v1/extender/filter/0", "GET /api/v1/calls", "GET /", "GET /healthz/../api/v1/calls"],
)
def test_the_probe_listener_serves_nothing_else(server, line):
    with socket.create_connection(("127.0.0.1", int(server.probe_url.rpartition(":")[2])), 60) as connection:
        connection.sendall(f"{line} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        with connection.makefile("rb") as reply:
            assert reply.read().endswith(b'"this port serves only /healthz, /readyz, /metrics"}')


def test_the_log_and_its_side_files_are_private_whatever_the_umask(server, tmp_path):
    modes = {each.name: each.stat().st_mode & 0o777 for each in server.folder.glob("calls.db*")}
    assert modes == {"calls.db": 0o600, "calls.db-wal": 0o600, "calls.db-shm": 0o600}
    (tmp_path / "calls.jsonl").write_text(invoke("calls", "export", "--store", server.store).stdout)
    invoke("calls", "import", tmp_path / "calls.jsonl", "--store", tmp_path / "copy.db")
    assert (tmp_path / "copy.db").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("words", ["explain web -o json", "calls -o json", "calls show 1 -o json", "calls export"])
def test_a_recording_is_read_with_a_client_certificate(server, tls, words):
    expected = invoke(*words.split(), "--store", server.store).stdout
    assert "web" in expected
    for flags in (
        ["--url", server.url, *tls.client_flags],
        ["--url", f"localhost:{server.port}", *tls.client_flags, "--server-name", "extender.test"],
        ["--url", server.url, *tls.client_flags[2:], "--insecure"],
    ):
        assert invoke(*words.split(), *flags).stdout == expected


def test_tls_flags_may_stand_before_the_subcommand(server, tls):
    done = run("calls", "--url", server.url, *tls.client_flags[2:], "--insecure", "show", 1, "-o", "json")
    assert (json.loads(done.stdout)["pod"], done.stderr) == ("web", "")


def test_a_reader_that_cannot_get_in_is_told_what_it_lacks(server, tls, strangers):
    ca, identity = tls.client_flags[:2], tls.client_flags[2:]
    for flags, message in [
        (identity, "give its CA with --ca-file"),
        (ca, "give a client certificate"),
        ([*ca, *strangers.client_flags[2:]], "did not sign this client certificate"),
        ([*ca, *identity, "--server-name", "other.test"], "with --server-name"),
        (identity[:2], "go together"),
        ([*ca, "--insecure"], "choose one"),
        (["--ca-file", tls.client.key], f"Error: {tls.client.key} holds no PEM certificate"),
    ]:
        assert message in complaint("explain", "web", "--url", server.url, *flags)
    assert "--ca-file needs --url" in complaint("calls", *ca, "show", 1, "--store", server.store)
