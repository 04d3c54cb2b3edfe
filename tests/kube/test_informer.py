import threading

from extender.kube import informer
from extender.kube.client import ApiClient
from extender.testing import node, pod
from tests.support.service import bind_args, sent_pod
from tests.support.waiting import until


def pods_on(service, name):
    found = service.handle.cluster.node(name)
    return sorted(each.name for each in found.pods) if found else None


def test_a_list_is_read_to_its_last_page(plane, connect, monkeypatch):
    monkeypatch.setattr(informer, "PAGE_SIZE", 2)
    names = [f"paged-{number}" for number in range(7)]
    plane.create(*map(node, names), *(pod(name, node=name) for name in names))
    service = connect()
    assert [pods_on(service, name) for name in names] == [[name] for name in names]


def test_additions_updates_and_deletions_are_followed_across_watches(plane, connect, monkeypatch):
    monkeypatch.setattr(informer, "WATCH_SECONDS", 1)
    service = connect()
    cluster = service.handle.cluster
    front = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "front", "namespace": "default"}}
    front["spec"] = {"clusterIP": "None"}
    plane.create(node("followed"), pod("deleted", node="followed"), pod("finishes", node="followed"), front)
    until(
        lambda: pods_on(service, "followed") == ["deleted", "finishes"] and cluster.get("Service", "front", "default")
    )

    plane.patch(node("followed"), {"metadata": {"labels": {"heat": "9"}}})
    plane.delete(pod("deleted"))
    plane.api("PATCH", "/api/v1/namespaces/default/pods/finishes/status", {"status": {"phase": "Succeeded"}})
    until(lambda: pods_on(service, "followed") == [] and cluster.node("followed").labels.get("heat") == "9")

    plane.delete(node("followed"))
    plane.delete(front)
    assert until(lambda: cluster.node("followed") is None and cluster.get("Service", "front", "default") is None)


def test_an_event_that_cannot_be_read_leads_to_a_new_list(plane, connect, monkeypatch):
    stream = ApiClient.stream

    def garbling(*arguments):
        for lines in stream(*arguments):
            yield [b"{" if b"garbled" in line else line for line in lines]

    monkeypatch.setattr(ApiClient, "stream", garbling)
    service = connect()
    plane.create(node("garbled"))
    assert until(lambda: service.handle.cluster.node("garbled"))


def test_an_unsynced_cache_gives_errors_and_503_with_the_cause(plane, local):
    service = local(kubeconfig=plane.write_kubeconfig("stranger", {"token": "wrong"}))
    until(lambda: "Unauthorized" in service.get("/readyz").json["Error"])
    assert (service.get("/readyz").status_code, service.get("/healthz").status_code) == (503, 200)
    request = {"Pod": sent_pod(), "NodeNames": ["a"], "NodeNameToMetaVictims": {}, **bind_args(sent_pod(), "a")}
    for verb, status in {"filter": 200, "prioritize": 500, "preempt": 500, "bind": 200}.items():
        reply = service.post(f"/{verb}", request)
        assert (reply.status_code, list(reply.json)) == (status, ["Error"])
        assert "has not synced" in reply.json["Error"]


def test_a_watch_that_is_too_old_for_a_restarted_api_server_leads_to_a_new_list(plane, connect, monkeypatch):
    reachable, expired, stream = threading.Event(), [], ApiClient.stream

    def held_back(*arguments):
        reachable.wait(120)
        for lines in stream(*arguments):
            expired.extend(line for line in lines if b'"code":410' in line)
            yield lines

    monkeypatch.setattr(ApiClient, "stream", held_back)
    plane.create(node("stays"), node("goes"), pod("before", node="stays"))
    service = connect()
    plane.delete(node("goes"))
    plane.delete(pod("before"))
    plane.create(pod("after", node="stays"))
    plane.api_server.kill()
    plane.api_server.wait()
    plane.start_api_server()
    assert pods_on(service, "stays") == ["before"]
    reachable.set()
    until(lambda: pods_on(service, "stays") == ["after"] and pods_on(service, "goes") is None)
    assert expired
