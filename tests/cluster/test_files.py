"""The cluster files, against Ray's validator and the definitions that Ray and AWS publish."""

import json
from importlib.resources import files
from pathlib import Path

import botocore.session
import pytest
import yaml
from botocore.validate import ParamValidator

from curriculum_search.execution.cluster.capacity import Capacity, Fleet, WaitTimeout
from curriculum_search.space.settings import SearchSettings
from trainers.errors import InputError

CHECKOUT = Path(__file__).parents[2]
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
    timeout = WaitTimeout(print, limit=0.5)
    return Capacity(SearchSettings(**search), lambda: Fleet.of(nodes, config), timeout)


def test_workers_that_the_autoscaler_can_start_count_and_have_their_gpus_used():
    config = prepared(FILES[0])
    config["available_node_types"]["gpu"]["resources"] = {"CPU": 4, "GPU": 1}  # as `ray up` does
    assert vars(capacity(config, [HEAD]).workers) == {"count": 4, "cpus": 1, "gpus": 1}
    assert capacity(config, [HEAD], gpus_per_trial=0.25).workers.count == 16
    assert capacity(config, [HEAD], workers=2).most_jobs == 2
    with pytest.raises(InputError, match="no such node and can start none"):
        capacity(config, [HEAD], cpus_per_trial=8)


def test_listed_machines_are_waited_for_but_not_for_ever():
    with pytest.raises(InputError, match="Gave up waiting for a machine with 1 GPU"):
        capacity(prepared(FILES[1]), [HEAD], gpus_per_trial=1)
