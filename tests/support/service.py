"""The service in this process, for tests to which a socket adds nothing, and the requests to send it."""

import json
from concurrent.futures import ThreadPoolExecutor

from extender.results import ANNOTATION_PREFIX
from extender.server.app import create_app
from extender.service.serve import ServeProcess
from extender.service.settings import Settings
from extender.testing import pod
from tests.support.waiting import until

ZONE = "topology.kubernetes.io/zone"


def sent_pod(name="pod", labels=None, *, uid=None, **fields):
    """A pod with a UID, as kube-scheduler sends it."""
    manifest = pod(name, labels, **fields)
    manifest["metadata"]["uid"] = uid or f"uid-{name}"
    return manifest


def spread_over_zones(app="web"):
    """The keywords that give a pod a label, and a hard constraint on the pods with that label."""
    labels = {"app": app}
    rule = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    return {"labels": labels, "topology_spread_constraints": [rule | {"labelSelector": {"matchLabels": labels}}]}


def bind_args(manifest, node_name):
    metadata = manifest["metadata"]
    names = {"PodName": metadata["name"], "PodNamespace": metadata["namespace"]}
    return {**names, "PodUID": metadata.get("uid"), "Node": node_name}


def table(results, key):
    return json.loads(results[ANNOTATION_PREFIX + key])


def write_cluster(path, manifests):
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": list(manifests)}))
    return path


class LocalService:
    """`plugins` may hold classes and instances. With neither manifests nor a kubeconfig there is no cluster."""

    def __init__(self, folder, *manifests, url=None, **settings):
        folder.mkdir(parents=True, exist_ok=True)
        cluster = [write_cluster(folder / "cluster.json", manifests)] if manifests else []
        self.service = ServeProcess(Settings(**{"store": folder / "calls.db", "cluster": cluster, **settings}), url)
        self.handle = self.service.engine.handle
        self._app = create_app(self.service)
        self._threads = ThreadPoolExecutor(8)

    def __enter__(self):
        self.service.start()
        return self

    def __exit__(self, *_):
        self.service.engine.drain()
        self._threads.shutdown()
        self.service.stop()

    def get(self, path, **query):
        return self._app.test_client().get(path, query_string=query)

    def post(self, path, body):
        return self._app.test_client().post(path, data=body if isinstance(body, bytes) else json.dumps(body))

    def call(self, verb, **request):
        reply = self.post(f"/{verb}", request)
        assert reply.status_code == 200, reply.text
        return reply.json

    def fitting(self, manifest, *names):
        reply = self.call("filter", Pod=manifest, NodeNames=names)
        assert reply["Error"] == ""
        return reply["NodeNames"]

    def bind(self, manifest, node_name):
        """The error, which is empty for a success."""
        return self.call("bind", **bind_args(manifest, node_name))["Error"]

    def begin_bind(self, manifest, node_name):
        """A future for a bind that a permit plugin is now holding."""
        uid = manifest["metadata"]["uid"]
        earlier = self.handle.waiting_pod(uid)
        future = self._threads.submit(self.bind, manifest, node_name)
        until(lambda: self.handle.waiting_pod(uid) not in (None, earlier), "the pod to wait")
        return future

    def results(self, name, namespace="default"):
        return self.get(f"/api/v1/results/{namespace}/{name}").json
