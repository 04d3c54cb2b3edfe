"""An extender's `tlsConfig`, with the meaning that kube-scheduler gives it."""

import ssl
import tempfile
from pathlib import Path

from extender.errors import InputError
from extender.schedconfig.extenders import ExtenderConfig, TlsConfig


def verifies(config: ExtenderConfig) -> bool:
    """`enableHTTPS` with no CA turns verification off, whatever `insecure` says."""
    return not config.tls.insecure and (_has_ca(config.tls) or not config.enable_https)


def client_context(config: ExtenderConfig) -> ssl.SSLContext:
    tls = config.tls
    if tls.insecure and _has_ca(tls):
        raise InputError("tlsConfig has both a CA and `insecure`, which kube-scheduler refuses too")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # As in Go: the name must be in a SAN, and any certificate in the bundle is an anchor, root or not.
    context.hostname_checks_common_name = False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if not verifies(config):
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif _has_ca(tls):
        authorities = _pem(tls.ca_data, tls.ca_file).decode("ascii", errors="ignore")
        try:
            context.load_verify_locations(cadata=authorities)
        except (ssl.SSLError, ValueError):
            raise InputError(
                f"tlsConfig: {'caData' if tls.ca_data else tls.ca_file} holds no PEM certificate"
            ) from None
    else:
        context.load_default_certs()
    if (tls.cert_data or tls.cert_file) and (tls.key_data or tls.key_file):
        _load_identity(context, _pem(tls.cert_data, tls.cert_file), _pem(tls.key_data, tls.key_file))
    return context


def identity_version(tls: TlsConfig) -> tuple[int, ...]:
    """Changes when the client certificate's files do, which kube-scheduler would pick up too."""
    if tls.cert_data or tls.key_data or not (tls.cert_file and tls.key_file):
        return ()
    try:
        return tuple(Path(file).stat().st_mtime_ns for file in (tls.cert_file, tls.key_file))
    except OSError:
        return ()


def _has_ca(tls: TlsConfig) -> bool:
    return bool(tls.ca_data or tls.ca_file)


def _pem(data: bytes, file: str) -> bytes:
    try:
        return data or Path(file).read_bytes()
    except OSError as error:
        raise InputError(f"tlsConfig: {file}: {error.strerror}") from None


def _load_identity(context: ssl.SSLContext, certificate: bytes, key: bytes) -> None:
    # The ssl module reads keys only from files. This one is private, and gone at once.
    with tempfile.NamedTemporaryFile() as file:
        file.write(certificate + b"\n" + key)
        file.flush()
        try:
            context.load_cert_chain(file.name, password=b"")
        except ssl.SSLError as error:
            raise InputError(
                f"tlsConfig: the client certificate and key are not a matching PEM pair ({error.reason})"
            ) from None
