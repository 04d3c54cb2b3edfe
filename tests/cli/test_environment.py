"""Flags from the environment."""

import json

import click
import pytest

from extender.cli import main
from tests.support.commands import complaint, invoke
from tests.support.service import sent_pod

SAMPLES = {
    "host:port": "127.0.0.1:7",
    "duration": "7s",
    "size": "7Mi",
    "name": "seven",
    "time": "2025-07-07T07:07:07Z",
    "url": "postgresql://127.0.0.1:7/seven",
}


def commands(group=main):
    for command in group.commands.values():
        yield command
        if isinstance(command, click.Group):
            yield from commands(command)


FLAGS = [
    pytest.param(command, option, flag, id=f"{command.name} {flag}")
    for command in commands()
    for option in command.params
    for flag in (*option.opts, *option.secondary_opts)
    if flag.startswith("--")
]


def parsed(command, *words):
    command = main.commands[command] if isinstance(command, str) else command
    with command.make_context(command.name, list(words), resilient_parsing=True) as context:
        return {name: getattr(value, "secret_url", value) for name, value in context.params.items()}


def sample(option):
    if isinstance(option.type, click.Choice):
        return option.type.choices[-1]
    return "7" if "integer" in option.type.name else SAMPLES.get(option.type.name, __file__)


@pytest.mark.parametrize(("command", "option", "flag"), FLAGS)
def test_a_variable_does_what_its_flag_does(monkeypatch, command, option, flag):
    typed = parsed(command, flag, *([] if option.is_flag else [sample(option)]))
    assert typed != parsed(command) or option.secondary_opts
    variable = option.envvar or "KUBE_EXTENDER_" + flag[2:].upper().replace("-", "_")
    monkeypatch.setenv(variable, "true" if option.is_flag else sample(option))
    assert parsed(command) == typed


@pytest.mark.parametrize(
    ("variables", "words", "expected"),
    [
        ({"MAX_SCORE": "7"}, "serve --max-score 9", {"max_score": 9}),
        ({"MAX_SCORE": ""}, "serve", {"max_score": 10}),
        ({"PLUGIN": "A, my rules.py:B\nC\n"}, "serve", {"plugins": ("A", "my rules.py:B", "C")}),
        ({"PLUGIN": "A"}, "serve --plugin B", {"plugins": ("B",)}),
        ({"REDACT": "false", "INSECURE": "0"}, "serve", {"redact": False, "insecure": False}),
        ({"NO_REDACT": "false"}, "serve", {"redact": True}),
        ({"IN_CLUSTER": "true"}, "serve --demo", {"in_cluster": False}),
        ({"STORE": "a.db"}, "explain --url localhost:1", {"store": None}),
        ({"URL": "a", "SERVER_NAME": "a"}, "replay --plugin A", {"url": None, "server_name": None}),
        ({"PORT": "tcp://192.0.2.1:8888"}, "rewrite-config", {"port": None}),
        ({"STORE": "a.db"}, "simulate", {"store": None}),
        ({"STRICT": "true", "NAMESPACE": "shop"}, "simulate", {"strict": False, "namespace": None}),
        ({"FOLLOW": "true", "SINCE": "1h"}, "replay", {"follow": False, "since": None}),
        ({"NODE": "a"}, "calls", {"node": ""}),
        ({"KUBECONFIG": "absent", "STORE": "a.db"}, "explain web", {"name": "web"}),
        ({"INSECURE": "true"}, "call", {"insecure": False}),
        ({"SKIP_VERIFY": "true"}, "serve", {"insecure": False}),
    ],
    ids=str,
)
def test_how_variables_are_read_and_what_overrules_them(monkeypatch, variables, words, expected):
    for name, value in variables.items():
        monkeypatch.setenv(f"KUBE_EXTENDER_{name}", value)
    assert parsed(*words.split()).items() >= expected.items()


@pytest.mark.parametrize("name", ["LISTEN", "MAX_SCORE", "INSECURE", "NO_REDACT", "LOG_FORMAT", "TLS_CERT_FILE"])
def test_a_bad_value_is_blamed_on_its_variable(monkeypatch, name):
    monkeypatch.setenv(f"KUBE_EXTENDER_{name}", "perhaps")
    assert f"(from KUBE_EXTENDER_{name})" in complaint("serve", "--demo", "--in-cluster")


def test_variables_for_calls_do_not_get_in_the_way_of_its_subcommands(monkeypatch, local, tmp_path):
    service = local()
    service.call("filter", Pod=sent_pod("web"), NodeNames=[])
    (store,) = tmp_path.glob("*/*.db")
    for name, value in {"LIMIT": "5", "URL": "http://127.0.0.1:1", "CA_FILE": __file__, "OUTPUT": "json"}.items():
        monkeypatch.setenv(f"KUBE_EXTENDER_{name}", value)
    for words in (["show", 1, "--store", store], ["--store", store, "show", 1]):
        assert json.loads(invoke("calls", *words).stdout)["pod"] == "web"
