import os
import re
import signal
import socket
import subprocess

import pytest
from click.testing import CliRunner

from extender.cli import main
from extender.results import ANNOTATION_PREFIX
from tests.support.server import COMMAND, run
from tests.support.service import sent_pod
from tests.support.waiting import until

FILES = {
    "mine.py": "from extender import Plugin\nclass Mine(Plugin):\n    def score(self, cycle, node): return 1\n",
    "unfinished.py": "class Mine(\n",
    "sulky.py": (
        "from extender import Plugin\n"
        "class Mine(Plugin):\n    def start(self, handle): 1 / 0\n    def score(self, cycle, node): return 1\n"
    ),
    "broken.yaml": "a: [",
    "notes.txt": "my notes",
}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("serv", "Did you mean 'serve'?"),
        ("serve --plugn x", "--plugin"),
        ("serve --listen 8888", "is not HOST:PORT"),
        ("serve --listen 127.0.0.1:65536", "from 0 to 65535"),
        ("serve --listen :8888", "127.0.0.1:8888"),
        ("serve --cluster absent.yaml", "'absent.yaml' does not exist"),
        ("serve --store .", "is a directory"),
        ("serve --store-max-size lots", "--store-max-size"),
        ("serve --store-max-size 10", "less than 64Ki"),
        ("serve --store-max-age soon", "--store-max-age"),
        ("serve --store-max-age 0s", "not longer than 0s"),
        ("serve --max-score 0", "--max-score"),
        ("serve --demo --cluster .", "--cluster and --demo each give a cluster"),
    ],
)
def test_a_bad_flag_gets_one_message_and_exit_2(words, message):
    result = CliRunner().invoke(main, words.split())
    assert (result.exit_code, result.stderr.count("Error:")) == (2, 1)
    assert message in result.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--plugin PodTopologySpred", "did you mean PodTopologySpread?"),
        ("--plugin mine.py:Mien", "did you mean Mine?"),
        ("--plugin nine.py:Mine", "did you mean mine.py?"),
        ("--plugin unfinished.py:Mine", "SyntaxError"),
        ("--plugin sulky.py:Mine", "plugin Mine failed in start: ZeroDivisionError"),
        ("--cluster broken.yaml", "broken.yaml"),
        ("--profile broken.yaml", "broken.yaml"),
        ("--kubeconfig notes.txt", "notes.txt: not a kubeconfig"),
        ("--store notes.txt", "notes.txt: not a kube-extender call log"),
        ("--store notes.txt/calls.db", "the call log cannot be opened"),
    ],
)
def test_a_bad_file_or_plugin_gets_one_line_and_exit_2(tmp_path, flags, message):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    done = run("serve", "--listen", "127.0.0.1:0", *flags.split(), cwd=tmp_path)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1), done.stderr
    assert message in done.stderr


def test_a_busy_port_gets_one_line_and_exit_2(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        done = run("serve", "--listen", address, cwd=tmp_path)
    assert done.returncode == 2
    assert re.fullmatch(f"Error: cannot listen on {address}: .* --listen\n", done.stderr)


@pytest.mark.parametrize(("flags", "stored"), [([], "[redacted]"), (["--no-redact"], "hunter2")])
def test_env_values_are_recorded_only_with_no_redact(serve, flags, stored):
    server = serve(*flags)
    secretive = sent_pod(containers=[{"name": "main", "env": [{"name": "PASSWORD", "value": "hunter2"}]}])
    server.call("filter", Pod=secretive, NodeNames=[])
    server.post("/filter", {"Pod": secretive, "NodeNames": "malformed"})
    for call in (server.get(f"/api/v1/calls/{number}").json() for number in (1, 2)):
        assert call["request"]["Pod"]["spec"]["containers"][0]["env"] == [{"name": "PASSWORD", "value": stored}]
        assert call["redacted"] is (not flags)


def test_store_max_age_prunes_the_running_log(serve):
    server = serve("--store-max-age", "1ms")
    server.call("filter", Pod=sent_pod(), NodeNames=[])
    assert server.get("/healthz").json()["unrecordedCalls"] == 0
    assert until(lambda: server.calls() == [])


def test_the_demo_schedules_pods_and_each_command_that_it_suggests_works(serve):
    server = serve("--demo")
    assert {"filter", "prioritize", "bind"} == {each["verb"] for each in server.calls(pod="web-1")}
    selected = server.get("/api/v1/results/default/web-1").json()[ANNOTATION_PREFIX + "selected-node"]
    assert f"default/web-1: bound to {selected} " in server.output
    assert "default/db-0: pending: 6 node(s)" in server.output
    commands = re.findall(rf"curl {server.url}.*", server.output)
    assert len(commands) == 3
    for command in commands:
        done = subprocess.run(f"{command} --fail", shell=True, capture_output=True, env={"PATH": os.environ["PATH"]})
        assert done.returncode == 0, command


def test_ctrl_c_ends_the_demo_and_leaves_no_file_behind(tmp_path):
    command = [*COMMAND, "serve", "--demo", "--listen", "127.0.0.1:0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    env = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, cwd=tmp_path, env=env, start_new_session=True, **pipes) as demo:
        try:
            assert any("Ctrl-C" in line for line in demo.stdout)
            assert list(tmp_path.glob("*/demo.db"))
            os.killpg(demo.pid, signal.SIGINT)
            assert demo.wait(30) == 0
            assert demo.stdout.read().strip() == ""
        finally:
            demo.kill()
    assert list(tmp_path.iterdir()) == []
