"""One entry of a scheduler configuration's `extenders`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from marshmallow import ValidationError

from extender.errors import InputError, field_errors
from extender.schedconfig.entry_schema import VERBS, EntrySchema

DEFAULT_EXTENDER_TIMEOUT = 5.0
"""Seconds, when `httpTimeout` is absent or 0."""
PROXY_PATH = "/api/v1/extender/"
_THIS_HOST = frozenset({"localhost", "127.0.0.1", "::1", "0.0.0.0", "::"})


@dataclass(frozen=True)
class TlsConfig:
    insecure: bool = False
    server_name: str = ""
    ca_file: str = ""
    cert_file: str = ""
    key_file: str = ""
    ca_data: bytes = b""
    """PEM, as are the other two. Inline data beats a file."""
    cert_data: bytes = b""
    key_data: bytes = field(default=b"", repr=False)


@dataclass(frozen=True)
class ExtenderConfig:
    url_prefix: str
    verbs: Mapping[str, str]
    """The path for each of filter, prioritize, preempt and bind that is not empty."""
    weight: int = 0
    enable_https: bool = False
    tls: TlsConfig = TlsConfig()
    timeout: float = DEFAULT_EXTENDER_TIMEOUT
    node_cache_capable: bool = False
    ignorable: bool = False
    managed_resources: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        """Its `urlPrefix`, without any password."""
        return re.sub(r"(?<=://)([^/:@]*):[^/]*@", r"\1:xxxxx@", self.url_prefix, count=1)


def parse_extender(entry: Mapping[str, Any], origin: str) -> ExtenderConfig:
    """Read one entry, given as plain JSON values. `origin` says where it stands, as in `a.yaml: extenders[0]`."""
    try:
        loaded = EntrySchema().load(entry)
    except ValidationError as error:
        raise InputError(field_errors(error.messages, origin)) from None
    return ExtenderConfig(
        url_prefix=loaded.pop("url_prefix", ""),
        verbs={verb: path for verb in VERBS if (path := loaded.pop(verb, ""))},
        tls=TlsConfig(**loaded.pop("tls", {})),
        timeout=loaded.pop("timeout", 0) or DEFAULT_EXTENDER_TIMEOUT,
        managed_resources=tuple(each["name"] for each in loaded.pop("managed_resources", ())),
        **loaded,
    )


def is_own_entry(config: ExtenderConfig, base_url: str) -> bool:
    """Whether each of the entry's verbs leads to the verb of that name in the kube-extender at `base_url`."""
    return bool(config.verbs) and all(
        _destination(f"{config.url_prefix}/{path}") == _destination(f"{base_url}/{verb}")
        for verb, path in config.verbs.items()
    )


def is_rewritten(config: ExtenderConfig) -> bool:
    """Whether the entry leads to a kube-extender's proxy, at any address."""
    return config.url_prefix.rstrip("/").endswith(PROXY_PATH.rstrip("/")) and all(
        re.fullmatch(f"{verb}/[0-9]+", path) for verb, path in config.verbs.items()
    )


def _destination(url: str) -> tuple[object, ...]:
    parts = urlsplit(url)
    host = "localhost" if parts.hostname in _THIS_HOST else parts.hostname
    port = parts.port or (443 if parts.scheme == "https" else 80)
    return parts.scheme, host, port, [step for step in parts.path.split("/") if step]
