"""Where a request can be sent: to any extender, or to plugins in this process."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TypeAlias

from extender import assembly
from extender.analysis.sending.reception import Offer, Response
from extender.cluster.manifests import Manifest
from extender.errors import InputError
from extender.proxy import Extender, ExtenderConfig
from extender.results import ResultStore
from extender.webhook.webhook import Webhook

Target: TypeAlias = Callable[[str, bytes, Offer], Response]
"""Takes a verb, a request and the nodes that it offers. It sends the request once."""


@contextmanager
def remote(config: ExtenderConfig) -> Iterator[Target]:
    with closing(Extender(config)) as extender:

        def send(verb: str, request: bytes, offer: Offer) -> Response:
            reply, failure, error = extender.exchange(verb, request)
            return Response(reply.status, reply.body, failure, error)

        yield send


@contextmanager
def in_process(
    profile: Path | None, plugins: Sequence[assembly.PluginSpec], cluster: Iterable[Manifest], max_score: int = 10
) -> Iterator[Target]:
    """The plugins that `serve` would run with these flags, on a cluster in memory."""
    engine = assembly.memory_engine(assembly.extender_profiles(profile, plugins), cluster)
    webhook = Webhook(engine, ResultStore(), max_score)

    def send(verb: str, request: bytes, offer: Offer) -> Response:
        if verb in ("filter", "prioritize") and offer.names_only and offer.nodes and not engine.backend.has_nodes:
            raise InputError(
                "the request has only the nodes' names, so the plugins need the nodes from --cluster; "
                "`kubectl get nodes,pods -A -o yaml` makes such a file"
            )
        answer = webhook.answer(verb, request)
        return Response(answer.status, answer.body, answer.failure, answer.error)

    engine.start()
    try:
        yield send
    finally:
        engine.stop()
