"""One extender."""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import msgspec

from extender.errors import InputError
from extender.proxy.tls import verifies
from extender.proxy.transport import ExtenderError, Reply, Transport
from extender.schedconfig.extenders import ExtenderConfig, parse_extender
from extender.wire.replies import error_reply
from extender.wire.results import first_value, read_result

log = logging.getLogger(__name__)

Args: TypeAlias = Mapping[str, Any] | bytes
"""A request as JSON values, or as the very bytes to send."""


class Exchange(NamedTuple):
    """What to answer kube-scheduler with, and what it will find wrong with that, if anything."""

    reply: Reply
    failure: str = ""
    error: str = ""

    def result(self) -> Any:
        """The reply as JSON values. One with an `Error` field is still a result, as it is to Go's client."""
        if self.failure not in ("", "error"):
            raise ExtenderError(self.failure, self.reply.status, self.error)
        return msgspec.json.decode(first_value(self.reply.body))


class Extender:
    """Takes an entry of a scheduler configuration's `extenders`. The four verbs raise ExtenderError on failure."""

    def __init__(self, config: ExtenderConfig | Mapping[str, Any]) -> None:
        self.config = config if isinstance(config, ExtenderConfig) else parse_extender(config, "extender")
        self.name = self.config.name
        try:
            self._transport = Transport(self.config)
        except InputError as error:
            raise InputError(f"extender {self.name}: {error}") from None
        if self.name.lower().startswith("https:") and not verifies(self.config):
            cause = "`insecure` is set" if self.config.tls.insecure else "`enableHTTPS` is set with no CA"
            log.warning("extender %s: TLS verification is off, as in kube-scheduler, because %s", self.name, cause)

    def filter(self, args: Args) -> Any:
        return self.exchange("filter", args).result()

    def prioritize(self, args: Args) -> Any:
        return self.exchange("prioritize", args).result()

    def preempt(self, args: Args) -> Any:
        return self.exchange("preempt", args).result()

    def bind(self, args: Args) -> Any:
        return self.exchange("bind", args).result()

    def exchange(self, verb: str, args: Args) -> Exchange:
        """Make the call. A failure is part of what comes back."""
        if verb not in self.config.verbs:
            return own_failure("not-found", 404, f"extender {self.name} has no {verb}Verb")
        try:
            reply = self._transport.post(verb, encoded(args))
        except ExtenderError as error:
            return own_failure(error.kind, error.status, f"extender {self.name}: {error}")
        if reply.status != 200:
            excerpt = " ".join(reply.body[:300].decode(errors="replace").split())
            return Exchange(reply, "status", f"status {reply.status}: {excerpt}".removesuffix(": "))
        try:
            error_field = read_result(verb, reply.body).error
        except InputError as error:
            return Exchange(reply, "unparsable", str(error))
        return Exchange(reply, "error" if error_field else "", error_field)

    def close(self) -> None:
        self._transport.close()


def own_failure(kind: str, status: int, message: str) -> Exchange:
    """For a call that brought no reply to pass on."""
    return Exchange(Reply(status, error_reply(message), {"Content-Type": "application/json"}), kind, message)


def encoded(args: Args) -> bytes:
    return args if isinstance(args, bytes) else msgspec.json.encode(args)
