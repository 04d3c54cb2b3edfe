"""`kube-extender browse`."""

from pathlib import Path

import click

from extender.cli.logs import start_logging
from extender.cli.serving import DEFAULT_STORE
from extender.cli.values import ADDRESS, NEW_FILE
from extender.server.listening import Address


@click.command(short_help="Serve the web pages for a call log.", context_settings={"show_default": True})
@click.option("--store", type=NEW_FILE, default=DEFAULT_STORE, help="The call log, which is only read.")
@click.option("--listen", type=ADDRESS, default="127.0.0.1:8889", help="Where to listen. Port 0 picks a free one.")
def browse(store: Path, listen: Address) -> None:
    """Serve the read-only pages for a call log, with no cluster and no plugins."""
    from extender.analysis.sources import StoreSource
    from extender.server.pages.browsing import Browsing
    from extender.server.runner import run

    reader = StoreSource(store)
    start_logging()
    run(listen, lambda url: Browsing(reader, url))
