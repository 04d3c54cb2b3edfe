"""Where the service listens, and who may reach it."""

import errno
import ipaddress
import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from extender.errors import InputError


class Address(NamedTuple):
    host: str
    port: int

    @staticmethod
    def parse(text: str) -> "Address":
        host, colon, port = text.rpartition(":")
        if not (colon and port.isascii() and port.isdecimal() and len(port) <= 5 and int(port) <= 65535):
            raise InputError(f"{text!r} is not HOST:PORT with a port from 0 to 65535, such as 127.0.0.1:8888")
        if not host or "/" in host:
            raise InputError(f"{text!r} needs a plain host before the port, such as 127.0.0.1:{port}")
        return Address(host.strip("[]"), int(port))

    @property
    def is_loopback(self) -> bool:
        """No name but `localhost` counts, since what a name leads to can change."""
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host.lower() == "localhost"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def listen(address: Address, flag: str = "--listen") -> socket.socket:
    try:
        return socket.create_server(address, family=socket.AF_INET6 if ":" in address.host else socket.AF_INET)
    except (OSError, TypeError) as error:
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number) if number > 0 else "the host name is unknown"
        advice = f"; stop what is using it, or choose another with {flag}" if number == errno.EADDRINUSE else ""
        raise InputError(f"cannot listen on {address}: {cause}{advice}") from None


class TlsFiles(NamedTuple):
    cert: Path
    key: Path
    client_ca: Path | None = None


@dataclass(frozen=True)
class Access:
    listen: Address
    probe_listen: Address | None = None
    tls: TlsFiles | None = None
    insecure: bool = False
    allowed_hosts: Sequence[str] = ()
    request_seconds: float = 30.0

    def check(self) -> None:
        """Raise InputError if it would open the service to others without saying so."""
        if self.exposed and not self.insecure:
            missing = "--tls-client-ca-file" if self.tls else "--tls-cert-file, --tls-key-file and --tls-client-ca-file"
            raise InputError(
                f"--listen {self.listen} is not a loopback address, and whoever reaches it could use the service and "
                f"read its recordings; require client certificates with {missing}, or accept that with --insecure"
            )
        if self.listen.port and self.listen == self.probe_listen:
            raise InputError(f"--listen and --probe-listen are both {self.listen}; give each a port of its own")

    @property
    def authenticates(self) -> bool:
        return self.tls is not None and self.tls.client_ca is not None

    @property
    def exposed(self) -> bool:
        """Whether other hosts can connect without a certificate."""
        return not (self.listen.is_loopback or self.authenticates)
