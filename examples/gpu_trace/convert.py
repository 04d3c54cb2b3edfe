"""Turn the two CSV files of Alibaba's `cluster-trace-gpu-v2023` into input and profiles for `simulate`."""

import csv
import gzip
import json
import random
from collections import Counter
from pathlib import Path
from typing import Any

import click

from extender.testing import node, pod

GPU = "example.com/gpu-milli"
MODEL = "example.com/gpu-model"
POLICIES = Path(__file__).with_name("policies.py").resolve()

Row = dict[str, str]
CSV_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.argument("nodes_csv", type=CSV_FILE)
@click.argument("tasks_csv", type=CSV_FILE)
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--seed", default=0, help="For the order of the tasks, and the choice of nodes.")
@click.option("--timed", metavar="NODES", type=click.IntRange(1), help="Keep the tasks' times, on so many nodes.")
def convert(nodes_csv: Path, tasks_csv: Path, folder: Path, seed: int, timed: int | None) -> None:
    """By default the paper's experiment: tasks in random order up to 130% of the GPUs, none of which ends."""
    draw = random.Random(seed)
    try:
        machines, tasks = read(nodes_csv), read(tasks_csv)
        mix = usual_tasks(tasks)
        if timed:
            machines = draw.sample(machines, min(timed, len(machines)))
        else:
            draw.shuffle(tasks)
            tasks += extra_tasks(tasks, 1300 * sum(int(each["gpu"]) for each in machines), draw)
        items = [*map(as_node, machines), *(as_pod(task, bool(timed)) for task in tasks)]
    except KeyError as error:
        advice = "give the nodes first, and keep the trace's commas and its header in the first line"
        raise click.UsageError(f"a file lacks the column {error}; {advice}") from None
    except (ValueError, TypeError, OSError) as error:
        raise click.UsageError(f"a file is not in the trace's format: {error}") from None
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "cluster.json").write_text(json.dumps({"kind": "List", "items": items}))
    (folder / "bestfit.yaml").write_text(json.dumps(profile("BestFit")))
    (folder / "fgd.yaml").write_text(json.dumps(profile("FragmentationAware", usualTasks=mix)))


def read(path: Path) -> list[Row]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig", newline="") as file:
        if not (rows := list(csv.DictReader(file))):
            raise ValueError(f"{path} has no rows")
    return rows


def gpu_of(task: Row) -> int:
    return int(task["num_gpu"]) * int(task["gpu_milli"])


def usual_tasks(tasks: list[Row]) -> list[tuple[int, int, float]]:
    """The most common shapes that make up 95% of the tasks, each with its share among those."""
    kept = Counter[tuple[int, int]]()
    for shape, count in Counter((int(each["cpu_milli"]), gpu_of(each)) for each in tasks).most_common():
        if kept.total() < 0.95 * len(tasks):
            kept[shape] = count
    return [(cpu, gpu, count / kept.total()) for (cpu, gpu), count in kept.items()]


def extra_tasks(tasks: list[Row], demand: int, draw: random.Random) -> list[Row]:
    extra: list[Row] = []
    total = sum(map(gpu_of, tasks))
    while 0 < total < demand:
        extra.append((task := draw.choice(tasks)) | {"name": f"{task['name']}-{len(extra)}"})
        total += gpu_of(task)
    return extra


def as_node(row: Row) -> dict[str, Any]:
    room = {GPU: 1000 * int(row["gpu"]), "pods": 1000}
    return node(
        row["sn"], {MODEL: row["model"]}, cpu=f"{row['cpu_milli']}m", memory=f"{row['memory_mib']}Mi", resources=room
    )


def as_pod(task: Row, timed: bool) -> dict[str, Any]:
    made = pod(
        task["name"], cpu=f"{task['cpu_milli']}m", memory=f"{task['memory_mib']}Mi", resources={GPU: gpu_of(task)}
    )
    if models := task.get("gpu_spec"):
        terms = [{"matchExpressions": [{"key": MODEL, "operator": "In", "values": models.split("|")}]}]
        made["spec"]["affinity"] = {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
        }
    if timed:
        began = float(task["scheduled_time"] or task["creation_time"])
        made["metadata"]["annotations"] = {
            "kube-extender/arrives-after": f"{task['creation_time']}s",
            "kube-extender/runs-for": f"{float(task['deletion_time']) - began}s",
        }
    return made


def profile(policy: str, **arguments: object) -> dict[str, Any]:
    """The policy alone scores, and nothing is preempted."""
    plugins = {
        "multiPoint": {"enabled": [{"name": f"{POLICIES}:{policy}"}], "disabled": [{"name": "DefaultPreemption"}]},
        "score": {"disabled": [{"name": "*"}], "enabled": [{"name": policy}]},
    }
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "profiles": [{"plugins": plugins, "pluginConfig": [{"name": policy, "args": arguments}]}],
    }


if __name__ == "__main__":
    convert()
