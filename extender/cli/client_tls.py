"""The flags with which a command reaches a server over TLS."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from extender.cli.values import FILE

if TYPE_CHECKING:
    from extender.schedconfig.extenders import TlsConfig

TLS_OPTIONS = (
    click.option("--ca-file", type=FILE, help="Trust this CA instead of the system's."),
    click.option("--cert-file", type=FILE, help="A client certificate."),
    click.option("--key-file", type=FILE, help="The client certificate's key."),
    click.option("--server-name", metavar="NAME", help="The name to expect in its certificate."),
    # KUBE_EXTENDER_INSECURE opens a listener to others. Who accepts one risk has not accepted the other.
    click.option(
        "--insecure",
        is_flag=True,
        envvar="KUBE_EXTENDER_SKIP_VERIFY",
        show_envvar=True,
        help="Do not verify its certificate.",
    ),
)
_TEXTS = ("ca_file", "cert_file", "key_file", "server_name")
TLS_NAMES = (*_TEXTS, "insecure")


def tls_config(given: Mapping[str, Any]) -> "TlsConfig":
    from extender.schedconfig.extenders import TlsConfig

    if bool(given["cert_file"]) != bool(given["key_file"]):
        raise click.UsageError("--cert-file and --key-file go together")
    if given["insecure"] and given["ca_file"]:
        raise click.UsageError("--ca-file verifies the certificate, and --insecure does not; choose one")
    texts: dict[str, Any] = {name: str(given[name] or "") for name in _TEXTS}
    return TlsConfig(given["insecure"], **texts)
