"""Reading changes nothing, and holds up nobody."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from extender.errors import InputError
from extender.recording.calllog import database
from extender.recording.calllog.call import Call, Payload
from extender.recording.calllog.reader import CallReader
from extender.recording.calllog.writer import CallLog

CALL = Call(None, 1.0, "bind", "x", "default", "web", "uid", 1, 200, 1.0, "", "")


def snapshot(folder):
    """The folder's own time would show a file that came and went."""
    return folder.stat().st_mtime_ns, {each.name: each.read_bytes() for each in folder.iterdir()}


@pytest.mark.parametrize("copied", [["calls.db"], ["calls.db", "calls.db-wal"]])
@pytest.mark.parametrize("mode", [0o755, 0o555])
def test_a_copy_is_read_in_full_and_its_folder_is_not_touched(tmp_path, copied, mode):
    (copy := tmp_path / "odd ?#% name").mkdir()
    with closing(CallLog(tmp_path / "calls.db")) as log:
        log.append(CALL, Payload(b"a", b"b"))
        if len(copied) == 1:
            log.close()
        for name in copied:
            shutil.copy(tmp_path / name, copy)
    copy.chmod(mode)
    before = snapshot(copy)
    assert CallReader(copy / "calls.db").call(1)[1].request == b"a"
    assert snapshot(copy) == before


def test_a_link_to_a_log_in_use_shows_its_latest_calls(tmp_path):
    (tmp_path / "link.db").symlink_to("calls.db")
    with closing(CallLog(tmp_path / "calls.db")) as log:
        log.append(CALL, Payload(b"", b""))
        assert len(CallReader(tmp_path / "link.db").calls()) == 1


def test_a_read_is_repeated_if_a_service_starts_during_it(tmp_path, monkeypatch):
    CallLog(path := tmp_path / "calls.db").close()
    query, logs = database._query, []

    def overtaken(*arguments):
        rows = query(*arguments)
        if not logs:
            logs.append(CallLog(path))
            logs[0].append(CALL, Payload(b"", b""))
        return rows

    monkeypatch.setattr(database, "_query", overtaken)
    assert len(CallReader(path).calls()) == 1
    logs[0].close()


def test_recording_goes_on_in_the_middle_of_a_long_read(tmp_path):
    with closing(CallLog(tmp_path / "calls.db")) as log:
        reader = CallReader(log.path)
        for _ in range(50):
            log.append(CALL, Payload(b"", b""))
        for _ in reader.stream(reader.id_range()):
            log.append(CALL, Payload(b"", b""))
        assert (log.failures, len(reader.id_range())) == (0, 100)


def foreign_database(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("PRAGMA journal_mode = WAL; CREATE TABLE calls (id)")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: None, "there is no such call log"),
        (lambda path: path.touch(), "not a kube-extender call log"),
        (lambda path: path.write_text("some notes\n" * 50), "not a kube-extender call log"),
        (foreign_database, "not a kube-extender call log"),
    ],
)
def test_a_missing_or_foreign_file_is_neither_created_nor_changed(tmp_path, make, message):
    make(tmp_path / "calls.db")
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match=message):
        CallReader(tmp_path / "calls.db").calls()
    assert snapshot(tmp_path) == before
