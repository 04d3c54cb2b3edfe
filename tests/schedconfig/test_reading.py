import json
from pathlib import Path

import pytest

from extender.errors import InputError
from extender.schedconfig.extenders import ExtenderConfig, TlsConfig
from extender.schedconfig.reading import find_configs, read_configs, read_extenders

FORMS = Path(__file__).parent / "forms"
IN_EVERY_FORM = [
    ExtenderConfig(
        "https://gpu.test:443/scheduler/",
        {"filter": "predicates/gpu"},
        enable_https=True,
        tls=TlsConfig(ca_data=b"PEM"),
        timeout=300,
    ),
    ExtenderConfig("http://storage.test", {"prioritize": "prioritize"}, weight=5, ignorable=True),
]
HEAD = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n"
ONE = HEAD + "extenders:\n- urlPrefix: http://a.test\n  filterVerb: filter\n"


def in_configmap(text):
    return "kind: ConfigMap\ndata:\n  config: |\n" + "".join(f"    {line}\n" for line in text.splitlines())


@pytest.mark.parametrize("form", sorted(FORMS.iterdir()), ids=lambda path: path.name)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_every_form_gives_the_same_extenders_however_it_was_saved(form, encoding, newline, tmp_path):
    (tmp_path / "saved").write_text(form.read_text("utf-8"), encoding, newline=newline)
    assert read_extenders(tmp_path / "saved") == IN_EVERY_FORM


@pytest.mark.parametrize(
    ("name", "version", "kind", "steps", "line"),
    [
        ("plain.yaml", "kubescheduler.config.k8s.io/v1", "KubeSchedulerConfiguration", ("extenders",), 7),
        ("configmap.yaml", "kubescheduler.config.k8s.io/v1", "KubeSchedulerConfiguration", ("extenders", 1), 32),
        ("policy.json", "v1", "Policy", ("extenders", 0, "tlsConfig", "caData"), 12),
        ("policy.json", "v1", "Policy", ("extenders", 0, "absent"), 5),
        ("policy-go-names.json", "", "Policy", ("ExtenderConfigs", 1), 1),
        ("list.json", "kubescheduler.config.k8s.io/v1beta2", "KubeSchedulerConfiguration", ("extenders", 1), 11),
    ],
)
def test_a_config_knows_its_version_its_kind_and_the_files_line_for_a_value(name, version, kind, steps, line):
    (config,) = read_configs(FORMS / name)
    assert (config.api_version, config.kind, config.line(*steps)) == (version, kind, line)


def test_a_configs_values_are_as_written_even_if_its_extenders_are_wrong():
    (config,) = find_configs(HEAD + "extenders: [{weight: heavy}]", "f")
    assert config.values["extenders"] == [{"weight": "heavy"}]


def test_a_template_in_a_plugins_arguments_belongs_to_the_plugin(tmp_path):
    (tmp_path / "f").write_text(ONE + "profiles: [{pluginConfig: [{name: Load, args: {query: '{{ .Node }}'}}]}]")
    assert read_extenders(tmp_path / "f") == [ExtenderConfig("http://a.test", {"filter": "filter"})]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "f: no KubeSchedulerConfiguration or scheduler Policy, bare or in a ConfigMap; found no objects"),
        ("---\nkind: Deployment\n---\nkind: ConfigMap\ndata: {a: b}", "found Deployment (line 2), ConfigMap (line 4)"),
        ("apiVersion: kyverno.io/v1\nkind: Policy", "found Policy (line 1)"),
        (ONE + "  weight: {{ .Values.weight }}\n", "line 6: this is an unrendered template"),
        (ONE.replace("a.test", "{{ .Values.host }}"), "line 4: extenders[0].urlPrefix: this is an unrendered template"),
        (in_configmap(HEAD + "{{- if .Values.on }}\nextenders: []\n{{- end }}"), "line 6: this is an unrendered"),
        (in_configmap('{{ .Files.Get "config.yaml" }}'), "line 4: this is an unrendered template"),
        (ONE + " weight: 1\n", "line 6: not valid YAML"),
        (in_configmap(ONE + " weight: 1"), "line 9: not valid YAML"),
        (json.dumps({"data": {"key": ONE + " weight: 1"}}), "line 1: the text of key, line 6: not valid YAML"),
        (in_configmap(ONE + "  weight: 1.5"), "line 7: extenders[0].weight: expected a whole number"),
        (HEAD + "extenders:\n  urlPrefix: http://a.test\n", "line 3: extenders: expected a list"),
        (HEAD + "extenders:\n- http://a.test\n", "line 4: extenders[0]: expected a mapping"),
        (ONE.replace("extenders", "extender"), "line 3: extender: unknown field; did you mean extenders?"),
        (HEAD + "profiles:\n- extenders: []\n", "line 4: profiles[0].extenders: belongs at the top level"),
        (ONE + "---\n" + ONE.replace("a.test", "b.test"), "at lines 1 and 7 have different extenders"),
    ],
)
def test_a_file_that_cannot_be_used_gets_the_cause_and_the_line(text, message, tmp_path):
    (tmp_path / "f").write_text(text)
    with pytest.raises(InputError) as caught:
        read_extenders(tmp_path / "f")
    assert message in str(caught.value)
