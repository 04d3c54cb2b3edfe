import copy
import json
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from extender.errors import InputError
from extender.schedconfig.extenders import TlsConfig
from extender.schedconfig.reading import choose_configs, find_configs
from extender.schedconfig.rewrite.entries import override_extenders_cfg_to_simulator
from extender.schedconfig.rewrite.file import rewrite_config
from extender.testing import node, pod
from tests.support.controlplane import scheduler_config
from tests.support.waiting import until

FORMS = {path.name: path.read_text("utf-8") for path in sorted((Path(__file__).parents[1] / "forms").iterdir())}
BASE = "http://127.0.0.1:8888"
PROXY = f"{BASE}/api/v1/extender/"
HEAD = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n"
OWN = f"""\
  - urlPrefix: {BASE}
    filterVerb: filter
    prioritizeVerb: prioritize
    preemptVerb: preempt
    bindVerb: bind
    weight: 2
    nodeCacheCapable: true
    httpTimeout: 30s
"""


def rewritten(text, base=BASE, **options):
    return rewrite_config(text, base, **options).text


def config_in(text):
    return choose_configs(find_configs(text, "f"))[0]


@pytest.mark.parametrize("name", FORMS)
def test_in_every_form_only_the_url_the_verbs_and_tls_change(name):
    gpu, storage = config_in(FORMS[name]).extenders()
    assert config_in(rewritten(FORMS[name])).extenders() == [
        replace(gpu, url_prefix=PROXY, verbs={"filter": "filter/0"}, enable_https=False, tls=TlsConfig()),
        replace(storage, url_prefix=PROXY, verbs={"prioritize": "prioritize/1"}),
    ]


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("add_plugins", [False, True])
def test_a_second_rewrite_changes_nothing_but_a_new_port(name, add_plugins):
    once = rewritten(FORMS[name], add_plugins=add_plugins)
    assert rewritten(once, add_plugins=add_plugins) == once
    assert rewritten(once, "http://127.0.0.1:9999", add_plugins=add_plugins) == once.replace(":8888", ":9999")


@pytest.mark.parametrize("name", FORMS)
def test_line_ends_and_a_missing_last_one_are_kept(name):
    result = rewritten(FORMS[name], add_plugins=True)
    assert rewritten(FORMS[name].replace("\n", "\r\n"), add_plugins=True) == result.replace("\n", "\r\n")
    assert rewritten(FORMS[name].removesuffix("\n"), add_plugins=True) == result.removesuffix("\n")


@pytest.mark.parametrize(("name", "margin"), [("plain.yaml", ""), ("configmap.yaml", "    ")])
def test_all_other_text_stays_to_the_character(name, margin):
    expected = FORMS[name]
    for old, new in {
        f"enableHTTPS: yes\n{margin}    ": "",
        "https://gpu.test:443/scheduler/": PROXY,
        "predicates/gpu": "filter/0",
        "".join(f"{margin}    {line}\n" for line in ("tlsConfig:", "    # inline", "    caData: |", "      UEVN")): "",
        "http://storage.test": PROXY,
        ": prioritize": ": prioritize/1",
        f"{margin}    tlsConfig:\n": "",
    }.items():
        expected = expected.replace(old, new)
    assert rewritten(FORMS[name]) == expected


@pytest.mark.parametrize(("name", "indent"), [("json.yaml", "\t"), ("policy.json", 2), ("list.json", 4)])
def test_json_stays_json_with_its_indentation(name, indent):
    result = rewritten(FORMS[name], add_plugins=True)
    assert result == json.dumps(json.loads(result), indent=indent, ensure_ascii=False) + "\n"
    assert len(config_in(result).extenders()) == 3


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "- &a\n  urlPrefix: URL\n  filterVerb: f\n  enableHTTPS: true\n- <<: *a # again\n  weight: 1\n",
            "- &a\n  urlPrefix: URL\n  filterVerb: filter/0\n"
            '- <<: {urlPrefix: "URL", filterVerb: filter/1} # again\n  weight: 1\n',
        ),
        (
            "- {urlPrefix: &u URL, filterVerb: &f f}\n- {urlPrefix: *u, filterVerb: *f}\n",
            "- {urlPrefix: &u URL, filterVerb: &f filter/0}\n- {urlPrefix: *u, filterVerb: filter/1}\n",
        ),
        (
            "- urlPrefix: URL\n  tlsConfig: &t\n    insecure: true\n- tlsConfig: *t\n  # b\n  urlPrefix: URL\n",
            "- urlPrefix: URL\n- # b\n  urlPrefix: URL\n",
        ),
        (
            "- {enableHTTPS: true, urlPrefix: URL, tlsConfig: {}, # a\n   weight: 1, # b\n  }\n",
            "- {urlPrefix: URL, # a\n   weight: 1, # b\n  }\n",
        ),
        (
            "- <<: {weight: 1, enableHTTPS: true}\n  urlPrefix: >- # a\n    URL\n\n  filterVerb: !!str f\n",
            "- <<: {weight: 1}\n  urlPrefix: >- # a\n    URL\n\n  filterVerb: !!str filter/0\n",
        ),
    ],
)
def test_anchors_brackets_and_tags_are_edited_where_they_stand(before, after):
    start = HEAD + "extenders:\n"
    assert rewritten(start + before.replace("URL", "http://a.test")) == start + after.replace("URL", PROXY)


def test_a_configmap_made_from_a_windows_file_keeps_its_mark_and_line_ends():
    def saved(text):
        return json.dumps({"kind": "ConfigMap", "data": {"config": "\ufeff" + text.replace("\n", "\r\n")}})

    assert json.loads(rewritten(saved(FORMS["flow.yaml"]))) == json.loads(saved(rewritten(FORMS["flow.yaml"])))


ENTRIES = st.fixed_dictionaries(
    {"urlPrefix": st.sampled_from(["https://a.test/é", "http://localhost:8888"])},
    optional={
        "filterVerb": st.sampled_from(["filter", "", "a b/'c'"]),
        "bindVerb": st.sampled_from([None, "bind"]),
        "enableHTTPS": st.booleans(),
        "tlsConfig": st.sampled_from([None, {}, {"insecure": True, "caData": "UEVN\nUEVN\n"}]),
        "managedResources": st.just([{"name": "a/b"}]),
    },
)
LAYOUTS = st.fixed_dictionaries(
    {
        "default_flow_style": st.sampled_from([False, True, None]),
        "default_style": st.sampled_from([None, None, '"', "'", "|", ">"]),
        "indent": st.sampled_from([2, 4]),
        "width": st.sampled_from([30, 1000]),
        "line_break": st.sampled_from(["\n", "\r\n"]),
        "sort_keys": st.booleans(),
        "explicit_start": st.booleans(),
    }
)


@given(st.lists(ENTRIES, min_size=1, max_size=3), st.booleans(), LAYOUTS, st.none() | LAYOUTS)
def test_whatever_the_layout_the_text_gets_the_values_that_the_library_function_gives(entries, repeat, inner, outer):
    config = scheduler_config(extenders=entries + entries[:repeat])
    text = yaml.safe_dump(config, **inner)
    if outer:
        text = yaml.safe_dump({"kind": "ConfigMap", "data": {"config": text, "other": "kept\n"}}, **outer)
    result = yaml.safe_load(rewritten(text))
    if outer:
        assert result["data"]["other"] == "kept\n"
        result = yaml.safe_load(result["data"]["config"])
    expected = copy.deepcopy(config)
    override_extenders_cfg_to_simulator(expected, 8888)
    assert result == expected
    assert config_in(rewritten(text, "http://ours.test", add_plugins=True)).extenders()[-1].timeout == 30


@pytest.mark.parametrize("rest", ["", "extenders:\n", "extenders: []\n", "extenders: null\n"])
def test_plugins_are_added_to_a_config_with_no_extenders(rest):
    result = rewrite_config(HEAD + rest, BASE, add_plugins=True)
    assert result.text == f"{HEAD}percentageOfNodesToScore: 100\nextenders:\n{OWN}"
    assert "Turned node sampling off" in result.notes[-1]


def test_sampling_is_also_turned_off_in_each_profile_that_sets_it():
    config = scheduler_config(percentageOfNodesToScore=5, profiles=[{"percentageOfNodesToScore": 0}, {}])
    result = json.loads(rewritten(json.dumps(config), add_plugins=True))
    assert (result["percentageOfNodesToScore"], result["profiles"]) == (100, [{"percentageOfNodesToScore": 100}, {}])


def test_our_entry_does_not_bind_if_another_extender_does():
    result = rewrite_config(HEAD + "extenders: [{urlPrefix: 'http://a.test', bindVerb: b}]", BASE, add_plugins=True)
    assert list(config_in(result.text).extenders()[1].verbs) == ["filter", "prioritize", "preempt"]
    assert "reserve, unreserve, permit, pre_bind, bind and post_bind hooks will not run" in result.notes[1]


def test_a_policy_gets_nanoseconds_and_advice_in_place_of_a_field_that_it_lacks():
    result = rewrite_config(FORMS["policy.json"], BASE, add_plugins=True)
    policy = json.loads(result.text)
    assert (list(policy), policy["extenders"][2]["httpTimeout"]) == (["kind", "apiVersion", "extenders"], 30 * 10**9)
    assert "A Policy cannot turn node sampling off" in result.notes[-1]


def test_plugins_are_not_added_where_it_is_unclear_which_config_is_meant():
    with pytest.raises(InputError, match="scheduler configs at lines 1 and 4"):
        rewritten(f"{HEAD}---\n{HEAD}parallelism: 2", add_plugins=True)


def test_an_extender_added_to_a_rewritten_config_is_rewritten_with_a_warning():
    result = rewrite_config(rewritten(FORMS["plain.yaml"]) + "- {urlPrefix: 'http://c.test', bindVerb: b}", BASE)
    assert config_in(result.text).extenders()[2].verbs == {"bind": "bind/2"}
    assert "add it to the original too" in result.notes[0]
    assert not result.from_original


@pytest.fixture
def refuser():
    """A server that notes the path of each call, and fails it."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_error(500)
            self.server.paths.add(self.path)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.paths = set()
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


def test_kube_scheduler_starts_on_each_rewritten_v1_config_and_calls_the_new_address(plane, refuser):
    plane.create(node("only"))
    example = (Path(__file__).parents[3] / "config" / "two-extenders.yaml").read_text()
    names = ("plain.yaml", "anchors.yaml", "flow.yaml", "json.yaml", "configmap.yaml")
    cases = [(FORMS[name], add, "api/v1/extender/filter/0") for name in names for add in (False, True)]
    merged = "extenders:\n- &a {urlPrefix: 'http://a.test', filterVerb: f, ignorable: true}\n- <<: *a\n- *a\n"
    cases += [(HEAD + merged, False, "api/v1/extender/filter/2")]
    cases += [(example, False, "api/v1/extender/filter/1"), (example, True, "filter"), (HEAD, True, "filter")]
    for number, (text, add_plugins, path) in enumerate(cases):
        result = rewritten(text, f"http://127.0.0.1:{refuser.server_port}/{number}", add_plugins=add_plugins)
        if "ConfigMap" in result:
            result = list(yaml.safe_load_all(result))[2]["data"]["any-key"]
        connection = f'"clientConnection": {json.dumps({"kubeconfig": str(plane.kubeconfig)})}'
        result = f"{{{connection},{result[1:]}" if result.startswith("{") else f"{connection}\n{result}"
        (plane.folder / f"{number}.yaml").write_text(result, "utf-8")
        flags = [f"--config={number}.yaml", "--leader-elect=false", "--secure-port=0"]
        plane.create(pod(f"web-{number}"))  # The last one is bound if its extenders were all ignorable.
        scheduler = plane.run("kube-scheduler", *flags, log=str(number))

        def called(scheduler=scheduler, number=number, path=path):
            assert scheduler.poll() is None, (plane.folder / f"{number}.log").read_text()[-2000:]
            return f"/{number}/{path}" in refuser.paths

        until(called, f"a call under config {number}")
        scheduler.kill()
