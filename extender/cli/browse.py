"""`kube-extender browse`."""

from pathlib import Path

import click

from extender.cli.options.serving import DEFAULT_STORE, server_options
from extender.cli.options.values import NEW_FILE
from extender.server.access import Access


@click.command(short_help="Serve the web pages for a call log.", context_settings={"show_default": True})
@click.option("--store", type=NEW_FILE, default=DEFAULT_STORE, help="The call log, which is only read.")
@server_options("127.0.0.1:8889")
def browse(store: Path, access: Access) -> None:
    """Serve the read-only pages for a call log, with no cluster and no plugins."""
    from extender.explain.sources import StoreSource
    from extender.server.app import Browsing
    from extender.server.gunicorn.runner import run

    reader = StoreSource(store)
    run(access, lambda url: Browsing(reader, url))
