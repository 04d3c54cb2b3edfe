"""`kube-extender plugins`."""

import json
import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from rich.table import Table


@click.command("plugins", short_help="List plugins with their hooks and arguments.")
@click.argument("specs", metavar="[SPEC]...", nargs=-1)
@click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text", show_default=True)
def plugins(specs: tuple[str, ...], output: str) -> None:
    """List the built-in and installed plugins, or describe each SPEC, which is written as for `serve --plugin`."""
    from extender.cli.views.plugins import inventory

    # Loading a plugin runs its module, which may print.
    with redirect_stdout(sys.stderr):
        found = inventory(specs)
    if output == "json":
        click.echo(json.dumps(found, indent=2))
    else:
        _show(found)


def _show(found: dict[str, list[dict[str, Any]]]) -> None:
    from rich.console import Console
    from rich.padding import Padding
    from rich.text import Text

    console = Console(markup=False, emoji=False, highlight=False)

    def section(title: str, style: str, remark: str, rows: list[tuple[str, str]]) -> None:
        console.print(Text.assemble((_visible(title), style), (_visible(remark), "dim")))
        console.print(Padding(_grid(rows), (0, 0, 1, 2), expand=False))

    for plugin in found["plugins"]:
        rows = [("about", plugin["summary"]), ("hooks", ", ".join(plugin["hooks"]))]
        rows.append(("reads", ", ".join(["placed pods"] * plugin["readsPods"] + plugin["watches"])))
        rows += [("" if index else "args", _argument(each)) for index, each in enumerate(plugin["arguments"])]
        section(plugin["name"], "bold", f"  {plugin['source']}", [row for row in rows if row[1]])
    for broken in found["broken"]:
        section(broken["name"], "bold red", f"  {broken['source']}", [("broken", broken["error"])])
    by_reason: dict[str, list[str]] = {}
    for each in found["unavailable"]:
        by_reason.setdefault(each["reason"], []).append(each["name"])
    for reason, names in by_reason.items():
        section("Not available", "bold yellow", "", [("names", ", ".join(names)), ("why", reason)])


def _grid(rows: list[tuple[str, str]]) -> "Table":
    from rich.table import Table
    from rich.text import Text

    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, value in rows:
        grid.add_row(label, Text(_visible(value)))
    return grid


def _argument(argument: dict[str, Any]) -> str:
    value = "(required)" if argument["required"] else f"= {json.dumps(argument['default'], ensure_ascii=False)}"
    return f"{argument['name']}: {argument['type']} {value}"


def _visible(text: str) -> str:
    """Control characters are shown, not sent to the terminal."""
    return "".join(each if each.isprintable() or each == "\n" else repr(each)[1:-1] for each in text)
