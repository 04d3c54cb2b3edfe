"""`kube-extender snapshot`."""

import sys
from typing import TYPE_CHECKING

import click

from extender.cli.options.serving import DEFAULT_STORE
from extender.cli.options.values import STORE, TIME

if TYPE_CHECKING:
    from extender.recording.calllog.reader import Store


@click.command(short_help="Print the cluster as it was, for simulate.")
@click.option("--store", type=STORE, default=DEFAULT_STORE, show_default=True, help="Read this call log or archive.")
@click.option("--at", type=TIME, help="In RFC 3339, such as 2025-06-01T12:00:00Z.  [default: the latest on record]")
def snapshot(store: "Store", at: float | None) -> None:
    """Print the cluster as --record-cluster saw it, as a JSON List: `snapshot --at TIME > cluster.json`."""
    from extender.history.reader import History
    from extender.recording.calllog.reader import CallReader

    history, output = History(CallReader(store), at), sys.stdout.buffer
    position = history.position_at(at)
    output.write(b'{"apiVersion":"v1","kind":"List","items":[')
    for number, json in enumerate(history.manifests(position)):
        output.write(b",\n" + json if number else b"\n" + json)
    output.write(b"\n]}\n")
