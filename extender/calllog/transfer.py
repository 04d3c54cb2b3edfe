"""Exporting a log as JSON Lines, and making a new log from them."""

import codecs
import io
import os
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Unpack

from extender.calllog.lines import from_line, to_line
from extender.calllog.reader import CallReader, Conditions
from extender.calllog.writer import CallLog
from extender.errors import InputError


def export_lines(reader: CallReader, **conditions: Unpack[Conditions]) -> Iterator[str]:
    """Every call that matches now. Reads are short, since a long one keeps the -wal file growing."""
    ids = range(conditions.get("after", 0) + 1, conditions.get("before") or reader.id_range().stop)
    return (to_line(*each) for each in reader.stream(ids, **conditions))


def import_lines(source: io.BufferedReader, origin: str, store: Path) -> int:
    """Create `store` with every call of the source, or not at all. Returns how many there were."""
    if os.path.lexists(store):
        raise InputError(f"{store}: it exists, and was left as it is; give --store a new file")
    try:
        with tempfile.TemporaryDirectory(dir=store.parent, prefix=".import-") as folder:
            with closing(CallLog(Path(folder, "calls.db"), redacting=False)) as log:
                count = _copy(source, origin, log)
            log.path.rename(store)
    except OSError as error:
        raise InputError(f"{store}: the call log cannot be created: {error.strerror}") from None
    return count


def _copy(source: io.BufferedReader, origin: str, log: CallLog) -> int:
    # PowerShell's `>` writes UTF-16.
    encoding = "utf-16" if source.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig"
    lines_by_id: dict[int | None, int] = {}
    with io.TextIOWrapper(source, encoding) as text:
        try:
            for number, line in enumerate(text, 1):
                if line.strip():
                    call, payload = from_line(line)
                    if (earlier := lines_by_id.setdefault(call.id, number)) != number:
                        raise InputError(f"call {call.id} is on line {earlier} too; import each recording by itself")
                    log.append(call, payload)
                    if log.failures:
                        raise InputError(f"the call cannot be stored: {log.error}")
        except InputError as error:
            raise InputError(f"{origin}: line {number}: {error}") from None
        except UnicodeError:
            raise InputError(f"{origin}: not text in UTF-8 or UTF-16; if it is compressed, unpack it first") from None
    if not lines_by_id:
        raise InputError(f"{origin}: it holds no calls")
    return len(lines_by_id)
