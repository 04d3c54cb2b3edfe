"""Scheduling, and the file, when the call log cannot be written."""

import errno
import os
import random
import resource
import sqlite3
import sys
from contextlib import closing, contextmanager
from pathlib import Path
from time import time

import pytest

from extender.recording.calllog import writer
from extender.recording.calllog.call import Call, Payload
from extender.recording.calllog.database import FORMAT_VERSION
from extender.recording.calllog.reader import CallReader
from extender.recording.calllog.writer import CallLog, Retention
from extender.testing import node
from tests.support.server import run
from tests.support.service import sent_pod
from tests.support.waiting import until

PAGE = 4096


def fill(log, count, size=1000):
    for _ in range(count):
        call = Call(None, time(), "filter", "x", "default", "earlier", "uid", 1, 200, 1.5, "", "")
        log.append(call, Payload(random.randbytes(size), b""))


@pytest.fixture
def store(tmp_path):
    """A log at rest, with 100 calls."""
    with closing(CallLog(tmp_path / "calls.db")) as log:
        fill(log, 100)
    return log.path


def schedule(service, name):
    """Place a pod; return why that was not recorded."""
    assert service.fitting(sent_pod(name), "a") == ["a"]
    assert service.bind(sent_pod(name), "a") == ""
    health = service.get("/healthz")
    assert health.status_code == 200
    return health.json["recordingError"]


def recorded(path):
    return {each.pod for each in CallReader(path).calls(limit=10_000)}


def connect(path):
    return closing(sqlite3.connect(path, isolation_level=None))


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def assert_sound(path):
    with connect(path) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@contextmanager
def locked(path, mode):
    with connect(path) as other:
        other.executescript(f"PRAGMA locking_mode = {mode}; BEGIN IMMEDIATE")
        yield


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's process controls")
def test_a_disk_that_fills_under_load_costs_only_the_calls_that_are_counted_as_lost(serve, store):
    def send(name):
        manifest = sent_pod(name, annotations={"ballast": random.randbytes(20_000).hex()})
        assert server.call("filter", Pod=manifest, Nodes={"items": [node("a")]})["Nodes"]["items"]

    server = serve("--store", store)
    worker = int(Path(f"/proc/{server.process.pid}/task/{server.process.pid}/children").read_text())
    before = resource.prlimit(worker, resource.RLIMIT_FSIZE)
    resource.prlimit(worker, resource.RLIMIT_FSIZE, (store.stat().st_size + 20 * PAGE, before[1]))
    for number in range(40):
        send(f"pod-{number}")
    until(lambda: "cannot be kept within its limits" in server.output, "a checkpoint to break off")
    health = server.get("/healthz").json()
    assert "disk" in health["recordingError"]
    resource.prlimit(worker, resource.RLIMIT_FSIZE, before)
    send("kept")
    server.kill()
    assert len(recorded(store) - {"earlier", "kept"}) == 40 - health["unrecordedCalls"]
    assert {"earlier", "kept"} < recorded(store)
    assert_sound(store)


def test_a_disk_too_full_to_create_the_log_does_not_stop_start_up(local, tmp_path, monkeypatch):
    def no_space(path, *arguments, real=os.open, **options):
        if path == store:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return real(path, *arguments, **options)

    store = tmp_path / "new.db"
    with monkeypatch.context() as patch:
        patch.setattr(os, "open", no_space)
        service = local(node("a"), store=store)
        assert schedule(service, "lost") == "No space left on device"
    assert (schedule(service, "kept"), recorded(store)) == ("", {"kept"})
    assert store.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("offset", "data"),
    [(0, bytes(PAGE)), (0, b"garbage"), (16, b"\x00\x07"), (100, b"\xff" * 3000), (2 * PAGE, b"\xff" * 3 * PAGE)],
    ids=["a lost first block", "the magic", "the page size", "the schema", "the tables' roots"],
)
def test_a_log_that_is_damaged_at_start_is_left_as_it_is_and_a_new_one_begins_once_it_is_moved(
    local, store, offset, data
):
    overwrite(store, offset, data)
    before = store.read_bytes()
    service = local(node("a"), store=store)
    assert schedule(service, "lost")
    service.service.log.tidy()
    assert schedule(service, "lost-too")
    assert service.get("/healthz").json["unrecordedCalls"] == 4
    aside = store.rename(store.with_name("damaged.db"))
    assert (schedule(service, "kept"), recorded(store)) == ("", {"kept"})
    assert aside.read_bytes() == before


@pytest.mark.parametrize("page", [0, 8], ids=["the header", "old calls"])
def test_damage_while_running_is_reported_and_recording_resumes_after_a_repair(store, page):
    sound = store.read_bytes()
    with closing(CallLog(store)) as log:
        overwrite(store, page * PAGE, b"\xff" * PAGE)
        damaged = store.read_bytes()
        for _ in range(2):
            log.tidy()
            fill(log, 1)
        assert log.error in ("file is not a database", "database disk image is malformed")
        assert (log.failures, store.read_bytes()) == (2, damaged)
        overwrite(store, 0, sound)
        log.tidy()
        fill(log, 1)
        assert (log.error, len(CallReader(store).calls(limit=1000))) == ("", 101)
    assert_sound(store)


def test_a_log_that_is_moved_keeps_its_last_calls_and_the_one_put_in_its_place_is_not_harmed(store, tmp_path):
    with closing(CallLog(tmp_path / "running.db")) as log:
        fill(log, 7)
        aside = log.path.rename(tmp_path / "aside.db")
        store.rename(log.path)
        fill(log, 1)
    assert [len(CallReader(each).calls(limit=1000)) for each in (aside, log.path)] == [7, 101]
    assert_sound(log.path)


@pytest.mark.parametrize("mode", ["NORMAL", "EXCLUSIVE"])
def test_a_log_that_is_locked_at_start_is_used_once_it_is_free(local, store, mode):
    with locked(store, mode):
        service = local(node("a"), store=store)
        assert schedule(service, "lost") == "database is locked"
    assert (schedule(service, "kept"), recorded(store)) == ("", {"earlier", "kept"})


def test_only_the_first_call_waits_for_a_lock(store):
    with closing(CallLog(store)) as log, connect(store) as other:
        other.execute("BEGIN IMMEDIATE")
        fill(log, 1)
        assert log.failures == 1
        assert log._connection.execute("PRAGMA busy_timeout").fetchone() == (0,)
        other.execute("ROLLBACK")
        fill(log, 1)
        assert log._connection.execute("PRAGMA busy_timeout").fetchone() == (100,)


def test_a_long_reader_suspends_recording_before_the_write_ahead_log_outgrows_its_limit(store, monkeypatch):
    monkeypatch.setattr(writer, "_LEAST_WAL_LIMIT", 0)
    wal = store.with_name("calls.db-wal")
    with closing(CallLog(store, Retention(max_bytes=4 << 20))) as log, connect(store) as reader:
        reader.execute("BEGIN")
        assert reader.execute("SELECT count(*) FROM calls").fetchone() == (100,)
        for _ in range(30):
            fill(log, 1, 100_000)
            log.tidy()
        assert 1 << 20 < wal.stat().st_size < (1 << 20) + 200_000
        assert "a reader keeps a transaction open" in log.error
        reader.execute("COMMIT")
        log.tidy()
        fill(log, 1)
        assert (log.error, wal.stat().st_size < 100_000) == ("", True)
        assert len(CallReader(store).calls(limit=1000)) == 131 - log.failures


@pytest.mark.parametrize("command", [("serve", "--listen", "127.0.0.1:0"), ("calls",)], ids=["serve", "calls"])
def test_a_log_in_a_newer_format_is_refused_in_one_line_and_left_untouched(store, command):
    with connect(store) as connection:
        connection.execute(f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    before = store.read_bytes()
    result = run(*command, "--store", store)
    assert result.returncode == 2
    [line] = result.stderr.splitlines()
    assert f"has format {FORMAT_VERSION + 1}, and this release reads up to {FORMAT_VERSION}; upgrade" in line
    assert store.read_bytes() == before
