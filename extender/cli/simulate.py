"""`kube-extender simulate`."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from extender.cli.options.context import check_context, context_option
from extender.cli.options.serving import plugin_options
from extender.cli.options.values import FILE, NEW_FILE
from extender.errors import InputError

if TYPE_CHECKING:
    from extender.engine.profile import Profile
    from extender.scheduler import Recording

_LONG_RUN_SECONDS = 0.5


@click.command(context_settings={"show_default": True})
@click.argument("files", metavar="FILE...", nargs=-1, type=click.Path(exists=True, allow_dash=True, path_type=Path))
@click.option("--kubeconfig", type=FILE, help="Start from a snapshot of this file's current cluster. Only reads.")
@context_option
@plugin_options
@click.option(
    "--extenders", is_flag=True, help="Ask the HTTP extenders that the --profile file lists, but never to bind."
)
@click.option("--seed", default=0, help="Decides among equally good nodes.")
# KUBE_EXTENDER_STORE names a service's log, where a simulated attempt would pass for a real one.
@click.option(
    "--store",
    type=NEW_FILE,
    envvar="KUBE_EXTENDER_SIMULATE_STORE",
    show_envvar=True,
    help="Record every attempt in this call log, for `explain`.",
)
@click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text", help="The format.")
def simulate(
    files: Sequence[Path],
    kubeconfig: Path | None,
    context: str | None,
    profile: Path | None,
    plugins: Sequence[str],
    extenders: bool,
    seed: int,
    store: Path | None,
    output: str,
) -> None:
    """Would these pods fit, and where? Exits with 1 if any stays pending.

    A FILE holds manifests or a `kubectl get -o yaml` dump. It may be a folder, or - for standard input.
    """
    if not files and not kubeconfig:
        raise click.UsageError("give at least one FILE, or --kubeconfig")
    check_context(kubeconfig, context)
    from extender import assembly
    from extender.cli.views.placements import print_outcome
    from extender.cli.views.terminal import print_json
    from extender.cluster.manifests import read_manifests
    from extender.kube.client import ApiClient
    from extender.scheduler.extenders import open_extenders
    from extender.simulation.simulation import Simulation

    with ExitStack() as stack:
        configs = assembly.profile_configs(profile)
        profiles = assembly.build_profiles(configs, plugins, assembly.STANDALONE)
        if asked := open_extenders(configs[0].file, extenders):
            stack.callback(asked.close)
            asked.warn_of_doubts()
        manifests = list(read_manifests(files))
        if files and not manifests:  # A failed export must not pass for a cluster where everything fits.
            raise InputError(f"there is no object in {', '.join(map(str, files))}")
        client = stack.enter_context(closing(ApiClient.from_kubeconfig(kubeconfig, context))) if kubeconfig else None
        simulation = Simulation(profiles, manifests, client)
        recording = stack.enter_context(_recording(store, profiles)) if store else None
        outcome = simulation.run(seed, recording, stack.enter_context(_progress_bar()), asked)
    if output == "json":
        print_json(msgspec.to_builtins(outcome) | {"warnings": list(click.get_current_context().obj)})
    else:
        print_outcome(outcome)
    sys.exit(1 if outcome.pending else 0)


@contextmanager
def _recording(store: Path, profiles: "Sequence[Profile]") -> "Iterator[Recording]":
    from extender.engine.profile import score_weights
    from extender.recording.calllog.writer import CallLog, Retention
    from extender.results import ResultStore
    from extender.scheduler import Recording

    # The file may be a server's log, whose limits are not ours to enforce.
    with closing(CallLog(store, Retention(sys.maxsize, float("inf")))) as log:
        log.start()
        yield Recording(ResultStore(score_weights(profiles)), log)


@contextmanager
def _progress_bar() -> Iterator[Callable[[int, int], None]]:
    """It appears only on a terminal, and only once the run has proved long."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False, refresh_per_second=4)
    task, due = bar.add_task("Scheduling"), time.monotonic() + _LONG_RUN_SECONDS
    on_terminal = sys.stderr.isatty()

    def show(tried: int, total: int) -> None:
        if on_terminal and time.monotonic() > due:
            bar.update(task, completed=tried, total=total)
            bar.start()

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()
