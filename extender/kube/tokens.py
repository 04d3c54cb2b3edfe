"""A bearer token that someone else renews."""

from contextlib import suppress
from pathlib import Path

from extender.errors import InputError


class TokenFile:
    """It is read for each call. The `kubernetes` client reads a kubeconfig's only once, and a pod's once a minute."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._token = ""
        if not self.read():
            raise InputError(f"{path}: the token file must hold one token and nothing else")

    def read(self) -> str:
        """While the file is being replaced, and is missing or empty, the last token stands."""
        with suppress(OSError, ValueError):
            [self._token] = self._path.read_text("ascii").split()
        return self._token
