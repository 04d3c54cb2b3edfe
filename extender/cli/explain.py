"""`kube-extender explain`."""

from contextlib import closing
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from extender.cli.options.client import open_source, output_flag, source_flags, split_pod
from extender.cli.options.context import check_context, context_option
from extender.cli.options.serving import DEFAULT_STORE
from extender.cli.options.values import FILE


@click.command(short_help="Say why a pod is where it is, or nowhere.")
@click.argument("name", metavar="NAMESPACE/POD")
@source_flags
@click.option(
    "--kubeconfig",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Instead of a recording, read this file's current cluster. Only reads.",
)
@context_option
@click.option("--scheduler-config", type=FILE, help="With --kubeconfig, kube-scheduler's, if it is not the default.")
@click.option("--attempt", type=int, default=-1, metavar="N", help="From 1, the oldest; or from -1, the latest.")
@click.option("--node", default="", metavar="NAME", help="Why not this node?")
@output_flag
def explain(
    name: str,
    kubeconfig: Path | None,
    context: str | None,
    scheduler_config: Path | None,
    attempt: int,
    node: str,
    output: str,
    **source: Any,
) -> None:
    """Explain the latest attempt to schedule a pod: who rejected which nodes, how the rest scored, and how it ended.

    A pod without a namespace is looked for in `default`.
    """
    import msgspec
    from rich.console import Console

    from extender.cli.views.explanation import show_explanation
    from extender.cli.views.terminal import print_json

    namespace, pod = split_pod(name)
    namespace, node = namespace or "default", node.strip()
    check_context(kubeconfig, context)
    recorded = source["store"] or source["url"]
    # The variable is there for `serve`, whose recording says more.
    inherited = click.get_current_context().get_parameter_source("kubeconfig") is ParameterSource.ENVIRONMENT
    if inherited and (recorded or DEFAULT_STORE.exists()):
        kubeconfig = None
    if kubeconfig and (recorded or attempt != -1):
        raise click.UsageError("--kubeconfig reads the cluster as it is now; --store, --url and --attempt a recording")
    if scheduler_config and not kubeconfig:
        raise click.UsageError("--scheduler-config needs --kubeconfig")
    with Console(stderr=True).status("Reading the cluster"):
        if kubeconfig:
            from extender.explain.live import explain_live
            from extender.kube.client import ApiClient

            with closing(ApiClient.from_kubeconfig(kubeconfig, context)) as client:
                explanation = explain_live(client, namespace, pod, node, scheduler_config)
        else:
            explanation = open_source(source).explain(namespace, pod, attempt, node)
    if output == "json":
        print_json(msgspec.to_builtins(explanation))
    else:
        show_explanation(explanation)
