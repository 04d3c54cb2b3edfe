"""The least that a Flask extender can do, on the same gunicorn settings as ours: every node passes, and scores 0."""

import sys
from pathlib import Path
from typing import Any

from flask import Flask, request

from extender.server import runner
from extender.server.listening import Address
from tests.support.server import Server


def floor_server(folder: Path) -> Server:
    return Server(folder, command=(sys.executable, "-m", "benchmarks.floor"), env=importing_from_here())


def importing_from_here() -> dict[str, str]:
    return {"PYTHONPATH": str(Path(__file__).parent.parent)}


class _Floor:
    def __init__(self, url: str) -> None:
        self.app = app = Flask(__name__)

        @app.post("/filter")
        def filter_() -> Any:
            return {key: request.get_json().get(key) for key in ("Nodes", "NodeNames")}

        @app.post("/prioritize")
        def prioritize() -> Any:
            return [{"Host": name, "Score": 0} for name in request.get_json()["NodeNames"]]

        @app.post("/nothing")
        def nothing() -> Any:
            request.get_data()
            return {}

        app.add_url_rule("/readyz", view_func=dict)
        print(f"listening on {url}", flush=True)

    def drain(self) -> None:
        """Nothing waits."""

    def stop(self) -> None:
        """Nothing is open."""


if __name__ == "__main__":
    runner.run(Address.parse(sys.argv[sys.argv.index("--listen") + 1]), _Floor)
