"""The tutorial's files and commands, as written, against one `make playground`. The tests run in order."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from playground.__main__ import has_started
from tests.support.manual import ROOT, blocks, shows
from tests.support.waiting import free_port, until

PAGE = "docs/tutorial.md"
_READING = ("kubectl get", "kube-extender explain")


class Clone:
    """A checkout with its virtual environment made, and a user's two terminals in it."""

    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        (folder / ".venv").mkdir(parents=True)
        for name in ("Makefile", "setup.cfg", "playground", "tests"):
            (folder / name).symlink_to(ROOT / name)
        for name in ("bin", "lib", "pyvenv.cfg"):
            (folder / ".venv" / name).symlink_to(Path(sys.prefix) / name)
        (folder / ".venv/.installed").touch()
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(("MAKE", "KUBECONFIG"))}
        self.env |= {"PYTHONPATH": str(ROOT), "ARGS": f"--port {self.port}", "TMPDIR": str(folder.parent)}
        self.entering = "true"

    def start(self, command):
        env = self.env | {"KUBE_EXTENDER_CONTEXT": "production"}  # The playground must ignore it.
        with (self.folder / "output.log").open("w") as log:
            self.process = subprocess.Popen(
                command.split(), cwd=self.folder, env=env, stdout=log, stderr=log, start_new_session=True
            )
        until(lambda: self.process.poll() is not None or "Your files stay" in self.output, "the playground", 240)
        assert self.process.poll() is None, self.output

    @property
    def output(self):
        return (self.folder / "output.log").read_text().replace(f":{self.port}", ":8888")

    def type(self, command):
        if command.startswith("cd "):
            self.entering, command = command, ""
        script = f"set -e; {self.entering}\n{command}"
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "timeout": 120}
        return subprocess.run(["sh", "-c", script], cwd=self.folder, env=self.env, **options).stdout

    def expect(self, command, shown):
        """A reader is slower than the scheduler. A test is not, so it repeats a command that only looks."""
        printed = [self.type(command)]
        if command.startswith(_READING):
            with suppress(TimeoutError):
                until(lambda: shows(shown, printed[-1]) or printed.append(self.type(command)), seconds=60)
        assert shows(shown, printed[-1]), f"$ {command}\n{printed[-1]}\n{self.output}"

    def save(self, name, text):
        """Return once the service has taken it up, if it is the file in use."""
        starts = self.output.count("listening on")
        (self.folder / "play" / name).write_text(text)
        if name == "mine.py":
            until(lambda: self.output.count("listening on") > starts, "the restart", 60)
            until(lambda: has_started(f"http://127.0.0.1:{self.port}"), "the cache to fill", 60)


@pytest.fixture(scope="module")
def clone(programs, tmp_path_factory):
    clone = Clone(tmp_path_factory.mktemp("tutorial") / "a clone")
    try:
        clone.start(blocks(PAGE, "console")[0].commands[0][0])
        yield clone
    finally:
        with suppress(ProcessLookupError):
            os.killpg(clone.process.pid, signal.SIGKILL)
        clone.process.wait()


def test_the_tutorial_is_short():
    assert len((ROOT / PAGE).read_text().split()) <= 1000


def test_each_command_prints_what_the_page_shows(clone):
    first, *others = blocks(PAGE)
    assert shows(first.commands[0][1], clone.output), clone.output
    assert "objects are listed" not in clone.output
    for block in others:
        if block.file:
            clone.save(block.file, block.text)
        else:
            assert block.commands, f"nothing checks this block:\n{block.text}"
        for command, shown in block.commands:
            clone.expect(command, shown)


def test_while_the_plugin_is_broken_pods_say_why_and_the_next_save_places_them(clone):
    clone.type("cd play && . ./env")
    working = (clone.folder / "play/mine.py").read_text()
    clone.save("mine.py", "def (")
    clone.type("kubectl create deployment later --image=nginx")
    status = "kubectl get pods -l app=later -o jsonpath='{..phase} {..message}'"
    clone.expect(status, "Pending ...waiting for a fix: ...SyntaxError: invalid syntax (mine.py, line 1)")
    clone.save("mine.py", working)
    clone.expect(status, "Running")
    clone.expect("kubectl delete pods -l app=later --timeout=60s", 'pod "later-..." deleted...')


def test_a_second_playground_is_refused(clone):
    assert "a playground is running in" in clone.type("(cd .. && make playground)")


def test_ctrl_c_ends_every_process_and_removes_the_cluster_but_not_the_users_files(clone):
    logs = Path(re.search(r"other logs +(.*)", clone.output)[1])
    assert (logs / "etcd.log").exists()
    os.killpg(clone.process.pid, signal.SIGINT)
    clone.process.wait(60)
    with pytest.raises(ProcessLookupError):
        os.killpg(clone.process.pid, 0)
    assert "The playground has stopped." in clone.output and not logs.exists()
    clone.expect("kube-extender explain default/db", "default/db ...node-c...")
