"""`kube-extender serve`."""

import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from extender.cli.logs import start_logging
from extender.cli.values import ADDRESS, DURATION, FILE, FILE_OR_FOLDER, NEW_FILE, SIZE
from extender.server.listening import Address
from extender.server.settings import Settings

DEFAULT_STORE = Path("kube-extender.db")


@click.command(context_settings={"show_default": True})
@click.option("--listen", type=ADDRESS, default="127.0.0.1:8888", help="Where to listen. Port 0 picks a free one.")
@click.option("--kubeconfig", type=FILE, help="Watch, and bind in, this file's current cluster.")
@click.option("--in-cluster", is_flag=True, help="The same with the pod's service account.")
@click.option("--cluster", type=FILE_OR_FOLDER, multiple=True, help="Read the cluster from manifests. Repeatable.")
@click.option("--demo", is_flag=True, help="Use a small packaged cluster, and schedule a few pods in it.")
@click.option("--profile", type=FILE, help="A KubeSchedulerConfiguration whose profiles set the Python plugins.")
@click.option(
    "--plugin",
    "plugins",
    metavar="SPEC",
    multiple=True,
    help="Add a plugin: a name, module:Class or file.py:Class. Repeatable.",
)
@click.option("--max-score", type=click.IntRange(1, 10_000), default=10, help="The top of prioritize's scale.")
@click.option("--proxy", type=FILE, help="Forward to, and record, the extenders of this untouched scheduler config.")
@click.option("--annotate", is_flag=True, help="Put results on pods, for anyone who can read the pod to see.")
@click.option("--store", type=NEW_FILE, help=f"The call log.  [default: {DEFAULT_STORE}; temporary with --demo]")
@click.option(
    "--store-max-size", "store_max_bytes", type=SIZE, default="1Gi", help="Prune the oldest calls beyond this."
)
@click.option(
    "--store-max-age", "store_max_seconds", type=DURATION, default="168h", help="Prune calls older than this."
)
@click.option(
    "--redact/--no-redact", default=True, help="Keep env values and last-applied-configuration out of the log."
)
def serve(listen: Address, store: Path | None, **options: Any) -> None:
    """Answer kube-scheduler's extender calls with Python plugins, and record each call."""
    sources = [
        f"--{name.replace('_', '-')}" for name in ("kubeconfig", "in_cluster", "cluster", "demo") if options[name]
    ]
    if len(sources) > 1:
        raise click.UsageError(f"{' and '.join(sources)} each give a cluster; choose one")
    if options["annotate"] and not (options["kubeconfig"] or options["in_cluster"]):
        raise click.UsageError("--annotate writes to real pods, so it needs --kubeconfig or --in-cluster")
    start_logging()
    with ExitStack() as stack:
        if store is None and options["demo"]:
            store = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kube-extender-"))) / "demo.db"
        _run(listen, Settings(store=store or DEFAULT_STORE, **options))


def _run(listen: Address, settings: Settings) -> None:
    from extender.server.runner import Served, run

    def start(url: str) -> Served:
        from extender.server.startup import Running

        return Running(settings, url)

    run(listen, start)
