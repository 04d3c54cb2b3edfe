"""Rewriting the text of a file that holds a scheduler configuration."""

import itertools
import os
import stat
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from extender.errors import InputError
from extender.schedconfig.extenders import TlsConfig, is_rewritten, parse_extender
from extender.schedconfig.layout import Steps, lay_out
from extender.schedconfig.reading import SchedulerConfig, choose_configs, extender_entries, extenders_key, find_configs
from extender.schedconfig.rewrite.editing import edit_document
from extender.schedconfig.rewrite.entries import Destination, leads_to_plugins, parse_base_url, redirected, with_plugins


@dataclass(frozen=True)
class Rewritten:
    text: str
    notes: Sequence[str]
    """What the user should know, a sentence each."""
    from_original: bool
    """The input had extenders to proxy and none was rewritten yet, so it is the file for `serve --proxy`."""


def rewrite_config(
    text: str,
    base_url: str,
    *,
    tls: Mapping[str, str] | None = None,
    add_plugins: bool = False,
    source: str = "the config",
    decide: bool = False,
) -> Rewritten:
    """Lead the extenders through the kube-extender at `base_url`, and change nothing else in the text.

    `tls` is the `tlsConfig` with which kube-scheduler is to reach it. `decide` shapes the plugins' entry.
    """
    service = Destination(parse_base_url(base_url), tls or {})
    configs = choose_configs(find_configs(text, source))
    extenders = configs[0].extenders()
    if add_plugins and not extenders and any(each.values != configs[0].values for each in configs):
        lines = " and ".join(str(each.line()) for each in configs)
        raise InputError(f"{source}: there are scheduler configs at lines {lines}; give the one to change alone")
    notes = [] if extenders or add_plugins else ["There are no extenders to rewrite."]
    for config in configs:
        values = _redirected_values(config, service)
        notes += _notes(config, values)
        if add_plugins:
            values, added = with_plugins(values, config.kind, service, decide)
            notes += added
        text = _replaced_in_text(text, config.address, values, source)
    others = [each for each in extenders if not leads_to_plugins(each, service.url)]
    return Rewritten(text, list(dict.fromkeys(notes)), bool(others) and not any(map(is_rewritten, others)))


def _redirected_values(config: SchedulerConfig, service: Destination) -> dict[str, Any]:
    key = extenders_key(config.values)
    entries = redirected(extender_entries(config.values, key), service, lambda index: config.where(key, index))
    return {**config.values, key: entries} if entries else dict(config.values)


def _notes(config: SchedulerConfig, values: dict[str, Any]) -> Iterator[str]:
    """About the extenders that go through the proxy in `values` and did not before."""
    key, before = extenders_key(values), config.extenders()
    for index, extender in enumerate(before):
        if is_rewritten(extender) or not is_rewritten(parse_extender(values[key][index], key)):
            continue
        if any(map(is_rewritten, before)):
            yield f"{key}[{index}] is new since the last rewrite: add it to the original too, at the same index."
        if files := _files(extender.tls):
            yield f"{key}[{index}]: kube-extender, not kube-scheduler, must now be able to read {', '.join(files)}."


def _files(tls: TlsConfig) -> list[str]:
    pairs = ((tls.ca_file, tls.ca_data), (tls.cert_file, tls.cert_data), (tls.key_file, tls.key_data))
    return [path for path, data in pairs if path and not data]


def _replaced_in_text(text: str, address: Sequence[Steps], values: object, source: str) -> str:
    (number, *steps), *inner = address
    document = lay_out(text, source)[int(number)]
    wanted = _replaced(
        document.value, steps, lambda old: _replaced_in_text(old, inner, values, source) if inner else values
    )
    return edit_document(text, document, wanted, source)


def _replaced(value: Any, steps: Sequence[str | int], change: Callable[[Any], object]) -> object:
    if not steps:
        return change(value)
    copy = value.copy()
    copy[steps[0]] = _replaced(value[steps[0]], steps[1:], change)
    return copy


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
