"""The folder in which the user works. Their own files outlast the cluster."""

import fcntl
import shlex
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

import click

FOLDER = Path("play").absolute()
KUBECONFIG = FOLDER / "kubeconfig"
_STARTER = Path(__file__).with_name("starter")


@contextmanager
def claimed():
    FOLDER.mkdir(exist_ok=True)
    with (FOLDER / ".lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise click.ClickException(f"a playground is running in {FOLDER} already; Ctrl-C stops it") from None
        yield


def fill(plane):
    for name in ("mine.py", "profile.yaml"):
        if not (FOLDER / name).exists():
            shutil.copyfile(_STARTER / name, FOLDER / name)
    _set_log_aside()
    KUBECONFIG.touch(0o600)
    KUBECONFIG.write_text(plane.kubeconfig.read_text())
    # Links, because the programs' own folders would put another python or openssl on the user's PATH.
    programs = FOLDER / ".bin"
    programs.mkdir(exist_ok=True)
    for program in (plane.programs / "kubectl", Path(sys.executable).with_name("kube-extender")):
        (programs / program.name).unlink(missing_ok=True)
        (programs / program.name).symlink_to(program)
    (FOLDER / "env").write_text(
        f"export KUBECONFIG={shlex.quote(str(KUBECONFIG))}\n"
        f"export KUBECACHEDIR={shlex.quote(str(FOLDER / '.cache'))}\n"
        f'export PATH={shlex.quote(str(programs))}:"$PATH"\n'
    )


def _set_log_aside():
    """The cluster is new, so `explain` and `replay` should not mix its pods with the last one's."""
    if (FOLDER / "kube-extender.db").exists():
        for file in FOLDER.glob("previous.db*"):
            file.unlink()
        for suffix in ("", "-wal", "-shm"):
            if (file := FOLDER / f"kube-extender.db{suffix}").exists():
                file.rename(FOLDER / f"previous.db{suffix}")
        click.echo(f"The last run's call log is now {FOLDER.name}/previous.db.")
