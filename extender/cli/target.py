"""The flags with which `replay` and `call` say whom to ask."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from extender.analysis.text import visible
from extender.cli.client_tls import TLS_NAMES, TLS_OPTIONS, tls_config
from extender.cli.values import DURATION, FILE, FILE_OR_FOLDER

if TYPE_CHECKING:
    from extender.analysis.sending.targets import Target
    from extender.cluster.manifests import Manifest
    from extender.schedconfig.extenders import ExtenderConfig

VERBS = ("filter", "prioritize", "preempt", "bind")
_TIMEOUT = 30.0
_Command = TypeVar("_Command", bound=Callable[..., None])
_OPTIONS = (
    click.option("--url", metavar="URL", help="The extender to ask, as in its urlPrefix."),
    *(click.option(f"--{verb}-verb", metavar="PATH", help=f"Its {verb}Verb.  [default: {verb}]") for verb in VERBS),
    click.option("--timeout", type=DURATION, help=f"Its httpTimeout.  [default: {_TIMEOUT:g}s]"),
    *TLS_OPTIONS,
    click.option("--profile", type=FILE, help="Instead of --url, run this profile's plugins in this process."),
    click.option("--plugin", metavar="SPEC", multiple=True, help="The same for a plugin, as for serve. Repeatable."),
    click.option("--cluster", type=FILE_OR_FOLDER, multiple=True, help="Read the cluster from manifests. Repeatable."),
    click.option("--max-score", type=click.IntRange(1, 10_000), help="The top of the plugins' scale.  [default: 10]"),
)
_FOR_URL = (*(f"{verb}_verb" for verb in VERBS), "timeout", *TLS_NAMES)


def target_options(command: _Command) -> _Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@dataclass(frozen=True)
class TargetFlags:
    given: Mapping[str, Any]

    @property
    def cluster(self) -> tuple[Path, ...]:
        return tuple(self.given["cluster"])

    def check(self, *also_not_with_url: str) -> None:
        if self.given["url"] is not None:
            self._refuse(
                ("profile", "plugin", "max_score", *also_not_with_url), "is for plugins in this process, not --url"
            )
        elif not (self.given["profile"] or self.given["plugin"] or self.cluster):
            raise click.UsageError("say whom to ask: an extender with --url, or plugins with --plugin or --profile")
        else:
            self._refuse(_FOR_URL, "needs --url")
        tls_config(self.given)

    def paths(self) -> dict[str, str]:
        """As in a scheduler config, an empty path leaves its verb out."""
        given = {verb: self.given[f"{verb}_verb"] for verb in VERBS}
        return {verb: path or verb for verb, path in given.items() if path != ""}

    @contextmanager
    def open(self, cluster: Iterable["Manifest"]) -> Iterator["Target"]:
        from extender.analysis.sending.targets import in_process, remote

        # Plugins may print, and standard output is for the result.
        with redirect_stdout(sys.stderr):
            if self.given["url"] is not None:
                opened = remote(self._extender())
            else:
                opened = in_process(self.given["profile"], self.given["plugin"], cluster, self.given["max_score"] or 10)
            with opened as target:
                yield target

    def _extender(self) -> "ExtenderConfig":
        from extender.schedconfig.entry_schema import url_problem
        from extender.schedconfig.extenders import ExtenderConfig

        if problem := url_problem(self.given["url"]):
            raise click.BadParameter(problem, param_hint="'--url'")
        tls = tls_config(self.given)
        return ExtenderConfig(self.given["url"], self.paths(), tls=tls, timeout=self.given["timeout"] or _TIMEOUT)

    def _refuse(self, names: Iterable[str], complaint: str) -> None:
        for name in names:
            if self.given[name] not in (None, False, ()):
                raise click.UsageError(f"--{name.replace('_', '-')} {complaint}")


class _Visible(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return visible(super().format(record), keep="\n")


@contextmanager
def warnings_shown() -> Iterator[None]:
    """Each once, on standard error. A plugin's failure may quote any text of the cluster's."""
    said: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        known = record.getMessage() in said
        said.add(record.getMessage())
        return not known

    handler, log = logging.StreamHandler(), logging.getLogger("extender")
    handler.setFormatter(_Visible())
    handler.addFilter(is_new)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
