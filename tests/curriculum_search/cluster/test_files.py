"""The cluster files, against Ray's validator and the definitions that Ray and AWS publish."""

import inspect
import json
import re
import subprocess
from importlib.resources import files

import botocore.session
import pytest
import yaml
from botocore.validate import ParamValidator

from curriculum_search.cluster.capacity import Capacity, ClusterNodes, WaitTimeout, Workers
from curriculum_search.space.settings import SearchSettings
from tests.support import CHECKOUT
from trainers.errors import InputError

FILES = ["ray_cluster.yaml", "ray_cluster_local.yaml"]
HEAD = {"NodeID": "head", "Alive": True, "Resources": {"memory": 1}}


def prepared(name, edit=lambda text: text):
    from ray.autoscaler._private.util import prepare_config

    return prepare_config(yaml.safe_load(edit((CHECKOUT / name).read_text())))


@pytest.mark.parametrize("name", FILES)
def test_ray_accepts_the_file_and_knows_each_provider_field(name):
    from ray.autoscaler._private.util import validate_config

    validate_config(config := prepared(name))
    schema = json.loads(files("ray.autoscaler").joinpath("ray-schema.json").read_text())
    assert config["provider"].keys() <= schema["properties"]["provider"]["properties"].keys()
    assert all((CHECKOUT / path).exists() for path in config["file_mounts"].values())
    # Ray's defaults install a nightly, and open the dashboard to all.
    commands = [line for key in config if key.endswith("_commands") for line in config[key]]
    assert all("scripts/node.sh" in command for command in commands)
    # `ray up` looks for these words, and warns that nothing will run if they are not there.
    assert any("ray start" in line and "autoscaling-config" in line for line in commands)


def test_each_node_config_is_a_valid_request_to_ec2_also_on_spot():
    config = prepared(FILES[0], lambda text: text.replace("# InstanceMarket", "InstanceMarket"))
    kinds = config["available_node_types"]
    assert kinds["gpu"]["node_config"]["InstanceMarketOptions"] == {"MarketType": "spot"}
    ec2 = botocore.session.get_session().get_service_model("ec2")
    shape = ec2.operation_model("RunInstances").input_shape
    for node in (kind["node_config"] for kind in kinds.values()):
        errors = ParamValidator().validate(node | {"MinCount": 1, "MaxCount": 1}, shape)
        assert not errors.generate_report()
        assert node["InstanceType"] in ec2.shape_for("InstanceType").enum
        assert (
            node["BlockDeviceMappings"][0]["Ebs"]["VolumeType"] in ec2.shape_for("VolumeType").enum
        )


def capacity(config, nodes, **search):
    timeout = WaitTimeout(print, limit_seconds=0.5)
    return Capacity.wait_for_node(
        SearchSettings(**search), lambda: ClusterNodes.from_ray(nodes, config), timeout
    )


def test_workers_that_the_autoscaler_can_start_count_and_have_their_gpus_used():
    config = prepared(FILES[0])
    config["available_node_types"]["gpu"]["resources"] = {"CPU": 4, "GPU": 1}  # as `ray up` does
    assert capacity(config, [HEAD]).workers == Workers(count=4, threads=1, gpus=1)
    assert capacity(config, [HEAD], gpus_per_trial=0.25).workers.count == 16
    assert capacity(config, [HEAD], workers=2).max_jobs == 2
    with pytest.raises(InputError, match="no such node and can start none"):
        capacity(config, [HEAD], cpus_per_trial=8)


def test_listed_machines_are_waited_for_but_not_for_ever():
    with pytest.raises(InputError, match="Gave up waiting for a machine with 1 GPU"):
        capacity(prepared(FILES[1]), [HEAD], gpus_per_trial=1)


def test_a_trial_on_several_gpus_has_a_process_for_each_on_one_node():
    nodes = [HEAD | {"NodeID": name, "Resources": {"CPU": 16, "GPU": 6}} for name in "ab"]
    expected = Workers(count=2, threads=1, gpus=4, processes=4, max_processes=6)
    assert capacity({}, nodes, gpus_per_trial=4).workers == expected
    assert capacity({}, nodes, processes_per_trial=4).workers == expected
    assert capacity({}, nodes, processes_per_trial=4, gpus_per_trial=0).workers.count == 8
    assert capacity({}, nodes, gpus_per_trial=0.5, workers=4).workers.max_processes == 2
    assert capacity({}, nodes, gpus_per_trial=0).workers.max_processes == 1
    with pytest.raises(InputError, match=r"8 GPUs and 8 processes.* or gpus_per_trial"):
        capacity({}, nodes, gpus_per_trial=8)


def test_the_ray_job_is_a_cluster_to_rays_own_reader_and_scales_gpu_workers_from_zero():
    from ray.autoscaler._private.kuberay import autoscaling_config

    job = yaml.safe_load((CHECKOUT / "ray_job.yaml").read_text())["spec"]
    cluster = {"metadata": {"name": "a", "namespace": "b"}, "spec": job["rayClusterSpec"]}
    config = autoscaling_config._derive_autoscaling_config_from_ray_cr(cluster)
    assert config["available_node_types"]["gpu"]["min_workers"] == 0
    assert capacity(config, [HEAD]).workers == Workers(count=4, threads=1, gpus=1)
    assert f"ray=={cluster['spec']['rayVersion']}\n" in (CHECKOUT / "constraints.txt").read_text()
    copied = re.findall(r"^COPY (.+) \S+$", (CHECKOUT / "Dockerfile").read_text(), re.MULTILINE)
    assert len([name for name in " ".join(copied).split() if (CHECKOUT / name).exists()]) == 6


@pytest.mark.parametrize("name", ["Dockerfile", "scripts/node.sh"])
def test_eflomal_gets_make_and_flags_that_name_no_processor(name, tmp_path):
    text = (CHECKOUT / name).read_text()
    assert re.search(r"install .*g\+\+ make ", text)
    (tmp_path / "Makefile").write_text("CFLAGS=-march=native\nall:\n\t@echo $(CFLAGS)\n")
    (variable,) = re.findall(r"MAKEFLAGS='.*'", text)
    flags = subprocess.check_output(f"{variable} make -s", shell=True, cwd=tmp_path, text=True)
    assert flags.split() == ["-Ofast", "-std=gnu99", "-fopenmp"]


@pytest.mark.cluster
def test_the_ray_jobs_pods_follow_the_schema_of_kubernetes():
    from kubernetes_validate import ValidationError, validate

    cluster = yaml.safe_load((CHECKOUT / "ray_job.yaml").read_text())["spec"]["rayClusterSpec"]
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        pod = {"apiVersion": "v1", "kind": "Pod"} | group["template"]
        validate(pod, "1.33", strict=True)
        with pytest.raises(ValidationError):
            validate(pod | {"spec": pod["spec"] | {"volume": []}}, "1.33", strict=True)


def test_tune_still_tells_a_dead_worker_by_the_name_that_we_patch():
    from ray.air.execution._internal.actor_manager import RayActorManager
    from ray.tune.execution.tune_controller import TuneController

    for method in (RayActorManager._actor_task_failed, TuneController._schedule_trial_task):
        assert "isinstance(exception, RayActorError)" in inspect.getsource(method)
