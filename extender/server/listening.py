"""Opening the listening socket ourselves, so that a busy port is one clear message and port 0 can be reported."""

import errno
import ipaddress
import os
import socket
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
