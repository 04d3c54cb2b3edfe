"""The pods of CronJobs and custom resources."""

import json

import pytest

from extender import findings
from extender.testing import node, pod
from tests.support.commands import invoke_json
from tests.support.workloads import simulate, thing, with_metadata, workload


def cron_job(cpu, **spec):
    run = {"spec": workload("Job", "nightly", {"cpu": cpu, "restart_policy": "Never"}, parallelism=2)["spec"]}
    spec = {"schedule": "@daily", "jobTemplate": run, **spec}
    return {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "nightly"}, "spec": spec}


def custom(**spec):
    return {"apiVersion": "example.com/v1", "kind": "Farm", "metadata": {"name": "farm"}, "spec": spec}


def template(cpu):
    return {"spec": pod(cpu=cpu)["spec"]}


@pytest.mark.parametrize(("cpu", "pending"), [(1, 0), (2, 1)])
def test_one_run_of_a_cron_job_is_tried(cpu, pending, caplog):
    outcome = simulate(node("a", cpu=2), cron_job(cpu))
    assert [each.workload for each in outcome.pods] == ["CronJob default/nightly"] * 2
    assert (len(outcome.pending), caplog.messages) == (pending, [])


@pytest.mark.parametrize(
    ("cpus", "others", "verdict"),
    [
        ([1, 1], [], "yes"),
        ([2, 2, 2], [], "unknown"),
        ([1, 1], [thing("ResourceQuota", "few", "default", spec={"hard": {"pods": 3}})], "unknown"),
        ([2, 2, 3], [], "no"),
        ([3, 1], [], "no"),
        ([1, 1], [pod(cpu=5)], "no"),
    ],
)
def test_cron_jobs_that_fit_only_in_turn_give_no_answer(cpus, others, verdict):
    jobs = [with_metadata(cron_job(cpu), name=f"job-{number}") for number, cpu in enumerate(cpus)]
    given = json.dumps([node("a", cpu=4), *jobs, *others])
    _, found = invoke_json("simulate", "-", stdin=given)
    assert found["verdict"] == verdict
    assert ("cron-jobs-collide" in [each["code"] for each in found["findings"]]) == (verdict == "unknown")
    _, allowed = invoke_json("simulate", "-", "--allow", "cron-jobs-collide", stdin=given)
    assert allowed["verdict"] == verdict.replace("unknown", "yes")


def test_a_cron_job_does_not_run_if_it_is_suspended_or_the_dump_has_it_as_it_is():
    dump = [node("a"), pod(node="a"), with_metadata(cron_job(1), uid="1")]
    assert simulate(node("a"), cron_job(1, suspend=True)).pods == []
    assert simulate(*dump, cron_job(1)).pods == []
    assert len(simulate(*dump, cron_job(2)).pods) == 2


@pytest.mark.parametrize(
    ("spec", "tried", "pending"),
    [
        ({"replicas": 3, "template": template(1)}, 3, 1),
        ({"head": {"template": template(1)}, "groups": [{"replicas": 1, "podTemplate": template(1)}]}, 2, 0),
        ({"template": template("a share")}, 0, 0),
        ({"rules": [{"pattern": template(9)}]}, 0, 0),
    ],
)
def test_a_custom_resources_templates_are_tried_and_it_stays_in_doubt(spec, tried, pending, caplog):
    outcome = simulate(node("a", cpu=2), custom(**spec))
    assert (len({each.name for each in outcome.pods}), len(outcome.pending)) == (tried, pending)
    (said,) = caplog.messages
    assert "Farm farm" in said


def test_a_changed_custom_resource_is_in_doubt_and_crowds_no_pod_beside_those_that_it_has():
    dump = [node("a"), pod(node="a"), with_metadata(custom(replicas=3, template=template(1)), uid="1")]
    with findings.collected() as found:
        assert not simulate(*dump, custom(replicas=3, template=template(2))).pods
    assert [each.code for each in found] == ["unknown-kind"]
