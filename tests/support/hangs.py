"""A plugin that stops in the place that a pod's `hang` label names until it is released, and what the probes say."""

import re
import time

from tests.support.waiting import until

LIMIT = 0.4
STICKY = """
import pathlib, time
from extender import Plugin, Status, tally

def stop_at(place, pod):
    if pod.labels.get("hang") == place:
        pathlib.Path(f"{pod.name}.stuck").touch()
        while not pathlib.Path(f"{pod.name}.go").exists():
            time.sleep(0.01)

@tally
def weights(pod):
    stop_at("tally", pod)
    return []

class Sticky(Plugin):
    reads_pods = True

    def start(self, handle):
        weights.prepare(handle.cluster.nodes)

    def pre_enqueue(self, pod):
        stop_at("pre_enqueue", pod)

    def filter(self, cycle, node):
        stop_at("filter", cycle.pod)
        if "slow" in cycle.pod.labels:
            time.sleep(0.01)
        if "rehearse" in cycle.pod.labels:
            return Status.unschedulable("no")

    def post_filter(self, cycle, rejected):
        while "rehearse" in cycle.pod.labels and not pathlib.Path(f"{cycle.pod.name}.go").exists():
            self.handle.dry_run(cycle, cycle.cluster.node("a"), adding=[cycle.pod])

    def permit(self, cycle, node):
        if "wait" in cycle.pod.labels:
            return Status.wait(float(cycle.pod.labels["wait"]))

    def pre_bind(self, cycle, node):
        stop_at("pre_bind", cycle.pod)
"""


def sticky(folder):
    """The flags of a server that runs in that folder."""
    (folder / "sticky.py").write_text(STICKY)
    return "--plugin", "sticky.py:Sticky", "--max-hook-time", f"{LIMIT}s", "--probe-listen", "127.0.0.1:0"


def probe(server, path):
    """On the listener that a kubelet uses."""
    return server.http.get(re.search(r"probes and metrics on (\S+)", server.output)[1] + path, timeout=60)


def hang_of(server):
    (reply,) = until(lambda: [each for each in [probe(server, "/healthz")] if not each.ok], "liveness to fail")
    assert reply.status_code == 503
    return reply.json()["Error"]


def hung(culprit):
    return f"the cycle is hung: {culprit} has held it for more than 400ms (--max-hook-time)"


def release(server, name):
    (server.folder / f"{name}.go").touch()
    until(lambda: probe(server, "/healthz").ok, "liveness to recover")


def stays_alive(server, *, until_done=lambda: True):
    """For several times the limit, at the least."""
    end = time.monotonic() + 3 * LIMIT

    def watched_enough():
        reply = probe(server, "/healthz")
        assert reply.ok, reply.text
        return time.monotonic() > end and until_done()

    until(watched_enough)
