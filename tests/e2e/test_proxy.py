import json
import re
import zlib

from extender.results import ANNOTATION_PREFIX
from extender.testing import node, pod
from tests.support.certificates import Authority
from tests.support.controlplane import scheduler_config
from tests.support.releases import is_before
from tests.support.server import run
from tests.support.upstream import Upstream
from tests.support.waiting import free_port, until

FINAL_SCORE = re.compile(r""""Calculated node's final score for pod" pod="default/(\S+)" node="(\S+)" score=(\d+)""")


def rewritten(tmp_path, server):
    done = run("rewrite-config", tmp_path / "original.json", "--port", server.port)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["extenders"]


def by_hash(args):
    name = args["Pod"]["metadata"]["name"]
    return [{"host": each, "score": zlib.crc32(f"{name}{each}".encode()) % 11} for each in args["NodeNames"]]


def by_number(args):
    return [{"Host": each, "Score": int(each[-1])} for each in args["NodeNames"]]


def not_the_first(args):
    return {"NodeNames": [each for each in args["NodeNames"] if each != "node-0"], "FailedNodes": {"node-0": "no GPU"}}


def test_pods_get_the_same_scores_and_nodes_directly_and_through_the_proxy(plane, serve, tmp_path):
    ca = Authority(tmp_path)
    client = ca.issue("scheduler")
    tls = {"caFile": ca.cert, "certFile": client.cert, "keyFile": client.key, "serverName": "gpu.test"}
    plane.create(*(node(f"node-{number}") for number in range(6)))
    pods = [pod(f"pod-{number}") for number in range(8)]

    def schedule(extenders):
        """With the weights below no two nodes tie, and with no scoring plugins earlier pods make no difference."""
        profiles = [{"plugins": {"score": {"disabled": [{"name": "*"}]}}}]
        scheduler = plane.start_scheduler("--vmodule=schedule_one=10", profiles=profiles, extenders=extenders)
        plane.create(*pods)
        nodes = [plane.node_of(each["metadata"]["name"]) for each in pods]
        until(lambda: len(FINAL_SCORE.findall(scheduler.log.read_text())) == 8 * 5, "every score to be logged")
        scheduler.kill()
        scheduler.wait()
        for each in pods:
            plane.delete(each)
        return nodes, sorted(FINAL_SCORE.findall(scheduler.log.read_text()))

    with (
        Upstream({"/v1/filter": not_the_first, "/v1/score": by_hash}, ca.issue("gpu", "DNS:gpu.test"), ca.cert) as gpu,
        Upstream({"/score": by_number}) as storage,
    ):
        entries = [
            {"urlPrefix": f"http://127.0.0.1:{free_port()}", "filterVerb": "filter", "ignorable": True},
            {
                "urlPrefix": gpu.url + "/v1/",
                "filterVerb": "filter",
                "prioritizeVerb": "score",
                "weight": 7,
                "tlsConfig": tls,
            },
            {"urlPrefix": storage.url, "prioritizeVerb": "score", "weight": 1},
        ]
        entries = [entry | {"nodeCacheCapable": True, "enableHTTPS": "tlsConfig" in entry} for entry in entries]
        direct = schedule(entries)
        calls_when_direct = len(gpu.received)
        (tmp_path / "original.json").write_text(json.dumps(scheduler_config(extenders=entries)))
        server = serve("--proxy", tmp_path / "original.json")
        assert schedule(rewritten(tmp_path, server)) == direct

    assert len(set(direct[0])) > 1
    assert len(gpu.received) == 2 * calls_when_direct
    assert {each.client for each in gpu.received} == {"ca-scheduler"}
    recorded = {(call["extender"], call["verb"], call["failure"]) for call in server.calls(pod="pod-0")}
    dead, first, second = (entry["urlPrefix"] for entry in entries)
    assert recorded == {
        (dead, "filter", "unreachable"),
        (first, "filter", ""),
        (first, "prioritize", ""),
        (second, "prioritize", ""),
    }


def test_a_stuck_pod_is_annotated_and_then_causes_no_more_calls(plane, serve, tmp_path):
    def only_fits(args):
        fits = args["Pod"]["metadata"]["name"] != "stuck"
        return args if fits else {"FailedNodes": dict.fromkeys(args["NodeNames"], "no GPU")}

    def annotations(name):
        return until(lambda: plane.pod(name)["metadata"].get("annotations"), f"{name} to be annotated")

    def pending_in_queues():
        return re.findall(r'pod="default/stuck" .*queue="(\w+)"', scheduler.log.read_text())

    with Upstream({"/filter": only_fits}) as gpu:
        entry = {"urlPrefix": gpu.url, "filterVerb": "filter", "nodeCacheCapable": True}
        (tmp_path / "original.json").write_text(json.dumps(scheduler_config(extenders=[entry])))
        server = serve("--proxy", tmp_path / "original.json", "--annotate", "--kubeconfig", plane.kubeconfig)
        plane.create(node("a"), node("b"), pod("stuck"))
        scheduler = plane.start_scheduler("-v=5", extenders=rewritten(tmp_path, server))

        first = annotations("stuck")
        reply = json.loads(first[ANNOTATION_PREFIX + "extender-filter-result"])
        assert reply == {gpu.url: {"FailedNodes": {"a": "no GPU", "b": "no GPU"}}}
        until(lambda: len(server.calls(pod="stuck")) >= 2, "the retry that the annotation causes")
        # Before 1.30 kube-scheduler never sets aside a pod that only an extender rejected, annotated or not.
        rests = not is_before(plane, (1, 30))
        if rests:
            until(lambda: pending_in_queues()[-1] == "Unschedulable", "kube-scheduler to set the pod aside")
        calls = len(server.calls(pod="stuck"))

        # Stopping flushes every write that is due, so any second one would have happened by now.
        server.process.terminate()
        assert server.process.wait(60) == 0
        assert annotations("stuck") == first
        if rests:
            assert (len(gpu.received), pending_in_queues()[-1]) == (calls, "Unschedulable")


def test_a_bound_pod_is_annotated_with_the_python_plugins_results(plane, serve):
    server = serve("--annotate", "--kubeconfig", plane.kubeconfig)
    plane.create(node("a"), pod("web"))
    plane.start_scheduler(extenders=[{"urlPrefix": server.url, "filterVerb": "filter", "bindVerb": "bind"}])
    written = until(lambda: plane.pod("web")["metadata"].get("annotations"), "the annotations")
    assert written[ANNOTATION_PREFIX + "selected-node"] == "a"
    assert written.items() >= server.get("/api/v1/results/default/web").json().items()
