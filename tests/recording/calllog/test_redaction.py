import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from extender.recording.calllog.redaction import redact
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
