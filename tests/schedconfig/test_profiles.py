import pytest

from extender import InputError
from extender.schedconfig.profiles import read_profiles

HEAD = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n"


@pytest.fixture
def read(tmp_path):
    def read(text):
        (path := tmp_path / "profile.yaml").write_text(text)
        return read_profiles(path)

    return read


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (HEAD + "leaderElection: {leaderElect: false}\nextenders: []", ["default-scheduler"]),
        (HEAD + "profiles:\n- plugins:\n  pluginConfig:\n- schedulerName: b", ["default-scheduler", "b"]),
        ("kind: Namespace\n---\n" + HEAD + "profiles: [{schedulerName: a}]", ["a"]),
    ],
)
def test_profiles_are_found_among_kube_schedulers_other_settings(read, text, names):
    assert [each.scheduler_name for each in read(text)] == names


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "found none"),
        ("kind: Pod", "found Pod"),
        (HEAD + "profile: []", "did you mean profiles"),
        (HEAD + "profiles: [{plugins: {multipoint: {}}}]", r"profiles\[0\].plugins.multipoint: .*multiPoint"),
        (HEAD + "profiles: [{plugins: {score: {enabled: [A]}}}]", r"score.enabled\[0\]: "),
        (HEAD + "profiles: [{plugins: {score: {enabled: [{name: A, weight: -1}]}}}]", r"enabled\[0\].weight"),
        (HEAD + "profiles: [{}, {}]", r"profiles\[1\].schedulerName: .*earlier profile"),
    ],
)
def test_a_wrong_file_is_refused_with_the_place(read, text, message):
    with pytest.raises(InputError, match=f"profile.yaml: .*{message}"):
        read(text)
