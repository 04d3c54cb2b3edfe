import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from extender import Plugin, Status
from extender.recording.calllog.call import Call, Payload
from extender.recording.calllog.export import export_lines
from extender.recording.calllog.redaction import Redactor, redact
from extender.results import ANNOTATION_PREFIX
from extender.testing import node
from tests.support.service import sent_pod

APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


@given(st.text('"\\[]{}:, é\nvalue'), st.sampled_from([None, 2]))
def test_only_literal_env_values_and_the_applied_manifest_are_replaced(text, indent):
    def manifest(secret):
        env = [{"name": text, "value": secret}, {"name": "value", "valueFrom": {"secretKeyRef": {"key": text}}}]
        spec = {"initContainers": [{"env": env}], "containers": [{"env": env}], "tolerations": [{"value": text}]}
        metadata = {"labels": {"env": text}, "annotations": {APPLIED: secret, "value": text}}
        return json.dumps({"metadata": metadata, "spec": spec}, indent=indent).encode()

    assert redact(manifest(text)) == manifest("[redacted]")


@pytest.mark.parametrize(
    "body",
    [
        b'{"ENV": [{"Name": "A", "VALUE": "4711"}]}',
        b'{"env": [{"name": "A", "value": 4711}]}',
        b'{"env": [{"name": "A", "value": "4711',
        b'\xff junk "env":[{"value":"4711"},,',
        b'{"%s": "{\\"4711' % APPLIED.encode(),
    ],
)
def test_a_secret_in_an_odd_or_broken_body_is_hidden_too(body):
    assert b"4711" not in redact(body)


@pytest.mark.parametrize("shift", range(-8, 3))
def test_secrets_are_found_anywhere_in_a_large_body(shift):
    def body(secret):
        env = b'"eNV": [{"name": "v", "value": "%s"}]' % secret
        return env + b" " * ((1 << 17) - len(b'"eNV": [{"name": "v", "value": "4711"}]') + shift + 3) + env * 9000

    assert redact(body(b"4711")) == body(b"[redacted]")


def test_a_node_that_the_plugins_echo_is_redacted_in_the_log_alone(local):
    applied, service = node("a"), local()
    applied["metadata"]["annotations"] = {APPLIED: "4711"}
    assert service.call("filter", Pod=sent_pod(), Nodes={"items": [applied]})["Nodes"]["items"] == [applied]
    stored = service.get("/api/v1/calls/1").json
    hidden = [stored[part]["Nodes"]["items"][0]["metadata"]["annotations"] for part in ("request", "reply")]
    assert hidden == [{APPLIED: "[redacted]"}] * 2


@pytest.mark.parametrize("padding", [0, 1 << 17])
@pytest.mark.parametrize("separators", [(",", ":"), (", ", ": "), (",", ":" + " " * 40)])
def test_headers_and_other_tools_copies_of_the_manifest_are_hidden(padding, separators):
    def body(secret, copy):
        request = {"httpGet": {"httpHeaders": [{"name": "Authorization", "value": secret}]}}
        container = {"env": [{"value": secret}], "livenessProbe": request, "lifecycle": {"preStop": request}}
        known = ("kapp.k14s.io/original", "objectset.rio.cattle.io/applied", "banzaicloud.com/last-applied")
        notes = dict.fromkeys(known, copy) | {"example.com/seen": json.dumps(container), "other": "kept"}
        return json.dumps({"a": " " * padding, "annotations": notes, "containers": [container]}, separators=separators)

    assert redact(body("Bearer 4711", "H4sI4711").encode()) == body("[redacted]", "[redacted]").encode()


def test_a_node_with_an_env_key_is_redacted_in_the_plugins_reply(local):
    service, odd = local(), node("a") | {"env": [{"name": "A", "value": "hunter2"}]}
    assert service.call("filter", Pod=sent_pod(), Nodes={"items": [odd]})["Nodes"]["items"] == [odd]
    assert "hunter2" not in exported(service)


SECRETS = ["hunter2", 'hunter2 "<é>" it\'s\n\\', "postgres://app:hunter2-x@db/main", "hunter2" * 80]


def holding(*values):
    manifest = sent_pod()
    manifest["spec"]["containers"][0]["env"] = [{"name": "A", "value": value} for value in values]
    return manifest


def exported(service):
    return "".join(export_lines(service.service.calls))


def first_value(cycle):
    return json.loads(cycle.pod.json)["spec"]["containers"][0]["env"][0]["value"]


class Raises(Plugin):
    def filter(self, cycle, node):
        int(first_value(cycle))


class Rejects(Plugin):
    def filter(self, cycle, node):
        return Status.unschedulable("no licence", f"tried {first_value(cycle)}")


class Notes(Plugin):
    def pre_filter(self, cycle):
        cycle.note("seen", {"value": first_value(cycle)})
        return Status.unresolvable(f"tried {first_value(cycle)!r}")


class FailsLate(Plugin):
    def reserve(self, cycle, node):
        raise KeyError(first_value(cycle))


@pytest.mark.parametrize("secret", SECRETS, ids=range(len(SECRETS)))
@pytest.mark.parametrize("plugin", [Raises, Rejects, Notes, FailsLate])
def test_a_value_that_a_plugin_quotes_reaches_kube_scheduler_but_not_the_log(local, plugin, secret):
    service, manifest = local(node("a"), plugins=[plugin]), holding(secret)
    reply = service.call("filter", Pod=manifest, NodeNames=["a"])
    assert "hunter2" in (service.bind(manifest, "a") if plugin is FailsLate else json.dumps(reply))
    assert "hunter2" not in exported(service)
    assert all(call.redacted for call in service.service.calls.calls())


@pytest.mark.parametrize("secret", SECRETS, ids=range(len(SECRETS)))
@pytest.mark.parametrize("wording", ["{}", "running filter: cannot use '{}'"])
@pytest.mark.parametrize(
    "around",
    [
        lambda manifest: manifest,
        lambda manifest: {"Pod": manifest, "Nodes": None, "NodeNames": ["a"]},
        lambda manifest: {"NodeNames": ["a"], "Nodes": None, "Pod": manifest},
        lambda manifest: {"Pod": sent_pod(), "NodeNameToVictims": {"a": {"Pods": [manifest]}}},
    ],
)
def test_a_value_that_comes_back_in_the_pods_status_or_results_is_hidden(secret, wording, around):
    def body(value):
        manifest, said = holding(value), wording.format(value)
        manifest["metadata"] = {"annotations": {f"{ANNOTATION_PREFIX}filter-result": json.dumps({"a": said})}}
        manifest["status"] = {"conditions": [{"message": said}, {"message": "0/1 nodes are available"}]}
        return json.dumps(around(manifest), separators=(",", ":")).encode()

    assert redact(body(secret)) == body("[redacted]")


def stored(reply, *values, verb="filter", error=""):
    request = json.dumps({"Pod": holding(*values), "NodeNames": ["node-1"]}).encode()
    call = Call(None, 0, verb, "theirs", "default", "pod", "", 1, 200, 0, error, "")
    call, payload = Redactor()(call, Payload(request, reply.encode()))
    return payload.reply.decode(), call.error


@pytest.mark.parametrize("secret", SECRETS, ids=range(len(SECRETS)))
@pytest.mark.parametrize(
    "shape",
    [
        lambda text: f"cannot use {text}.",
        lambda text: json.dumps(f"cannot use {text}."),
        lambda text: json.dumps({"error": f"cannot use {text}."}),
        lambda text: json.dumps({"NodeNames": [], "FailedNodes": {"node-1": f"cannot use {text}."}}),
        lambda text: json.dumps([{"Host": "node-1", "Score": 1, "Why": f"cannot use {text}."}]),
    ],
)
@pytest.mark.parametrize("spell", [str, lambda text: repr(text)[1:-1], lambda text: json.dumps(text)[1:-1]])
def test_a_value_that_an_extender_quotes_is_hidden_and_the_rest_is_kept(secret, shape, spell):
    assert stored(shape(spell(secret)), secret)[0] == shape("[redacted]")


@pytest.mark.parametrize(
    ("secret", "error", "expected"),
    [
        ("postgres://app:pa55word@db", "bad password pa55word", "bad password [redacted]"),
        ("correct-horse-battery", "bad: correct-horse...", "bad: [redacted]..."),
        ("correct-horse-battery", "x" * 290 + " correc", "x" * 290 + " [redacted]"),
        ("x1", "bad pin 'x1'", "bad pin '[redacted]'"),
        ("1", "0/1 nodes have 1 GPU", "0/1 nodes have 1 GPU"),
        ("info", "no information", "no information"),
        ("node-1", "node-1 is full", "node-1 is full"),
    ],
)
def test_a_part_of_a_secret_is_hidden_and_a_chance_likeness_is_not(secret, error, expected):
    assert stored("{}", secret, error=error)[1] == expected


def test_a_value_never_changes_the_keys_and_names_of_a_reply():
    reply = '{"NodeNames": ["node-1"], "FailedNodes": {"node-2": "full"}, "Error": ""}'
    assert stored(reply, "node", "Error", "FailedNodes", "node-2")[0] == reply
    assert stored('[{"Host": "node-1", "Score": 1}]', "node", "Score")[0] == '[{"Host": "node-1", "Score": 1}]'


class Garbles(Plugin):
    def pre_filter(self, cycle):
        cycle.note("file\udcff", "name\udcff")
        if cycle.pod.name == "raises":
            raise ValueError("bad \ud800")

    def filter(self, cycle, node):
        return Status.unschedulable("bad \ud800")


def test_a_lone_surrogate_loses_neither_the_reply_nor_the_call(local):
    service = local(node("a"), plugins=[Garbles])
    assert service.call("filter", Pod=sent_pod("rejects"), NodeNames=["a"])["FailedNodes"] == {"a": "bad \\ud800"}
    assert "ValueError: bad" in service.call("filter", Pod=sent_pod("raises"), NodeNames=["a"])["Error"]
    assert sorted(call.pod for call in service.service.calls.calls()) == ["raises", "rejects"]
    assert service.results("rejects")["file\\udcff"] == "name\\udcff"


@pytest.mark.parametrize("name", [APPLIED, "kapp.k14s.io/original", "objectset.rio.cattle.io/applied"])
def test_a_copy_is_found_anywhere_in_a_large_body(name):
    for shift in range(50):
        opening = b" " * ((1 << 17) - shift) + b'"%s":' % name.encode()
        assert redact(opening + b'"4711"') == opening + b'"[redacted]"'
