"""The flags that `serve` and `schedule` share, and how both run."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import click

from extender.cli.values import ADDRESS, DURATION, FILE, NEW_FILE, SIZE
from extender.server.listening import Address
from extender.server.settings import Settings

DEFAULT_STORE = Path("kube-extender.db")

_Command: TypeAlias = Callable[..., Any]


def _together(*options: Callable[[_Command], _Command]) -> Callable[[_Command], _Command]:
    def decorate(command: _Command) -> _Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


connection_options = _together(
    click.option("--listen", type=ADDRESS, default="127.0.0.1:8888", help="Where to listen. Port 0 picks a free one."),
    click.option("--kubeconfig", type=FILE, help="Watch, and bind in, this file's current cluster."),
    click.option("--in-cluster", is_flag=True, help="The same with the pod's service account."),
)
plugin_options = _together(
    click.option("--profile", type=FILE, help="A KubeSchedulerConfiguration whose profiles set the Python plugins."),
    click.option(
        "--plugin",
        "plugins",
        metavar="SPEC",
        multiple=True,
        help="Add a plugin: a name, module:Class or file.py:Class. Repeatable.",
    ),
)
recording_options = _together(
    click.option("--annotate", is_flag=True, help="Put results on pods, for anyone who can read the pod to see."),
    click.option("--store", type=NEW_FILE, help=f"The call log.  [default: {DEFAULT_STORE}]"),
    click.option(
        "--store-max-size", "store_max_bytes", type=SIZE, default="1Gi", help="Prune the oldest calls beyond this."
    ),
    click.option(
        "--store-max-age", "store_max_seconds", type=DURATION, default="168h", help="Prune calls older than this."
    ),
    click.option(
        "--redact/--no-redact", default=True, help="Keep env values and last-applied-configuration out of the log."
    ),
)


def run_server(listen: Address, settings: Settings) -> None:
    from extender.server.runner import Served, run

    def start(url: str) -> Served:
        from extender.server.startup import Running

        return Running(settings, url)

    run(listen, start)
