import random
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from extender.errors import InputError
from extender.recording.calllog.call import Call, Payload
from extender.recording.calllog.database import APPLICATION_ID, FORMAT_VERSION
from extender.recording.calllog.reader import CallReader
from extender.recording.calllog.writer import CallLog, Retention
from extender.testing import node
from tests.support.service import sent_pod
from tests.support.waiting import until

EMPTY = Payload(b"{}", b"{}")


def call(at=1000.0):
    return Call(None, at, "filter", "x", "default", "web", "uid", 1, 200, 1.5, "", "")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "odd ?#% folder" / "calls.db"


@pytest.fixture
def open_log(path):
    with ExitStack() as stack:
        yield lambda **limits: stack.enter_context(closing(CallLog(path, Retention(**limits))))


def ids(path):
    return [each.id for each in CallReader(path).calls(limit=10_000)]


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchone()


def test_a_call_is_committed_compressed_to_a_private_file_with_a_format_version(open_log, path):
    payload = Payload(b"request " * 10_000, b"\xff", [])
    open_log().append(call(), payload)
    assert CallReader(path).call(1) == (call()._replace(id=1), payload)
    assert sql(path, "SELECT length(payload) FROM calls")[0] < 1000
    assert sql(path, "PRAGMA user_version") == (1,)
    assert {each.stat().st_mode & 0o777 for each in path.parent.iterdir()} == {0o600}


def test_no_call_is_lost_among_threads(open_log, path):
    log = open_log()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(log.append, [call()] * 400, [EMPTY] * 400))
    assert ids(path) == list(range(1, 401))


def test_old_calls_are_pruned_and_their_ids_never_come_back(open_log, path):
    log = open_log(max_seconds=100)
    for at in range(250):
        log.append(call(at), EMPTY)
    log.prune(now=347)
    assert ids(path) == [248, 249, 250]
    log.prune(now=1000)
    log.close()
    open_log().append(call(), EMPTY)
    assert ids(path) == [251]


def test_a_long_prune_does_not_copy_the_log_into_its_wal_file(open_log, path):
    log = open_log()
    for _ in range(2000):
        log.append(call(0), Payload(random.randbytes(10_000), b""))
    log.close()
    open_log(max_seconds=1).prune(now=1000)
    assert ids(path) == []
    assert path.with_name(path.name + "-wal").stat().st_size < 5_000_000


def test_the_oldest_calls_are_pruned_in_the_background_until_the_file_fits(open_log, path):
    log = open_log(max_bytes=500_000)
    for _ in range(300):
        log.append(call(time.time()), Payload(random.randbytes(10_000), b""))
    log.start()
    until(lambda: len(ids(path)) <= 50)
    log.close()
    assert ids(path)[-30:] == list(range(271, 301))
    assert sum(each.stat().st_size for each in path.parent.iterdir()) < 700_000


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (None, "not a kube-extender call log"),
        ("CREATE TABLE calls (mine)", "not a kube-extender call log"),
        ("PRAGMA application_id = 7", "not a kube-extender call log"),
        (
            f"CREATE TABLE t (c); PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT_VERSION + 1}",
            "upgrade kube-extender",
        ),
    ],
    ids=["text", "another program's tables", "another program's empty database", "a newer format"],
)
def test_a_foreign_or_newer_file_is_refused_and_left_untouched(tmp_path, script, message):
    path = tmp_path / "theirs"
    if script:
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript(script)
    else:
        path.write_text("my notes")
    before = path.read_bytes()
    with pytest.raises(InputError, match=message):
        CallLog(path)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)


def test_a_damaged_payload_is_a_clear_error(open_log, path):
    open_log().append(call(), EMPTY)
    sql(path, "UPDATE calls SET payload = x'00'")
    with pytest.raises(InputError, match="damaged"):
        CallReader(path).call(1)


@pytest.mark.parametrize("pattern", ["calls.db", "calls.db*"])
def test_a_log_that_is_removed_begins_again(open_log, path, pattern, caplog):
    log = open_log()
    log.append(call(1), EMPTY)
    for each in path.parent.glob(pattern):
        each.unlink()
    log.append(call(2), EMPTY)
    assert [each.time for each in CallReader(path).calls()] == [2]
    assert "was removed" in caplog.text


def test_scheduling_goes_on_while_the_log_is_locked_and_the_loss_is_reported(local, caplog):
    service = local(node("a"))
    with closing(sqlite3.connect(service.service.log.path)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert service.fitting(sent_pod("lost"), "a") == ["a"]
        assert service.bind(sent_pod("lost"), "a") == ""
        health = service.get("/healthz").json
        assert health == {"status": "ok", "unrecordedCalls": 2, "recordingError": "database is locked"}
    assert caplog.text.count("calls are not being recorded") == 1
    service.fitting(sent_pod("kept"), "a")
    assert [each["pod"] for each in service.get("/api/v1/calls").json["items"]] == ["kept"]
    assert service.get("/healthz").json["recordingError"] == ""
