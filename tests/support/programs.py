"""Finding or installing etcd, kube-apiserver, kube-scheduler, kube-controller-manager and kubectl."""

import fcntl
import os
import shutil
import subprocess
from pathlib import Path

VERSION = os.environ.get("KUBE_VERSION", "1.34.3")
PROGRAMS = ("etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager", "kubectl")


class Unavailable(Exception):
    pass


def control_plane_programs():
    """The folder that holds them."""
    if given := os.environ.get("KUBE_BIN"):
        if missing := _missing(Path(given)):
            raise Unavailable(f"$KUBE_BIN ({given}) lacks {', '.join(missing)}")
        return Path(given).absolute()
    prefix = (
        Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kube-extender" / f"kubernetes-{VERSION}"
    )
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with (prefix.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Tests run in several processes.
        if _missing(prefix / "bin"):
            _install(prefix)
    return prefix / "bin"


def _install(prefix):
    installer = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if installer is None:
        raise Unavailable(
            f"install micromamba, mamba or conda, or set $KUBE_BIN to a folder with {', '.join(PROGRAMS)}"
        )
    shutil.rmtree(prefix, ignore_errors=True)
    packages = [f"kubernetes-server={VERSION}", f"kubernetes-client={VERSION}", "etcd"]
    command = [installer, "create", "--yes", "--prefix", prefix, "--override-channels", "-c", "conda-forge", *packages]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise Unavailable(f"{installer} could not install {' '.join(packages)}: {done.stderr[-500:]}")


def _missing(folder):
    return [name for name in PROGRAMS if not (folder / name).exists()]
