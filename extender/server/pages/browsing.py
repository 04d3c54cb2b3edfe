"""`browse`: the pages alone."""

import logging

from flask import Flask

from extender.calllog.reader import CallReader
from extender.server.pages.routes import add_routes

log = logging.getLogger(__name__)


class Browsing:
    """Implements `Served`."""

    def __init__(self, reader: CallReader, url: str) -> None:
        self.app = Flask(__name__, static_folder=None)
        add_routes(self.app, reader)
        log.info("listening on %s, showing %s", url, reader.path)

    def drain(self) -> None:
        """No page waits for anything."""

    def stop(self) -> None:
        """Nothing stays open between pages."""
