"""Replacing a config file so that neither a crash nor a second run can lose the original."""

import itertools
import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

from extender.errors import InputError


def replace_keeping_original(path: Path, original: bytes, content: bytes) -> Path:
    """Returns where the original is kept: beside `path`, under the first `.orig` name that holds nothing else."""
    try:
        target = path.resolve()  # A link stays a link.
        status = target.stat()
        names = (f"{path.name}.orig{f'.{number}' if number else ''}" for number in itertools.count())
        kept = next(each for each in map(path.with_name, names) if _is_free_for(each, original))
        _write_whole(kept, original, status)
        _write_whole(target, content, status)
    except OSError as error:
        raise InputError(f"{path}: cannot replace it, so it is unchanged: {error.strerror or error}") from None
    return kept


def _is_free_for(path: Path, content: bytes) -> bool:
    return not path.is_symlink() and (not path.exists() or (path.is_file() and path.read_bytes() == content))


def _write_whole(path: Path, content: bytes, like: os.stat_result) -> None:
    """With the mode and owner of the original, since a config may hold a private key."""
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            with suppress(PermissionError):  # Only root can give a file away.
                os.fchown(descriptor, like.st_uid, like.st_gid)
            os.fchmod(descriptor, stat.S_IMODE(like.st_mode))
            os.fsync(descriptor)
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)
