"""`kube-extender schedule`."""

from pathlib import Path
from typing import Any

import click

from extender.cli.options.context import check_context, context_option
from extender.cli.options.serving import (
    DEFAULT_STORE,
    connection_options,
    plugin_options,
    recording_options,
    run_server,
)
from extender.cli.options.values import DURATION
from extender.server.access import Access
from extender.service.settings import DEFAULT_SCHEDULER_NAME, ScheduleSettings


@click.command(context_settings={"show_default": True})
@connection_options
@context_option
@click.option(
    "--scheduler-name",
    metavar="NAME",
    help=f"Take the pods with this schedulerName.  [default: the profiles' names, or {DEFAULT_SCHEDULER_NAME}]",
)
@plugin_options
@click.option("--extenders", is_flag=True, help="Ask the HTTP extenders that the --profile file lists.")
@click.option("--ignore-unported", is_flag=True, help="Place pods as if they had no claims that cannot be checked.")
@click.option("--leader-elect/--no-leader-elect", default=True, help="Schedule only while holding the lease.")
@click.option("--lease", metavar="NAMESPACE/NAME", help="The lease.  [default: kube-system/ and the scheduler's name]")
@click.option(
    "--lease-duration", "lease_seconds", type=DURATION, default="15s", help="How long a silent leader keeps the lease."
)
@recording_options
def schedule(access: Access, store: Path | None, **options: Any) -> None:
    """Schedule pods with Python plugins and no kube-scheduler, and record each attempt."""
    check_context(options["kubeconfig"], options["context"])
    if bool(options["kubeconfig"]) == options["in_cluster"]:
        raise click.UsageError("give the cluster with either --kubeconfig or --in-cluster")
    if not 1 <= options["lease_seconds"] <= 3600:
        raise click.UsageError("--lease-duration must be from 1s to 1h")
    settings = ScheduleSettings(store=store or DEFAULT_STORE, **options)
    run_server(access, settings, "extender.service.schedule:ScheduleProcess")
