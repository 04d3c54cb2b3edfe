"""Who may reach the service."""

from collections.abc import Sequence
from dataclasses import dataclass

from extender.errors import InputError
from extender.server.listening import Address
from extender.server.tls import TlsFiles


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
