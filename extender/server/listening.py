"""Opening the listening socket ourselves, so that a busy port is one clear message and port 0 can be reported."""

import errno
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

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def listen(address: Address) -> socket.socket:
    try:
        return socket.create_server(address, family=socket.AF_INET6 if ":" in address.host else socket.AF_INET)
    except (OSError, TypeError) as error:
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number) if number > 0 else "the host name is unknown"
        advice = "; stop what is using it, or choose another with --listen" if number == errno.EADDRINUSE else ""
        raise InputError(f"cannot listen on {address}: {cause}{advice}") from None
