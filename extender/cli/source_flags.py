"""`--store` or `--url`, for the commands that read a recording."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from extender.cli.serving import DEFAULT_STORE
from extender.cli.values import NEW_FILE

if TYPE_CHECKING:
    from extender.analysis.sources import Source

Command = TypeVar("Command", bound=Callable[..., Any])

output_flag = click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text", show_default=True)


def source_flags(command: Command) -> Command:
    store = click.option("--store", type=NEW_FILE, help=f"Read this call log.  [default: {DEFAULT_STORE}]")
    url = click.option("--url", metavar="URL", help="Ask a running kube-extender, such as http://127.0.0.1:8888.")
    return store(url(command))


def open_source(store: Path | None, url: str | None) -> "Source":
    from extender.analysis.sources import ServiceSource, StoreSource

    if store and url:
        raise click.UsageError("--store and --url each give a recording; choose one")
    if not (store or url or DEFAULT_STORE.exists()):
        raise click.UsageError(f"there is no call log {DEFAULT_STORE} here; give --store FILE, or the service's --url")
    return ServiceSource(url) if url else StoreSource(store or DEFAULT_STORE)


def split_pod(name: str) -> tuple[str, str]:
    """The namespace is empty if none is given."""
    namespace, slash, pod = name.strip().partition("/")
    if not slash:
        namespace, pod = "", namespace
    if not pod or (slash and not namespace):
        raise click.UsageError(f"{name!r} is not NAMESPACE/POD")
    return namespace, pod
