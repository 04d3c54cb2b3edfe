"""One entry of a scheduler configuration's `extenders`."""

from collections.abc import Mapping
from dataclasses import dataclass, field

DEFAULT_EXTENDER_TIMEOUT = 5.0
"""Seconds, when `httpTimeout` is absent or 0."""
PROXY_PATH = "/api/v1/extender/"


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
