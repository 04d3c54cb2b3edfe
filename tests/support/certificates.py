"""A certificate authority for one test."""

import subprocess
from typing import NamedTuple


class Pair(NamedTuple):
    cert: str
    key: str


class Authority:
    def __init__(self, folder, name="ca"):
        self._folder = folder
        self._name = name
        self.cert, self._key = self._make(name)

    def issue(self, name, *alt_names):
        """`alt_names` are such as `IP:127.0.0.1` or `DNS:extender.test`. Issuing a name again renews its files."""
        extensions = ["basicConstraints=CA:FALSE", *([f"subjectAltName={','.join(alt_names)}"] if alt_names else [])]
        flags = [word for each in extensions for word in ("-addext", each)]
        return self._make(f"{self._name}-{name}", "-CA", self.cert, "-CAkey", self._key, *flags)

    def _make(self, name, *flags):
        pair = Pair(str(self._folder / f"{name}.crt"), str(self._folder / f"{name}.key"))
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", pair.key]
        command = ["openssl", "req", "-x509", "-days", "2", "-subj", f"/CN={name}", "-out", pair.cert, *key, *flags]
        subprocess.run(command, check=True, capture_output=True)
        return pair
