"""The listener's certificate, and the authority of its clients, as their files are now."""

import logging
import ssl
import threading

from extender.errors import InputError
from extender.server.access import TlsFiles
from extender.server.gunicorn.sockets import TimedTlsSocket

log = logging.getLogger(__name__)


class Credentials:
    """Creating it raises InputError if the files will not do."""

    def __init__(self, files: TlsFiles) -> None:
        self._files = files
        self._lock = threading.Lock()
        self._version = _version(files)
        self._context = _load(files)

    def context(self) -> ssl.SSLContext:
        """For a new connection. A renewal writes one file after another, so the last good set stays in use."""
        with self._lock:
            if (version := _version(self._files)) != self._version:
                self._version = version
                try:
                    self._context = _load(self._files)
                except InputError as error:
                    log.warning("keeping the earlier TLS files: %s", error)
                else:
                    log.info("took up the renewed TLS files")
            return self._context


def _version(files: TlsFiles) -> list[tuple[int, int, int]]:
    try:
        stats = [file.stat() for file in files if file]
    except OSError:
        return []
    return [(each.st_ino, each.st_ctime_ns, each.st_size) for each in stats]


def _load(files: TlsFiles) -> ssl.SSLContext:
    for file in filter(None, files):
        try:
            file.open("rb").close()
        except OSError as error:
            raise InputError(f"{file}: {error.strerror}") from None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.sslsocket_class = TimedTlsSocket
    try:
        context.load_cert_chain(files.cert, files.key, password=b"")
    except OSError:
        raise InputError(
            f"{files.cert} and {files.key} are not a PEM certificate and its key, without a passphrase"
        ) from None
    if files.client_ca:
        context.verify_mode = ssl.CERT_REQUIRED
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # As in Go, an intermediate can be the anchor.
        try:
            context.load_verify_locations(files.client_ca)
        except OSError:
            raise InputError(f"{files.client_ca} holds no PEM certificate") from None
    return context
