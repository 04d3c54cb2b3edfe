"""The scheduler's side of TLS."""

import json
from pathlib import Path

import pytest
import yaml

from extender.errors import InputError
from extender.proxy import Service
from extender.schedconfig.extenders import TlsConfig
from extender.schedconfig.reading import choose_configs, find_configs
from extender.schedconfig.rewrite.file import rewrite_config
from tests.support.commands import complaint, invoke, invoke_json
from tests.support.controlplane import extender_entry, scheduler_config

FORMS = {path.name: path.read_text("utf-8") for path in sorted((Path(__file__).parents[1] / "forms").iterdir())}
EXAMPLE = Path(__file__).parents[3] / "config" / "two-extenders.yaml"
BASE = "https://127.0.0.1:8888"
TLS = {"caFile": "/pki/ca.crt", "certFile": "/pki/it's #1: é.crt", "keyFile": "/pki/a.key", "serverName": "no"}
PARSED = TlsConfig(ca_file=TLS["caFile"], cert_file=TLS["certFile"], key_file=TLS["keyFile"], server_name="no")
FLAGS = ["--scheduler-ca-file", "/ca.crt", "--scheduler-cert-file", "/a.crt", "--scheduler-key-file", "/a.key"]


def rewritten(text, base=BASE, tls=TLS):
    return rewrite_config(text, base, tls=tls, add_plugins=True).text


def extenders(text):
    return choose_configs(find_configs(text, "f"))[0].extenders()


@pytest.mark.parametrize("name", FORMS)
def test_every_entry_gets_our_settings_in_place_of_its_own_and_a_second_rewrite_changes_nothing(name):
    once = rewritten(FORMS[name])
    assert [(each.tls, each.enable_https) for each in extenders(once)] == [(PARSED, False)] * 3
    assert rewritten(once) == rewritten(once, tls=None) == once
    assert rewritten(once, "https://127.0.0.1:9999", None) == once.replace(":8888", ":9999")


@pytest.mark.parametrize("name", FORMS)
def test_tls_can_be_turned_on_changed_and_turned_off_in_a_rewritten_config(name):
    plain = rewritten(FORMS[name], "http://127.0.0.1:8888", None)
    secured = rewritten(plain)
    assert extenders(secured) == extenders(rewritten(FORMS[name]))
    assert {each.tls for each in extenders(rewritten(secured, tls={"caFile": "/b"}))} == {TlsConfig(ca_file="/b")}
    assert extenders(rewritten(secured, "http://127.0.0.1:8888", None)) == extenders(plain)


@pytest.mark.parametrize(
    "entries",
    [
        "- &a\n  urlPrefix: http://a.test\n  filterVerb: f\n- <<: *a\n  weight: 1\n- *a\n",
        "- urlPrefix: http://a\n  tlsConfig: &t\n    insecure: true\n- {urlPrefix: 'http://b', tlsConfig: *t}\n",
        "- urlPrefix: http://a\n  tlsConfig:\n    <<: {caFile: /old, insecure: false}\n    keyData: |\n      UEVN\n",
    ],
)
def test_anchored_and_merged_settings_are_replaced_too(entries):
    result = rewritten(f"{yaml.safe_dump(scheduler_config())}extenders:\n{entries}")
    assert {each.tls for each in extenders(result)} == {PARSED}


def test_our_own_entry_from_before_tls_is_upgraded_and_not_proxied():
    config = scheduler_config(extenders=[extender_entry("http://localhost:8888")])
    assert json.loads(rewritten(json.dumps(config)))["extenders"] == [extender_entry(BASE, tlsConfig=TLS)]


def test_doctor_pairs_the_result_with_its_original_and_the_proxy_knows_it_for_rewritten(tmp_path):
    def codes(*flags):
        result.write_text(invoke("rewrite-config", EXAMPLE, "--add-plugins", *flags).stdout)
        return [each["code"] for each in invoke_json("doctor", result, "--original", EXAMPLE)[1]["findings"]]

    result = tmp_path / "result.yaml"
    plain, secured = codes(), codes(*FLAGS)
    assert (secured, "stale-rewrite" in secured) == (plain, False)
    assert result.read_text().count(BASE) == 3
    assert result.read_text().endswith(
        "tlsConfig:\n      caFile: /ca.crt\n      certFile: /a.crt\n      keyFile: /a.key\n"
    )
    with pytest.raises(InputError, match="already rewritten"):
        Service.from_file(result)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([*FLAGS, "--url", "http://ours.test"], "does not start with https://"),
        (FLAGS[:4], "go together"),
        (["--scheduler-ca-file", "ca.crt"], "not an absolute path"),
        (["--scheduler-ca-file", "/\udcff"], "not an absolute path"),
        (["--server-name", "ours.test:8888"], "not a host name alone"),
    ],
)
def test_settings_that_kube_scheduler_could_not_use_are_refused(flags, message):
    assert message in complaint("rewrite-config", EXAMPLE, *flags)
