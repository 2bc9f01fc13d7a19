"""A cluster that `ray up` did not make, whose GPU workers are scaled to zero, as KubeRay's are.

The autoscaler is Ray's real one. Its nodes are local processes, which only claim to have a GPU.
"""

import json

import pytest

from curriculum_search.cluster.preflight import AUTOSCALER_RESPONSE_SECONDS
from tests.curriculum_search.cluster.hosts import network
from tests.support import CHECKOUT, NO_TEACHER, PLAIN_SEARCH, tiny_file

pytestmark = pytest.mark.cluster

HEAD_ID = "fffffffffffffffffffffffffffffffffffffffffffffffffff00000"
SLOW_PROVIDER = f"""
import time
from ray.autoscaler._private.fake_multi_node.node_provider import FakeMultiNodeProvider

class Provider(FakeMultiNodeProvider):
    def create_node_with_resources_and_labels(self, *arguments, **options):
        time.sleep({AUTOSCALER_RESPONSE_SECONDS + 10})
        return super().create_node_with_resources_and_labels(*arguments, **options)
"""
RUN = "env", "RAY_ADDRESS=auto", "curriculum-search", "run", "space.yaml"


def start_head(host, worker):
    provider = {
        "type": "external",
        "module": "slow.Provider",
        "head_node_id": HEAD_ID,
        "launch_multiple": True,
    }
    provider |= dict.fromkeys(
        ("use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"), True
    )
    kinds = {
        "ray.head.default": {"resources": {"CPU": 1}, "node_config": {}, "max_workers": 0},
        "worker": {"resources": worker, "node_config": {}, "min_workers": 0, "max_workers": 1},
    }
    config = {"cluster_name": "tests", "max_workers": 1, "available_node_types": kinds}
    config |= {"provider": provider, "head_node_type": "ray.head.default", "auth": {}}
    stages = "initialization", "setup", "head_setup", "worker_setup", "head_start_ray"
    config |= {f"{stage}_commands": [] for stage in (*stages, "worker_start_ray")}
    config |= {"file_mounts": {}, "cluster_synced_files": [], "idle_timeout_minutes": 5}
    host.write("slow.py", SLOW_PROVIDER)
    host.write("cluster.json", json.dumps(config))
    host.write("ray_bootstrap_config.yaml", "{}")
    host.enter += ["RAY_AUTH_MODE=token", "RAY_AUTH_TOKEN=tests", f"PYTHONPATH={CHECKOUT}:/mnt"]
    fake = "RAY_FAKE_CLUSTER=1", "RAY_enable_autoscaler_v2=1", f"RAY_CLOUD_INSTANCE_ID={HEAD_ID}"
    host.run(
        *("env", *fake, f"RAY_OVERRIDE_NODE_ID_FOR_TESTING={HEAD_ID}", "ray", "start", "--head"),
        *("--num-cpus=1", "--include-dashboard=false", "--autoscaling-config=/mnt/cluster.json"),
    )


@pytest.fixture
def head(tmp_path):
    with network(tmp_path, {"head": 1}) as hosts:
        tiny_file(hosts["head"].home, NO_TEACHER | PLAIN_SEARCH)
        yield hosts["head"]


def test_a_gpu_worker_is_started_rather_than_training_on_the_head(head):
    start_head(head, {"CPU": 1, "GPU": 1})
    said = head.run(*RUN, status=1).stderr
    assert "1 at a time, with 1 GPU and 1 CPU thread each" in said
    assert "Waiting for the autoscaler to start a worker with 1 GPU" in said
    assert "Ray found a GPU, but torch" in said


def test_where_no_gpu_can_be_started_the_cpus_are_used_unless_one_was_asked_for(head):
    start_head(head, {"CPU": 1})
    assert "can start none" in head.run(*RUN, "--set=search.gpus_per_trial=1", status=2).stderr
    assert "with 1 CPU thread each" in head.run(*RUN).stderr
