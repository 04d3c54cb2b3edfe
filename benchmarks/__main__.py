"""`python -m benchmarks [NAME...]`. It exits with 1 if a target is missed."""

import importlib
import sys
import tempfile
from pathlib import Path

import click

NAMES = ("spread", "default_plugins", "proxy", "reading", "calls", "churn", "large", "throughput", "standalone")


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(NAMES))
def main(names: tuple[str, ...]) -> None:
    missed = False
    for name in names or NAMES:
        module = importlib.import_module(f"benchmarks.{name}")
        click.echo(f"\n{name}: {(module.__doc__ or '').splitlines()[0]}")
        with tempfile.TemporaryDirectory(prefix="kube-extender-bench-") as folder:
            for figure in module.run(Path(folder)):
                click.echo(f"  {figure}")
                missed |= not figure.met
    sys.exit(missed)


main()
