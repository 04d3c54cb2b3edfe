"""`serve --reload`, under a real gunicorn."""

import json
import os
import py_compile
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from extender.testing import node
from tests.support.server import Server, run
from tests.support.service import sent_pod
from tests.support.waiting import free_port, until

PLUGIN = """
import os
from extender import Plugin, Status
import helper

class Mine(Plugin):
    word: str = "default"

    def filter(self, cycle, node):
        if cycle.pod.name == "pid":
            return Status.unresolvable(str(os.getpid()))
        if cycle.pod.name == "late":
            import late
            return Status.unresolvable(late.WORD)
        while cycle.pod.name == "loop":
            open("looping", "w").close()
        return Status.unresolvable(f"v1 {helper.WORD} {self.word}")

    def stop(self):
        print("Mine stopped")
"""
PROFILE = """
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - plugins: {multiPoint: {enabled: [{name: "mine.py:Mine"}]}}
    pluginConfig: [{name: Mine, args: {word: p1}}]
"""
FILES = {"mine.py": PLUGIN, "helper.py": "WORD = 'h1'", "late.py": "WORD = 'l1'", "profile.yaml": PROFILE}
FLAGS = "--reload", "--profile", "profile.yaml"
FIRST = "v1 h1 p1"
WAITING = "kube-extender is waiting for a fix: "


def write(folder, files):
    for name, text in files.items():
        if not (folder / name).exists() or (folder / name).read_text() != text:
            (folder / name).write_text(text)


def post(server, verb, pod="pod"):
    """On a connection of its own, as an idle one would hold up each restart."""
    body = {"Pod": sent_pod(pod), "Nodes": {"items": [node("a")]}}
    return server.http.post(f"{server.url}/{verb}", json=body, headers={"Connection": "close"}, timeout=60)


def answer(server, pod="pod"):
    reply = post(server, "filter", pod).json()
    return reply["Error"] or reply["FailedAndUnresolvableNodes"]["a"]


def next_answer(server, pod="pod"):
    """The first that does not just say that the service is restarting."""
    passing = ("kube-extender is restarting", "kube-extender is shutting down")
    return until(lambda: not (said := answer(server, pod)).startswith(passing) and said, "the restart")


def is_alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    write(folder := tmp_path_factory.mktemp("reload"), FILES)
    with Server(folder, *FLAGS) as server:
        yield server


@pytest.fixture
def server(running):
    """Each test thus also shows that the service recovers from the one before."""
    yield running
    write(running.folder, FILES)
    assert next_answer(running) == FIRST


def in_place(server, file, text):
    file.write_text(text)


def by_rename(server, file, text):
    file.with_suffix(".tmp").write_text(text)
    file.with_suffix(".tmp").replace(file)


def by_deleting_first(server, file, text):
    file.unlink()
    assert file.stem in next_answer(server).removeprefix(WAITING)
    file.write_text(text)


@pytest.mark.parametrize("save", [in_place, by_rename, by_deleting_first])
def test_no_call_after_a_save_is_answered_by_the_earlier_files(server, save):
    for name, word, expected in [
        ("mine.py", "v", "v2 h1 p1"),
        ("helper.py", "h", "v2 h2 p1"),
        ("profile.yaml", " p", "v2 h2 p2"),
    ]:
        save(server, server.folder / name, FILES[name].replace(f"{word}1", f"{word}2"))
        assert next_answer(server) == expected
        assert f"{name} changed: restarting" in server.output


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("mine.py", "def (", "SyntaxError: invalid syntax (mine.py, line 1)"),
        ("helper.py", "\ndef (", "SyntaxError: invalid syntax (helper.py, line 2)"),
        ("mine.py", PLUGIN + "    def start(self, handle): 1 / 0", "failed in start: ZeroDivisionError"),
        ("profile.yaml", PROFILE.replace("word", "wodr"), "did you mean word?"),
        ("profile.yaml", "", "profile.yaml"),
    ],
    ids=["plugin", "module", "start", "argument", "empty"],
)
def test_a_mistake_is_printed_and_is_the_answer_to_every_call(server, name, text, cause):
    (server.folder / name).write_text(text)
    said = next_answer(server)
    assert said.startswith(WAITING) and cause in said
    assert f"Error: {said.removeprefix(WAITING)}\n" in server.output
    replies = [post(server, "bind"), post(server, "prioritize"), post(server, "preempt"), server.get("/readyz")]
    assert [(each.status_code, each.json()) for each in replies] == [
        (code, {"Error": said}) for code in (200, *[503] * 3)
    ]
    server.http.close()


def test_creating_a_module_that_was_missing_mends_the_import(server):
    (server.folder / "helper.py").write_text("from later.words import WORD")
    assert "No module named 'later'" in next_answer(server)
    (server.folder / "later").mkdir()
    write(server.folder / "later", {"__init__.py": ""})
    assert "No module named 'later.words'" in next_answer(server)
    write(server.folder / "later", {"words.py": "WORD = 'found'"})
    assert next_answer(server) == "v1 found p1"


def test_a_module_that_only_a_hook_imports_is_watched_and_its_stale_bytecode_is_not_used(server):
    assert answer(server, "late") == "l1"
    file = server.folder / "late.py"
    py_compile.compile(file, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    before = file.stat()
    file.write_text("WORD = 'l2'")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert next_answer(server, "late") == "l2"


def test_a_plugin_that_ends_the_process_is_not_loaded_again_until_the_next_save(server):
    (server.folder / "helper.py").write_text("import os; print('about to end', flush=True); os._exit(1)")
    assert next_answer(server) == f"{WAITING}the process ended unexpectedly"
    assert server.output.count("about to end") == 1


def test_a_plugin_that_never_finishes_loading_is_replaced(server):
    (server.folder / "helper.py").write_text("print('stuck', flush=True)\nwhile True: pass")
    until(lambda: "stuck" in server.output)
    (server.folder / "helper.py").write_text("WORD = 'free'")
    assert next_answer(server) == "v1 free p1"


def test_a_hook_that_never_returns_is_killed(server):
    old = int(answer(server, "pid"))
    with ThreadPoolExecutor() as pool:
        looping = pool.submit(answer, server, "loop")
        until((server.folder / "looping").exists)
        (server.folder / "helper.py").write_text("WORD = 'free'")
        assert isinstance(looping.exception(), requests.ConnectionError)
    assert (next_answer(server), is_alive(old)) == ("v1 free p1", False)
    assert "did not stop within 8 s" in server.output


def test_a_restart_stops_the_old_plugins_keeps_the_log_and_comes_only_for_files_in_use(server):
    old, stops = int(answer(server, "pid")), server.output.count("Mine stopped")
    write(server.folder, {"unused.py": "", ".mine.py.swp": ""})
    assert int(answer(server, "pid")) == old
    (server.folder / "mine.py").touch()
    assert next_answer(server) == FIRST
    assert (is_alive(old), server.output.count("Mine stopped")) == (False, stops + 1)
    assert str(old) in server.get(f"/api/v1/calls/{server.calls(pod='pid')[-1]['id']}").text


def test_it_starts_with_a_broken_plugin_and_ctrl_c_leaves_no_process(tmp_path):
    write(tmp_path, FILES | {"mine.py": "import nothing_like_it"})
    with Server(tmp_path, "--reload", "--plugin", "mine:Mine", ready=False) as server:
        assert "No module named 'nothing_like_it'" in answer(server)
        write(tmp_path, FILES)
        assert next_answer(server) == "v1 h1 default"
        (tmp_path / "mine.py").touch()
        until(lambda: server.output.count("restarting\n") == 2)
        os.killpg(server.process.pid, signal.SIGINT)
        assert server.process.wait(30) == 0
        assert not is_alive(-server.process.pid)


def test_a_restart_stays_with_its_cluster_when_the_current_context_has_changed(tmp_path):
    urls = {name: f"http://127.0.0.1:{free_port()}" for name in ("test", "production")}
    config = {
        "clusters": [{"name": name, "cluster": {"server": url}} for name, url in urls.items()],
        "contexts": [{"name": name, "context": {"cluster": name}} for name in urls],
    }
    write(tmp_path, FILES | {"kubeconfig": json.dumps(config | {"current-context": "test"})})
    with Server(tmp_path, *FLAGS, "--kubeconfig", "kubeconfig", ready=False) as server:
        write(tmp_path, {"kubeconfig": json.dumps(config | {"current-context": "production"}), "helper.py": ""})
        until(lambda: server.output.count("listening on") == 2)
        assert (urls["test"] in server.output, urls["production"] in server.output) == (True, False)


def test_with_nothing_to_watch_it_is_refused():
    done = run("serve", "--reload")
    assert (done.returncode, "needs --plugin or --profile" in done.stderr) == (2, True)
