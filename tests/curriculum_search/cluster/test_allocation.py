"""What Ray gets of a Slurm allocation, on a real Slurm whose GPUs and cores are nominal."""

import json

import pytest

from curriculum_search.cluster.allocation import parse_gpu_counts
from curriculum_search.cluster.slurm import SbatchOptions
from curriculum_search.space.settings import SearchSettings
from tests.curriculum_search.cluster.hosts import SHARED
from tests.curriculum_search.cluster.slurm import slurm
from tests.support import CHECKOUT, wait_for

EIGHT_CORES = "import os\nos.sched_getaffinity = lambda _: set(range(8))\n"
SHOW_RAY = """
import json, os, time
from curriculum_search.cluster.connection import connected
from curriculum_search.space.settings import SearchSettings

def visible():
    return os.environ.get("CUDA_VISIBLE_DEVICES")

os.environ.update(RAY_enable_worker_prestart="0", RAY_prestart_worker_first_driver="0")
with connected(SearchSettings()):
    import ray

    while os.path.exists("hold"):
        open("holding", "w").close()
        time.sleep(0.1)
    nodes = {}
    for node in ray.nodes():
        cores, gpus = (node["Resources"].get(kind, 0) for kind in ("CPU", "GPU"))
        there = {f"node:{node['NodeManagerAddress']}": 1}
        task = ray.remote(visible).options(num_gpus=gpus, resources=there).remote()
        devices = ray.get(task, timeout=120)
        nodes[node["NodeManagerHostname"]] = [cores, len(set(devices.split(","))) if devices else 0]
    print(json.dumps(nodes))
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with slurm(tmp_path_factory.mktemp("slurm"), cores=8) as made:
        (made.shared / "sitecustomize.py").write_text(EIGHT_CORES)
        (made.shared / "show.py").write_text(SHOW_RAY)
        yield made


def submit(cluster, options, prefix=""):
    lines = SbatchOptions(f"--nodes=2 {options}").lines(SearchSettings())
    command = f"PYTHONPATH={CHECKOUT}:{SHARED} {prefix} python show.py"
    words = [word for line in lines for word in line] + ["-o%j.out", "-e%j.err", "--wrap", command]
    return cluster.login.run("sbatch", "--parsable", f"--chdir={SHARED}", *words).stdout.strip()


def outcome(cluster, job):
    """Each node's cores and GPUs, and the warnings."""
    waiting = f"while squeue -hj {job} | grep -q .; do sleep 0.5; done"
    cluster.login.run("sh", "-c", waiting)
    out, err = ((cluster.shared / f"{job}.{kind}").read_text() for kind in ("out", "err"))
    assert out, err
    for node in (cluster.node1, cluster.node2):
        wait_for(lambda node=node: "ray" not in node.processes())
    return sorted(json.loads(out).values()), err


@pytest.mark.cluster
@pytest.mark.parametrize(
    ("options", "prefix", "expected"),
    [
        ("--gpus=8", "", [[8, 4], [8, 4]]),
        ("--ntasks-per-node=4 --gpus-per-task=1", "", [[8, 4], [8, 4]]),
        # 22.05 needs this variable for what later versions inherit from -c by themselves.
        ("--gpus-per-node=4 --ntasks-per-node=2 -c3", "SRUN_CPUS_PER_TASK=3", [[6, 4], [6, 4]]),
        ("--gpus=nominal:5", "", [[2, 1], [8, 4]]),
    ],
)
def test_ray_has_every_core_and_gpu_of_the_job(cluster, options, prefix, expected):
    assert outcome(cluster, submit(cluster, options, prefix)) == (expected, "")


@pytest.mark.cluster
def test_cores_and_gpus_that_cannot_be_used_are_warned_of(cluster):
    pinned = f"PYTHONPATH={CHECKOUT} taskset -c 0"
    nodes, said = outcome(cluster, submit(cluster, "--gpus-per-node=4 -c2", pinned))
    assert nodes == [[1, 4], [2, 4]]
    assert "has 4 cores, and its processes can use only 3" in said
    assert "5 of the GPUs" in said and "--cpus-per-gpu=2" in said


@pytest.mark.cluster
def test_a_preempted_job_keeps_its_nodes_during_the_grace_time(cluster):
    (hold := cluster.shared / "hold").touch()
    job = submit(cluster, "--partition=graceful --exclusive --gpus=2")
    wait_for((cluster.shared / "holding").exists)
    cluster.login.run("sbatch", "-p", "urgent", "-N2", "--exclusive", "--wrap", "true")
    wait_for(lambda: "PreemptTime=2" in cluster.login.run("scontrol", "show", "job", job).stdout)
    cluster.login.run("sleep", "2")  # for the signal to arrive
    hold.unlink()
    assert outcome(cluster, job) == ([[8, 4], [8, 4]], "")


def test_gpus_of_several_kinds_are_added_up_for_the_job_itself():
    details = """JobId=8 ArrayJobId=7 ArrayTaskId=1 JobName=a
     Nodes=other CPU_IDs=0 Mem=0 GRES=gpu:1(IDX:0)

JobId=7 ArrayJobId=7 ArrayTaskId=2 JobName=a
   NumNodes=4 NumCPUs=8
     Nodes=a[1,3] CPU_IDs=0-1,4 Mem=9 GRES=gpu:a100:2(IDX:0,2),gpu:1g.5gb:1(IDX:3),tmp(CNT:5)
     Nodes=b CPU_IDs=0 Mem=9 GRES=gpu:12(IDX:0-11)
     Nodes=c CPU_IDs=0 Mem=9 GRES=
"""
    assert parse_gpu_counts(details, "7") == {"a[1,3]": 3, "b": 12, "c": 0}
