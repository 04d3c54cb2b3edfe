import json

from extender.testing import node, pod
from tests.support.certificates import MutualTls
from tests.support.commands import invoke
from tests.support.controlplane import scheduler_config
from tests.support.upstream import Upstream
from tests.support.waiting import until


def test_kube_scheduler_reaches_the_proxy_and_the_plugins_with_its_client_certificate(plane, serve, tmp_path):
    tls, original = MutualTls(tmp_path), tmp_path / "original.json"
    tls.ca.issue("server", "DNS:extender.test")  # With no address in it, only serverName makes it valid.
    plane.create(node("a"), node("b"), node("c"), pod("web"))
    with Upstream({"/filter": lambda _: {"NodeNames": ["b"]}}) as gpu:
        entry = {"urlPrefix": gpu.url, "filterVerb": "filter", "nodeCacheCapable": True}
        original.write_text(json.dumps(scheduler_config(extenders=[entry])))
        server = serve("--proxy", original, "--kubeconfig", plane.kubeconfig, tls=tls, ready=False)
        flags = ["--scheduler-ca-file", tls.ca.cert]
        flags += ["--scheduler-cert-file", tls.client.cert, "--scheduler-key-file", tls.client.key]
        name = ["--server-name", "extender.test"]
        result = invoke("rewrite-config", original, "--add-plugins", "--port", server.port, *flags, *name)
        entries = json.loads(result.stdout)["extenders"]

        without_certificate = {"tlsConfig": {"caFile": tls.ca.cert, "serverName": "extender.test"}}
        stranger = plane.start_scheduler(extenders=[each | without_certificate for each in entries])
        assert server.url in plane.failure_of("web")
        until(lambda: "peer did not return a certificate" in server.output, "the refusal to be logged")
        assert gpu.received == []
        stranger.kill()
        stranger.wait()

        plane.start_scheduler(extenders=entries)
        assert plane.node_of("web") == "b"

    def recorded():
        lines = invoke("calls", "--url", server.url, *tls.client_flags, *name, "-o", "json").stdout.splitlines()
        return {(each["extender"], each["verb"]) for each in map(json.loads, lines) if not each["error"]}

    assert until(lambda: recorded() >= {(gpu.url, "filter"), ("kube-extender", "filter"), ("kube-extender", "bind")})
