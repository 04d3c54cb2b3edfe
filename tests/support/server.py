"""The installed command, run as a user runs it."""

import contextlib
import os
import re
import signal
import subprocess
import sys

import requests

from tests.support.waiting import until

COMMAND = [sys.executable, "-m", "extender"]


def run(*words, cwd=None, stdin=None, env=None):
    """Run a command that is expected to end by itself."""
    command = [*COMMAND, *map(str, words)]
    return subprocess.run(command, cwd=cwd, input=stdin, env=env, capture_output=True, text=True, timeout=120)


def start_group(words, folder, env, output):
    """In a process group of its own, so that its children can be ended with it."""
    return subprocess.Popen(
        words, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
    )


class Server:
    """`kube-extender serve` in `folder`, which also gets its call log and its output.

    With `tls`, a `MutualTls`, it requires client certificates, and the requests made here show one.
    """

    def __init__(self, folder, *flags, command=(*COMMAND, "serve"), port=0, ready=True, env=None, tls=None):
        self.folder = folder
        self.store = folder / "calls.db"
        self.http = requests.Session()
        self.http.trust_env = False
        self._command = [*command, "--listen", f"127.0.0.1:{port}", "--store", self.store, *flags]
        if tls:
            self._command += tls.server_flags
            self.http.verify, self.http.cert = tls.ca.cert, tls.client
        self._ready = ready
        self._env = env

    def __enter__(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / "output.log").open("wb") as output:
            self.process = start_group(list(map(str, self._command)), self.folder, self._env, output)
        try:
            self.url = until(self._announced_url, "the server to listen", 180)
            self.port = int(self.url.rpartition(":")[2])
            if self._ready:
                until(lambda: self.get("/readyz").ok, "the server to be ready", 180)
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.kill()

    def _announced_url(self):
        assert self.process.poll() is None, self.output
        found = re.search(r"listening on (https?://[^\s,]+)", self.output)
        return found and found[1]

    @property
    def output(self):
        return (self.folder / "output.log").read_text(errors="replace")

    @property
    def probe_url(self):
        return re.search(r"probes and metrics on (http://[\d.:]+)", self.output)[1]

    def kill(self):
        self.http.close()
        if self.process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def get(self, path, **query):
        return self.http.get(self.url + path, params=query, timeout=60)

    def post(self, path, body):
        """`body` is bytes, or a value to send as JSON."""
        content = {"data": body} if isinstance(body, bytes) else {"json": body}
        return self.http.post(self.url + path, **content, timeout=60)

    def call(self, verb, **request):
        """The reply to a request that must get status 200."""
        reply = self.post(f"/{verb}", request)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def calls(self, **query):
        """Every recorded call that matches."""
        found = []
        while page := self.get("/api/v1/calls", after=found[-1]["id"] if found else 0, limit=1000, **query).json()[
            "items"
        ]:
            found += page
        return found
