import sys

import pytest

from extender import InputError
from extender.testing import Sandbox, evaluate, node, pod

SOURCE = """
from __future__ import annotations
from extender import Plugin

class Mine(Plugin):
    points: int = 7

    def score(self, cycle, node):
        return self.points

class Idle(Plugin):
    pass
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "my_rules.py").write_text(SOURCE)
    (info := tmp_path / "my_rules-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: my-rules\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[kube_extender.plugins]\nInstalled = my_rules:Mine\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    sys.modules.pop("my_rules", None)


@pytest.mark.parametrize("spec", ["my_rules.py:Mine", "my_rules:Mine", "Installed"])
def test_a_plugin_loads_from_a_file_a_module_or_an_entry_point(spec):
    assert evaluate(spec, pod(), node("a")).scores == {"Mine": {"a": 7}}


def test_a_profile_finds_a_file_beside_it_and_configures_it_by_class_name(folder):
    (conf := folder / "conf").mkdir()
    (conf / "queue.py").write_text(SOURCE)
    (conf / "profile.yaml").write_text(
        "profiles:\n- plugins: {multiPoint: {enabled: [{name: 'queue.py:Mine'}]}}\n"
        "  pluginConfig: [{name: Mine, args: {points: 9}}]"
    )
    assert Sandbox(node("a"), profile=conf / "profile.yaml").evaluate(pod()).totals == {"a": 9}
    assert not hasattr(sys.modules["queue"], "Mine")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("PodTopologySpred", "did you mean PodTopologySpread"),
        ("VolumeBinding", "not ported"),
        ("my_rule.py:Mine", r"did you mean my_rules\.py"),
        ("my_rules.py:Mien", "did you mean Mine"),
        ("my_rules.py", "name the class.*Mine, Idle"),
        ("my_rules.py:Idle", "defines no hook"),
        ("no_such_module:Mine", "there is no module"),
        ("pathlib:Path", "not a subclass"),
    ],
)
def test_a_wrong_spec_says_what_to_write(spec, message):
    with pytest.raises(InputError, match=message):
        Sandbox(plugins=[spec])


@pytest.mark.parametrize("line", ["def (", "import no_such_module", "raise SystemExit(3)"])
def test_a_file_that_fails_to_load_is_reported_with_its_line(folder, line):
    (folder / "broken.py").write_text(f"\n{line}\n")
    with pytest.raises(InputError, match=r"broken\.py, line 2"):
        Sandbox(plugins=["broken.py:Mine"])
