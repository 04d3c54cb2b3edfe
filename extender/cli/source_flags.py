"""`--store` or `--url`, for the commands that read a recording."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import click
from click.core import ParameterSource

from extender.cli.client_tls import TLS_NAMES, TLS_OPTIONS, tls_config
from extender.cli.serving import DEFAULT_STORE
from extender.cli.values import NEW_FILE

if TYPE_CHECKING:
    from extender.analysis.sources import Source

Command = TypeVar("Command", bound=Callable[..., Any])

output_flag = click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text", show_default=True)


def source_flags(command: Command) -> Command:
    """The command gives what it gets from these to `open_source`."""
    store = click.option("--store", type=NEW_FILE, help=f"Read this call log.  [default: {DEFAULT_STORE}]")
    url = click.option("--url", metavar="URL", help="Ask a running kube-extender, such as http://127.0.0.1:8888.")
    for option in reversed((store, url, *TLS_OPTIONS)):
        command = option(command)
    return command


def open_source(given: Mapping[str, Any]) -> "Source":
    from extender.analysis.sources import ServiceSource, StoreSource

    store, url = given["store"], given["url"]
    if store and url:
        raise click.UsageError("--store and --url each give a recording; choose one")
    if url:
        return ServiceSource(url, tls_config(given))
    for name in TLS_NAMES:
        source = click.get_current_context().get_parameter_source(name)
        if given[name] and source is not ParameterSource.ENVIRONMENT:
            raise click.UsageError(f"--{name.replace('_', '-')} needs --url")
    if not (store or DEFAULT_STORE.exists()):
        raise click.UsageError(f"there is no call log {DEFAULT_STORE} here; give --store FILE, or the service's --url")
    return StoreSource(store or DEFAULT_STORE)


def split_pod(name: str) -> tuple[str, str]:
    """The namespace is empty if none is given."""
    namespace, slash, pod = name.strip().partition("/")
    if not slash:
        namespace, pod = "", namespace
    if not pod or (slash and not namespace):
        raise click.UsageError(f"{name!r} is not NAMESPACE/POD")
    return namespace, pod
