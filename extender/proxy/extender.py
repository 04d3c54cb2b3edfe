"""One extender."""

import logging
from collections.abc import Mapping
from typing import Any, TypeAlias

import msgspec

from extender.errors import InputError, blaming
from extender.proxy.tls import verifies
from extender.proxy.transport import ExtenderError, Transport
from extender.schedconfig.extenders import ExtenderConfig, parse_extender
from extender.wire.protocol import Failure, Reply
from extender.wire.results import Result, first_value, read_result

log = logging.getLogger(__name__)

Args: TypeAlias = Mapping[str, Any] | bytes
"""A request as JSON values, or as the very bytes to send."""


class Extender:
    """Takes an entry of a scheduler configuration's `extenders`. The four verbs raise ExtenderError on failure."""

    _follows_redirects = False

    def __init__(self, config: ExtenderConfig | Mapping[str, Any]) -> None:
        self.config = config if isinstance(config, ExtenderConfig) else parse_extender(config, "extender")
        self.name = self.config.name
        with blaming(f"extender {self.name}"):
            self._transport = Transport(self.config, follows_redirects=self._follows_redirects)
        if self.name.lower().startswith("https:") and not verifies(self.config):
            cause = "`insecure` is set" if self.config.tls.insecure else "`enableHTTPS` is set with no CA"
            log.warning("extender %s: TLS verification is off, as in kube-scheduler, because %s", self.name, cause)

    def filter(self, args: Args) -> Any:
        return value_of(self.exchange("filter", args))

    def prioritize(self, args: Args) -> Any:
        return value_of(self.exchange("prioritize", args))

    def preempt(self, args: Args) -> Any:
        return value_of(self.exchange("preempt", args))

    def bind(self, args: Args) -> Any:
        return value_of(self.exchange("bind", args))

    def exchange(self, verb: str, args: Args) -> Reply:
        """Make the call. What comes back is for kube-scheduler, and says what it will find wrong, if anything."""
        return decoded(verb, self.send(verb, args))[0]

    def send(self, verb: str, args: Args) -> Reply:
        """Like `exchange`, but the body of a reply with status 200 is not looked at."""
        if verb not in self.config.verbs:
            return Reply.failed(404, Failure.NOT_FOUND, f"extender {self.name} has no {verb}Verb")
        try:
            reply = self._transport.post(verb, encoded(args))
        except ExtenderError as error:
            return Reply.failed(error.status, Failure(error.kind), f"extender {self.name}: {error}")
        if reply.status != 200:
            excerpt = " ".join(reply.body[:300].decode(errors="replace").split())
            return reply._replace(failure=Failure.STATUS, error=f"status {reply.status}: {excerpt}".removesuffix(": "))
        return reply

    def close(self) -> None:
        self._transport.close()


class DirectExtender(Extender):
    """For a caller that stands in for kube-scheduler, and so has nobody to leave a redirect to."""

    _follows_redirects = True


def decoded(verb: str, reply: Reply) -> tuple[Reply, Result | None]:
    """The reply, marked as failed if it cannot be decoded or has an `Error`, and what it holds."""
    if reply.failure:
        return reply, None
    try:
        result = read_result(verb, reply.body)
    except InputError as error:
        return reply._replace(failure=Failure.UNPARSABLE, error=str(error)), None
    return reply._replace(failure=Failure.ERROR, error=result.error) if result.error else reply, result


def value_of(reply: Reply) -> Any:
    """The reply as JSON values. One with an `Error` field is still a result, as it is to Go's client."""
    if not reply.failure.has_result:
        raise ExtenderError(reply.failure.value, reply.status, reply.error)
    return msgspec.json.decode(first_value(reply.body))


def encoded(args: Args) -> bytes:
    return args if isinstance(args, bytes) else msgspec.json.encode(args)
