import os
import signal
import sys
from pathlib import Path

from extender.server.gunicorn import runner, worker
from tests.support.overrides import overrides
from tests.support.service import sent_pod
from tests.support.waiting import until

ROOT = Path(__file__).parents[3]


def test_gunicorn_still_calls_everything_that_we_override(serve):
    command = sys.executable, "-m", "tests.support.overrides", "serve"
    server = serve(command=command, env=os.environ | {"PYTHONPATH": str(ROOT)})

    def called():
        return {each.stem for each in server.folder.glob("*.called")}

    server.call("filter", Pod=sent_pod(), NodeNames=[])
    for name in ("hup", "ttin", "ttou", "usr2"):
        server.process.send_signal(getattr(signal, f"SIG{name.upper()}"))
        until(lambda name=name: f"OneWorkerArbiter.handle_{name}" in called(), f"SIG{name.upper()} to be ignored")
    server.process.send_signal(signal.SIGINT)
    server.process.wait(30)
    other = serve(command=command, env=os.environ | {"PYTHONPATH": str(ROOT)})
    other.process.terminate()
    other.process.wait(30)

    ours = {f"{cls.__name__}.{name}" for cls, name in overrides(runner, worker)}
    assert len(ours) > 15
    assert ours == called() | {each.stem for each in other.folder.glob("*.called")}
