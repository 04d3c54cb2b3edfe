"""The package as pip builds and installs it, away from the checkout. Its dependencies are this environment's."""

import shutil
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support.manual import ROOT
from tests.support.server import Server
from tests.support.waiting import until

OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]


def run(*words, cwd):
    env = {"HOME": str(cwd), "PATH": str(Path(shutil.which("git")).parent)}
    done = subprocess.run(words, cwd=cwd, env=env, capture_output=True, text=True, timeout=180)
    assert done.returncode == 0, done.stderr
    return done.stdout


def files_in(folder):
    found = (each.relative_to(folder) for each in folder.rglob("*") if each.is_file())
    return {each for each in found if not any(part.startswith((".", "__pycache__")) for part in each.parts)}


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_is_whole_and_runs_the_demo(tmp_path, source):
    clone, home = tmp_path / "clone", tmp_path / "venv"
    shutil.copytree(ROOT / "extender", clone / "extender", ignore=shutil.ignore_patterns("__pycache__"))
    for name in (".gitignore", "README.md", "pyproject.toml", "setup.cfg"):
        shutil.copy(ROOT / name, clone)
    venv.create(home, symlinks=True)
    (packages,) = home.glob("lib/*/site-packages")
    # A plain path, so the .pth file there that leads to the checkout is not read.
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    pip = [home / "bin/python", "-m", "pip"]
    if source == "wheel":
        run(*pip, "wheel", *OFFLINE, clone, cwd=tmp_path)
        (package,) = tmp_path.glob("*.whl")
    else:
        for words in (["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "All"]):
            run("git", *words, cwd=clone)
        package = f"git+{clone.as_uri()}"
    run(*pip, "install", *OFFLINE, "--no-compile", "--ignore-installed", package, cwd=tmp_path)
    shutil.rmtree(clone)
    assert files_in(packages / "extender") == files_in(ROOT / "extender")

    command = home / "bin/kube-extender"
    with Server(tmp_path / "demo", "--demo", command=[command, "serve"], env={}) as demo:
        bind, *_ = until(lambda: demo.get("/api/v1/calls?verb=bind").json()["items"], "the demo to place a pod")
        assert bind["pod"] in demo.http.get(demo.url, headers={"Accept": "text/html"}).text
        name = f"{bind['namespace']}/{bind['pod']}"
        assert f"{name} was bound to" in run(command, "explain", name, "--url", demo.url, cwd=tmp_path)
