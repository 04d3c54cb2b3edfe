"""The least that a Flask extender can do: every node passes, and scores 0. It runs on stock gunicorn."""

import random
import sys
from pathlib import Path
from typing import Any

from flask import Flask, request
from gunicorn.app.base import BaseApplication

from extender.server.access import Address, listen
from tests.support.server import Server

app = Flask(__name__)
app.add_url_rule("/readyz", view_func=dict)


@app.post("/filter")
def filter_() -> Any:
    return {key: request.get_json().get(key) for key in ("Nodes", "NodeNames")}


@app.post("/prioritize")
def prioritize() -> Any:
    return [{"Host": name, "Score": 0} for name in request.get_json()["NodeNames"]]


@app.post("/any")
def any_node() -> Any:
    """The least that deciding can be."""
    return {"NodeNames": [random.choice(request.get_json()["NodeNames"])]}


@app.post("/nothing")
def nothing() -> Any:
    request.get_data()
    return {}


def floor_server(folder: Path) -> Server:
    return Server(folder, command=(sys.executable, "-m", "benchmarks.floor"), env=importing_from_here())


def importing_from_here() -> dict[str, str]:
    return {"PYTHONPATH": str(Path(__file__).parent.parent)}


class _Gunicorn(BaseApplication):
    def load_config(self) -> None:
        listener = listen(Address("127.0.0.1", 0))
        print(f"listening on http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
        settings = {"bind": f"fd://{listener.detach()}", "threads": 8, "keepalive": 120, "control_socket_disable": True}
        for name, value in settings.items():
            self.cfg.set(name, value)

    def load(self) -> Flask:
        return app


if __name__ == "__main__":
    _Gunicorn().run()
