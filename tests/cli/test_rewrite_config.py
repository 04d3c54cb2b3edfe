import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from extender.cli import main
from tests.support.controlplane import scheduler_config

EXAMPLE = (Path(__file__).parents[2] / "config" / "two-extenders.yaml").read_text()


@pytest.fixture(autouse=True)
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.yaml").write_text(EXAMPLE)
    return tmp_path / "a.yaml"


def rewrite(words, **options):
    return CliRunner().invoke(main, ["rewrite-config", *words.split()], catch_exceptions=False, **options)


def files():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize(
    ("flags", "base"),
    [
        ("", "http://127.0.0.1:8888"),
        ("--port 9000", "http://127.0.0.1:9000"),
        ("--url https://ours.test/sub/", "https://ours.test/sub"),
        ("--url http://[::1]:80/api/v1/extender/", "http://[::1]:80"),
    ],
)
def test_the_result_goes_to_standard_output_and_notes_to_standard_error(flags, base):
    result = rewrite(f"a.yaml {flags}")
    assert (result.exit_code, result.stdout.count(f"{base}/api/v1/extender/")) == (0, 2)
    assert "must now be able to read /etc/storage-extender/ca.crt" in result.stderr
    assert files() == {"a.yaml": EXAMPLE.encode()}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_standard_input_in_any_encoding_comes_out_as_utf8_with_its_line_ends(encoding):
    result = rewrite("-", input=f"# é\n{EXAMPLE}".replace("\n", "\r\n").encode(encoding))
    assert result.stdout_bytes == f"# é\n{rewrite('a.yaml').stdout}".replace("\n", "\r\n").encode()


@pytest.mark.parametrize("text", [EXAMPLE, EXAMPLE.rstrip()], ids=["whole", "no last line end"])
def test_the_diff_applied_gives_the_result(config, text):
    config.write_text(text)
    expected, diff = rewrite("a.yaml --add-plugins"), rewrite("a.yaml --add-plugins --diff")
    subprocess.run(["git", "apply", "-p0"], input=diff.stdout_bytes, check=True)
    assert config.read_bytes() == expected.stdout_bytes


def test_in_place_keeps_the_originals_bytes_and_both_files_stay_private(config):
    config.write_text(EXAMPLE, "utf-16")
    config.chmod(0o640)
    original, expected = config.read_bytes(), rewrite("a.yaml").stdout_bytes
    result = rewrite("a.yaml --in-place")
    assert (result.stdout, files()) == ("", {"a.yaml": expected, "a.yaml.orig": original})
    assert "serve --proxy a.yaml.orig" in result.stderr
    assert {path.stat().st_mode & 0o777 for path in Path().iterdir()} == {0o640}


def test_later_runs_in_place_never_replace_the_original(config):
    rewrite("a.yaml --in-place")
    once = files()
    assert "Nothing needed changing" in rewrite("a.yaml --in-place").stderr
    assert files() == once
    assert "--proxy" not in rewrite("a.yaml --in-place --port 9000").stderr
    assert files() == {**once, "a.yaml": once["a.yaml"].replace(b":8888", b":9000"), "a.yaml.orig.1": once["a.yaml"]}


def test_in_place_writes_through_a_link(config):
    Path("link").symlink_to(config)
    rewrite("link --in-place")
    assert Path("link").is_symlink()
    assert "filter/0" in config.read_text()


def test_a_full_disk_leaves_the_file_whole(monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    result = rewrite("a.yaml --in-place")
    assert (result.exit_code, files()) == (2, {"a.yaml": EXAMPLE.encode()})
    assert "No space left" in result.stderr


@pytest.mark.parametrize(
    ("words", "text", "message"),
    [
        ("a.yaml --in-place", "a: b\nc: {{ .Values.c }}\n", "a.yaml, line 2: this is an unrendered template"),
        ("a.yaml --in-place", "a: b\n\tc: d\n", "a.yaml, line 2: not valid YAML"),
        ("a.yaml --in-place", "kind: Pod\n", "found Pod (line 1)"),
        ("absent.yaml", EXAMPLE, "'absent.yaml' does not exist"),
        ("- --in-place", EXAMPLE, "--in-place needs a file"),
        ("a.yaml --port 0", EXAMPLE, "--port"),
        ("a.yaml --port 1 --url http://a.test", EXAMPLE, "choose one"),
        ("a.yaml --url a.test:80", EXAMPLE, "is not a URL"),
        ("a.yaml --url http://a.test?b", EXAMPLE, "query"),
    ],
    ids=lambda value: value[:24],
)
def test_bad_input_exits_with_2_names_the_cause_and_writes_nothing(config, words, text, message):
    config.write_text(text)
    result = rewrite(words)
    assert (result.exit_code, result.stdout, files()) == (2, "", {"a.yaml": text.encode()})
    assert message in result.stderr


OURS = {"urlPrefix": "http://127.0.0.1:8888", "nodeCacheCapable": True, "httpTimeout": "30s"}
DECIDING = OURS | {"filterVerb": "filter", "preemptVerb": "preempt", "bindVerb": "bind"}
ADVISING = OURS | {"filterVerb": "filter", "prioritizeVerb": "prioritize", "weight": 2}
THEIRS = {"urlPrefix": "http://a.test", "filterVerb": "f"}


def decided(*entries, **fields):
    """The entries, and the warnings."""
    result = rewrite("- --add-plugins --decide", input=yaml.safe_dump(scheduler_config(extenders=entries, **fields)))
    assert "Run `serve` with --decide" in result.stderr
    assert rewrite("- --add-plugins --decide", input=result.stdout).stdout == result.stdout
    return yaml.safe_load(result.stdout)["extenders"], " ".join(re.findall("Warning: .*", result.stderr))


def test_decide_needs_add_plugins():
    result = rewrite("a.yaml --decide")
    assert (result.exit_code, "needs --add-plugins" in result.stderr) == (2, True)


@pytest.mark.parametrize("entries", [(), (THEIRS,), (ADVISING,), (THEIRS, ADVISING)])
def test_the_deciding_entry_is_added_or_converted_and_comes_last(entries):
    written, warnings = decided(*entries)
    assert (written[-1], len(written), warnings) == (DECIDING, 1 + (THEIRS in entries), "")


def test_the_deciding_entry_leaves_binding_to_another_extender_whose_scores_are_lost():
    written, warnings = decided(THEIRS | {"bindVerb": "b", "prioritizeVerb": "p", "weight": 1})
    assert set(DECIDING) - set(written[1]) == {"bindVerb"}
    assert "the prioritize of extenders[0] is never asked" in warnings


def test_an_entry_that_cannot_be_last_is_converted_where_it_is():
    written, warnings = decided(ADVISING, THEIRS)
    assert (written[0], written[1]["filterVerb"]) == (DECIDING, "filter/1")
    assert re.search("extenders.0. should be last.* strands the pod", warnings)


@pytest.mark.parametrize(
    ("profile", "setting"),
    [
        ("plugins: {score: {disabled: [{name: '*'}]}}", "plugins.score.disabled[0]"),
        ("plugins: {preScore: {disabled: [{name: NodeAffinity}]}}", "plugins.preScore.disabled[0]"),
        ("plugins: {multiPoint: {enabled: [{name: Theirs, weight: 3}]}}", "plugins.multiPoint.enabled[0]"),
        ("plugins: {multiPoint: {disabled: [{name: ImageLocality}]}}", "plugins.multiPoint.disabled[0]"),
        ("plugins: {multiPoint: {disabled: [{name: NodePorts}]}, filter: {disabled: [{name: NodeAffinity}]}}", None),
        (
            "pluginConfig: [{name: NodeResourcesFit, args: {scoringStrategy: {}}}]",
            "pluginConfig[0].args.scoringStrategy",
        ),
        ("pluginConfig: [{name: NodeResourcesFit, args: {ignoredResources: [a.test/b]}}]", None),
        ("pluginConfig: [{name: NodeAffinity, args: {addedAffinity: {}}}, 3]", None),
    ],
)
def test_kube_schedulers_scoring_settings_are_named_as_no_longer_counting(profile, setting):
    _, warnings = decided(profiles=[yaml.safe_load(profile)])
    assert re.findall(r"no longer count: profiles.0..(.*)\. Give them to `serve --profile`", warnings) == [
        setting
    ] * bool(setting)
