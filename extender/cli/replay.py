"""`kube-extender replay`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from extender.cli.options.client import TargetFlags, output_flag, target_options
from extender.cli.options.serving import DEFAULT_STORE
from extender.cli.options.values import NEW_FILE
from extender.text import counted, some
from extender.wire.protocol import VERBS

_MOST_PODS = 20
_MOST_LINES = 8
_SKIPPED = {
    "bind": "bind is sent only with --bind",
    "unreadable": "the request cannot be read",
    "undelivered": "the proxy had no such extender or verb",
}


@click.command("replay", short_help="Send recorded calls again, and show what changed.")
@click.option("--store", type=NEW_FILE, default=DEFAULT_STORE, show_default=True, help="The recording.")
@click.option("--extender", metavar="NAME", default="", help="Whose calls, if the recording has several extenders.")
@click.option("--pod", metavar="[NAMESPACE/]POD", default="", help="Only this pod's calls.")
@click.option("--verb", "verbs", type=click.Choice(VERBS), multiple=True, help="Only this verb's calls. Repeatable.")
@click.option("--last", type=click.IntRange(1, 2**62), metavar="N", help="Look only at the log's latest N calls.")
@click.option("--bind", is_flag=True, help="Send bind calls too. A live extender will then bind real pods.")
@target_options
@output_flag
def replay(
    store: Path,
    extender: str,
    pod: str,
    verbs: tuple[str, ...],
    last: int | None,
    bind: bool,
    output: str,
    **given: Any,
) -> None:
    """Send recorded calls to --url, or to plugins in this process, and compare the outcomes. Exit with 1 on a change.

    An extender that keeps state answers from today's cluster, and some extenders reserve devices in filter.
    """
    from extender.cli.views.terminal import print_json
    from extender.cluster.manifests import read_manifests
    from extender.recording.calllog.reader import CallReader
    from extender.replay.replay import CallSelection
    from extender.replay.replay import replay as replay_calls

    flags = TargetFlags(given)
    flags.check("cluster")
    if "bind" in verbs and not bind:
        raise click.UsageError("--verb bind also needs --bind, since a live extender would bind real pods")
    wanted = [verb for verb in verbs or VERBS if verb in flags.paths()]
    selection = CallSelection(extender, pod, wanted, last, bind)
    with flags.open(read_manifests(flags.cluster)) as target:
        report = replay_calls(CallReader(store), selection, target).as_json()
    if output == "json":
        print_json(report)
    else:
        _show(report)
    raise SystemExit(1 if report["changed"] else 0)


def _show(report: dict[str, Any]) -> None:
    from extender.cli.views.terminal import indented, new_console, table, text

    console, pods = new_console(), report["changedPods"]
    calls = f"{counted(report['replayed'], 'call')} to {report['extender']}"
    if pods:
        console.print(text((f"{report['changed']:,} of {calls} changed, for {counted(len(pods), 'pod')}.", "bold red")))
    else:
        console.print(text((f"No change in {calls}.", "bold green")))
    for pod in pods[:_MOST_PODS]:
        changes = [each for each in report["changes"] if f"{each['namespace']}/{each['pod']}" == pod]
        rows = [row for change in changes for row in _rows(change)]
        console.print()
        console.print(text((pod, "bold")))
        console.print(indented(table(rows[:_MOST_LINES])))
        if rows[_MOST_LINES:]:
            console.print(indented(text((f"and {len(rows) - _MOST_LINES:,} more; -o json has them all", "dim"))))
    if pods[_MOST_PODS:]:
        console.print()
        console.print(text(f"And {counted(len(pods) - _MOST_PODS, 'more pod')}; see them with --pod or -o json."))
    console.print()
    headings = ["verb", "calls", "changed", "median ms: recorded", "now", "p99 ms: recorded", "now"]
    console.print(table(map(_timing_row, report["verbs"]), headings, right=range(1, len(headings))))
    for note in _notes(report):
        console.print(text((note, "yellow")))


def _rows(change: dict[str, Any]) -> Iterator[list[str]]:
    call = f"{change['verb']} #{change['id']}" + " (redacted)" * change["redacted"]
    for index, each in enumerate(change["differences"]):
        yield ["" if index else call, some(each["nodes"], 3), f"{each['before']} → {each['after']}"]


def _timing_row(verb: dict[str, Any]) -> list[str]:
    times = [f"{verb[side][share]:,.1f}" for share in ("median", "p99") for side in ("recordedMs", "replayedMs")]
    return [verb["verb"], f"{verb['calls']:,}", f"{verb['changed']:,}", *times]


def _notes(report: dict[str, Any]) -> Iterator[str]:
    for reason, count in report["skipped"].items():
        yield f"Skipped {counted(count, 'call')}: {_SKIPPED[reason]}."
    if report["redacted"]:
        yield (
            f"{counted(report['redacted'], 'request')} had been redacted, so an extender that reads env values or "
            "last-applied-configuration may answer differently. `serve --no-redact` records them."
        )
