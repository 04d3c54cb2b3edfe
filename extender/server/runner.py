"""Running under gunicorn, as one worker process with threads: the cache and the reservations must be shared."""

import contextlib
import ctypes
import logging
import os
import resource
import select
import signal
import socket
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, Protocol

from gunicorn.app.base import BaseApplication
from gunicorn.arbiter import Arbiter
from gunicorn.workers.gthread import ThreadWorker

from extender.errors import InputError
from extender.server.listening import Address, listen

THREADS = 1064
"""More than the binds that may wait. They start on demand."""
_LINGER_MILLISECONDS = 100
_PR_SET_PDEATHSIG = 1
_BAD_INPUT = 2


class Served(Protocol):
    @property
    def app(self) -> Callable[..., Any]: ...

    def drain(self) -> None:
        """End whatever would keep a request waiting."""

    def stop(self) -> None: ...


def run(address: Address, start: Callable[[str], Served]) -> None:
    """Serve until a signal. `start` is given the URL and runs in the worker, so nothing large is held twice."""
    listener = listen(address)
    url = f"http://{Address(address.host, listener.getsockname()[1])}"
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    _Arbiter(_Application(listener.detach(), lambda: start(url))).run()


class _Application(BaseApplication):  # type: ignore[misc]
    def __init__(self, descriptor: int, start: Callable[[], Served]) -> None:
        self.served: Served | None = None
        self._descriptor = descriptor
        self._start = start
        super().__init__()

    def load_config(self) -> None:
        settings = {
            "bind": f"fd://{self._descriptor}",
            "workers": 1,
            "worker_class": _Worker,
            "threads": THREADS,
            "worker_connections": 4 * THREADS,
            # Longer than Go keeps an idle connection, or a call would be lost whenever both sides act at once.
            "keepalive": 120,
            # Reading a large cluster's files can take longer than any timeout.
            "timeout": 0,
            "graceful_timeout": 25,
            "control_socket_disable": True,
            "loglevel": "warning",
        }
        for name, value in settings.items():
            self.cfg.set(name, value)

    def load(self) -> Callable[..., Any]:
        try:
            self.served = self._start()
        except InputError as error:
            print(f"Error: {error}", file=sys.stderr, flush=True)
            os._exit(Arbiter.APP_LOAD_ERROR)  # A thread that a plugin started must not keep us.
        return self.served.app


class _Worker(ThreadWorker):  # type: ignore[misc]
    def init_process(self) -> None:
        if sys.platform == "linux":
            # An orphan would go on holding the port and binding pods.
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        # With Python's 5 ms, a request would wait that long behind the watch at each of its many turns.
        sys.setswitchinterval(0.0005)
        super().init_process()

    def handle(self, conn: Any) -> object:
        """Stay with a busy connection: handing it back to the main loop after each call costs as much as a call."""
        while (kept_alive := super().handle(conn)) is True and self.alive and _speaks_soon(conn.sock):
            pass
        if kept_alive is False:
            # Closing waits up to 2 s for the peer, which in the main loop would hold up every other connection.
            with contextlib.suppress(OSError):
                conn.close(graceful=True)
            conn.close = lambda graceful=False: None
        return kept_alive

    def run(self) -> None:
        try:
            super().run()
        finally:
            self.app.served.stop()
        sys.stdout.flush()
        os._exit(0)

    def handle_exit(self, number: int, frame: FrameType | None) -> None:
        if self.app.served is None:
            os._exit(0)
        super().handle_exit(number, frame)
        threading.Thread(target=self.app.served.drain, daemon=True).start()

    handle_quit = handle_exit


def _speaks_soon(connection: socket.socket) -> bool:
    poller = select.poll()
    poller.register(connection, select.POLLIN)
    return bool(poller.poll(_LINGER_MILLISECONDS))


class _Arbiter(Arbiter):  # type: ignore[misc]
    def start(self) -> None:
        super().start()
        # The worker has said what is wrong with the input.
        logging.getLogger("gunicorn.error").addFilter(
            lambda record: "exited with code" not in str(record.msg) or self.APP_LOAD_ERROR not in (record.args or ())
        )

    def halt(self, reason: str | None = None, exit_status: int = 0) -> None:
        if exit_status == self.APP_LOAD_ERROR:
            sys.exit(_BAD_INPUT)
        super().halt(reason, exit_status)

    def _ignore(self) -> None:
        """These signals would start a second worker, with reservations of its own, or stop the only one."""

    handle_hup = handle_ttin = handle_ttou = handle_usr2 = _ignore
