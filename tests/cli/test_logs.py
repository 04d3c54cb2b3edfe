import json
import os
import re
import signal
import socket
import sys
from datetime import datetime
from pathlib import Path

import pytest

from extender.testing import node
from tests.support.server import run
from tests.support.service import sent_pod
from tests.support.waiting import until

NOISY = """
import sys, threading, warnings
from extender import Plugin

class Noisy(Plugin):
    def start(self, handle):
        warnings.warn("a warning")
        print("in", "pieces", file=sys.stderr)
        thread = threading.Thread(target=lambda: 1 / 0, name="mine")
        thread.start()
        thread.join()

    def filter(self, cycle, node):
        raise ValueError("two\\nlines")
"""


def entries(text):
    found = [json.loads(line) for line in text.splitlines()]
    for each in found:
        assert each.keys() - {"traceback"} == {"time", "level", "logger", "message"}
        assert datetime.fromisoformat(each["time"]).tzinfo
    return found


@pytest.mark.skipif(sys.platform != "linux", reason="finds the worker in /proc")
def test_every_line_is_json_whoever_writes_it(serve, tmp_path):
    (tmp_path / "noisy.py").write_text(NOISY)
    server = serve("--plugin", f"{tmp_path}/noisy.py:Noisy", env=os.environ | {"KUBE_EXTENDER_LOG_FORMAT": "json"})
    server.call("filter", Pod=sent_pod(), Nodes={"items": [node("a")]})
    with socket.create_connection(("127.0.0.1", server.port), 60) as connection:
        connection.sendall(b"not HTTP\r\n\r\n")
        assert connection.recv(12) == b"HTTP/1.1 400"
    parent = server.process.pid
    os.kill(int(Path(f"/proc/{parent}/task/{parent}/children").read_text()), signal.SIGKILL)
    until(lambda: server.output.count("listening on") == 2, "another worker")
    server.process.terminate()
    assert server.process.wait(60) == 0

    said = [
        f"{each['level']} {each['logger']} {each['message']} {each.get('traceback')}" for each in entries(server.output)
    ]
    for pattern in (
        r"info extender\S+ listening on",
        r"warning py.warnings .*a warning",
        r"warning stderr in pieces",
        r"error \S+ thread mine .*Traceback.*ZeroDivisionError",
        r"\w+ extender\S+ .*Noisy.*two.*lines",
        r"warning gunicorn.error Invalid request",
        r"error gunicorn.error .*SIGKILL",
    ):
        assert any(re.match(pattern, each, re.DOTALL) for each in said), (pattern, said)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("serve --listen 127.0.0.1:1 --probe-listen 127.0.0.1:1", "a port of its own"),
        ("serve --listen 127.0.0.1:0 --plugin absent.py:Mine", "absent.py"),
        ("serve --tls-cert-file absent.crt", "absent.crt"),
        ("schedule --listen 127.0.0.1:0", "either --kubeconfig or --in-cluster"),
        ("browse --listen 127.0.0.1:0", "there is no such call log"),
    ],
)
def test_an_error_at_start_up_is_json_too(tmp_path, words, message):
    done = run(*words.split(), "--log-format", "json", "--log-level", "error", cwd=tmp_path)
    last = entries(done.stderr)[-1]
    assert (done.returncode, done.stdout, last["level"]) == (2, "", "error")
    assert message in last["message"]
