"""`kube-extender explain`."""

from typing import Any

import click

from extender.cli.options.client import open_source, output_flag, source_flags, split_pod


@click.command(short_help="Say why a pod is where it is, or nowhere.")
@click.argument("name", metavar="NAMESPACE/POD")
@source_flags
@click.option("--attempt", type=int, default=-1, metavar="N", help="From 1, the oldest; or from -1, the latest.")
@click.option("--node", default="", metavar="NAME", help="Why not this node?")
@output_flag
def explain(name: str, attempt: int, node: str, output: str, **source: Any) -> None:
    """Explain the latest attempt to schedule a pod: who rejected which nodes, how the rest scored, and how it ended.

    A pod without a namespace is looked for in `default`.
    """
    import msgspec

    from extender.cli.views.explanation import show_explanation
    from extender.cli.views.terminal import print_json

    namespace, pod = split_pod(name)
    explanation = open_source(source).explain(namespace or "default", pod, attempt, node.strip())
    if output == "json":
        print_json(msgspec.to_builtins(explanation))
    else:
        show_explanation(explanation)
