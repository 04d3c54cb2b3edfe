import json
import re
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from extender.doctor.doctor import examine
from extender.schedconfig.reading import find_configs
from tests.support.commands import complaint, invoke, invoke_json
from tests.support.controlplane import extender_entry, scheduler_config

ROOT = Path(__file__).parents[2]
TWO = ROOT / "config" / "two-extenders.yaml"
URL = "http://127.0.0.1:9000"


def config(*entries, **fields):
    return yaml.safe_dump(scheduler_config(**{"percentageOfNodesToScore": 100, "extenders": list(entries), **fields}))


def found(text, *flags):
    return [(each["code"], each["path"]) for each in invoke_json("doctor", "-", *flags, stdin=text)[1]["findings"]]


def rewritten(*flags):
    return yaml.safe_load(invoke("rewrite-config", TWO, *flags).stdout)


@pytest.mark.parametrize("path", sorted((ROOT / "config").glob("*.yaml")), ids=lambda path: path.name)
def test_the_shipped_configs_trigger_nothing(path):
    result = invoke("doctor", path, "--strict")
    assert (result.exit_code, result.stdout.splitlines()[0]) == (0, "Nothing found.")


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"nodeCacheCapable": False}, [("whole-nodes", ".nodeCacheCapable")]),
        ({"nodeCacheCapable": False, "filterVerb": ""}, []),
        ({"urlPrefix": "https://a.test", "enableHTTPS": True}, [("unverified-tls", ".enableHTTPS")]),
        ({"urlPrefix": "https://a.test", "tlsConfig": {"insecure": True}}, [("unverified-tls", ".tlsConfig")]),
        ({"urlPrefix": "https://a.test", "enableHTTPS": True, "tlsConfig": {"caFile": "/elsewhere/ca.crt"}}, []),
        ({"urlPrefix": "https://a.test"}, []),
        ({"ignorable": True}, [("ignorable-binder", ".ignorable")]),
        ({"ignorable": True, "bindVerb": ""}, []),
        ({"enableHTTPS": True}, [("plain-http", ".urlPrefix")]),
        ({"urlPrefix": "a.test:80"}, [("unusable-entry", "")]),
        ({f"{verb}Verb": "" for verb in ("filter", "prioritize", "preempt", "bind")}, [("never-called", "")]),
    ],
)
def test_an_entrys_pitfalls_are_found_at_their_fields(fields, expected):
    assert found(config(extender_entry(URL, **fields))) == [(code, f"extenders[0]{path}") for code, path in expected]


@pytest.mark.parametrize(
    ("top", "own", "paths"),
    [
        (None, [None, None], ["percentageOfNodesToScore"]),
        (50, [100, None], ["percentageOfNodesToScore"]),
        (100, [None, 0], ["profiles[1].percentageOfNodesToScore"]),
        (None, [100, 100], []),
    ],
)
def test_sampling_is_found_where_each_profile_gets_it_from(top, own, paths):
    profiles = [{"schedulerName": f"s{index}", "percentageOfNodesToScore": share} for index, share in enumerate(own)]
    fields = {"percentageOfNodesToScore": top, "profiles": profiles}
    assert found(config(extender_entry(URL), **fields)) == [("node-sampling", path) for path in paths]
    assert found(config(extender_entry(URL, filterVerb=""), **fields)) == []


def test_sampling_is_a_choice_for_the_plugins_entry_and_a_risk_beside_any_other_filter():
    ours, sampled = extender_entry("http://localhost:8888"), {"percentageOfNodesToScore": 0}
    _, report = invoke_json("doctor", "-", stdin=config(ours, **sampled))
    assert (report["findings"], "is a choice" in report["notes"][0]) == ([], True)
    _, report = invoke_json("doctor", "-", stdin=config(extender_entry(URL, bindVerb=""), ours, **sampled))
    assert [(each["code"], f"If {URL} rejects" in each["cause"]) for each in report["findings"]] == [
        ("node-sampling", True)
    ]


def test_a_clean_report_says_what_was_not_checked():
    output = " ".join(invoke("doctor", TWO).stdout.split())
    assert re.fullmatch("Nothing found. Not checked: the files .* feature gates.* Give --store .*", output)


def test_an_error_gives_its_line_cause_and_fix_and_status_1(tmp_path):
    (tmp_path / "a.yaml").write_text(TWO.read_text().replace("enableHTTPS", "enableHttps").replace("10s", "10"))
    line = TWO.read_text().splitlines().index("    enableHTTPS: true") + 1
    result = invoke("doctor", tmp_path / "a.yaml")
    assert result.exit_code == 1
    for part in (f"a.yaml:{line}", "kube-scheduler refuses to start", "Write enableHTTPS.", "Write 10s.", "2 errors."):
        assert part in result.stdout


def test_a_warning_gives_status_1_only_with_strict():
    assert found(config()) == [("no-extenders", "")]
    assert [invoke("doctor", "-", *flags, stdin=config()).exit_code for flags in ((), ("--strict",))] == [0, 1]


def test_a_config_in_a_config_map_is_reported_at_the_files_line():
    text = yaml.safe_dump({"kind": "ConfigMap"}) + "data:\n  a: |\n"
    text += "".join(f"    {line}\n" for line in config(extender_entry(URL, weight=0)).splitlines())
    [finding] = invoke_json("doctor", "-", stdin=text)[1]["findings"]
    assert (finding["code"], text.splitlines()[finding["line"] - 1].strip()) == ("missing-weight", "weight: 0")


def test_a_policy_gets_its_pitfalls_too():
    policy = {"ExtenderConfigs": [{"URLPrefix": "https://a.test", "FilterVerb": "f", "EnableHttps": True}]}
    assert {code for code, _ in found(json.dumps(policy))} == {"api-version", "unverified-tls", "whole-nodes"}


@pytest.mark.parametrize("flags", [(), ("--add-plugins",), ("--url", "http://proxy.test/under")])
def test_a_fresh_rewrite_matches_its_original(flags):
    assert found(json.dumps(rewritten(*flags)), "--original", TWO) == []


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        (lambda values: values["extenders"].pop(), "has no entry for https://storage.example.com:9443/"),
        (lambda values: values["extenders"].append(extender_entry(URL, bindVerb="")), "is not rewritten"),
        (lambda values: values["extenders"][1].update(weight=1, httpTimeout="1s"), "in weight, httpTimeout"),
        (lambda values: values["extenders"][0].update(preemptVerb="preempt/0"), "in preemptVerb"),
        (lambda values: values["extenders"].reverse(), "was edited after the rewrite"),
        (lambda values: values["extenders"][0].update(filterVerb="filter/2", bindVerb="bind/2"), "answers 404"),
        (lambda values: values.update(parallelism=4), "parallelism is not as in"),
    ],
)
def test_a_rewrite_that_has_drifted_from_its_original_is_found(edit, said):
    edit(values := rewritten())
    findings = invoke_json("doctor", "-", "--original", TWO, stdin=json.dumps(values))[1]["findings"]
    assert {each["code"] for each in findings} == {"stale-rewrite"}
    assert any(said in each["cause"] for each in findings)


def test_the_tls_of_a_rewritten_config_is_checked_in_its_original(tmp_path):
    (original := tmp_path / "a.yaml").write_text(config(extender_entry("https://a.test", enableHTTPS=True)))
    text = invoke("rewrite-config", original).stdout
    assert "Give --original" in invoke("doctor", "-", stdin=text).stdout
    assert found(text, "--original", original) == [("unverified-tls", "extenders[0].enableHTTPS")]
    original.write_text(text)
    assert "is itself rewritten" in complaint("doctor", original, "--original", original)


def test_text_from_the_config_stays_text():
    output = invoke("doctor", "-", stdin=config(extender_entry(URL), **{"[red]\x1b[2J": 1})).stdout
    assert "There is no field [red]\\x1b[2J here" in output
    assert "\x1b" not in output + complaint("doctor", "-", stdin='{"kind": "\\u001b[2J"}')


@pytest.mark.parametrize(("text", "said"), [("kind: Pod", "found Pod"), ("a: [", "not valid YAML"), ("", "no objects")])
def test_a_file_without_a_config_is_bad_input(text, said):
    assert said in complaint("doctor", "-", stdin=text)


KEYS = st.sampled_from(
    [*extender_entry(URL), "tlsConfig", "caData", "managedResources", "name", "plugins", "filter", "enabled", "args"]
)
JUNK = st.recursive(
    st.sampled_from([None, True, 0, -1, 1.5, "", "a", "5s", URL]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=25)
@given(extenders=JUNK | st.lists(st.dictionaries(KEYS, JUNK, max_size=4), max_size=2), other=JUNK)
def test_any_value_anywhere_gets_findings_and_no_crash(extenders, other):
    values = scheduler_config(extenders=extenders, profiles=[{"pluginConfig": other}, other], leaderElection=other)
    assert examine(find_configs(json.dumps(values), "a.json")).as_json()["errors"] > 0
