"""The head's ssh key is trusted on first use, over a real ssh to a test host."""

import shlex
from types import SimpleNamespace

import pytest

from tests.curriculum_search.cluster.hosts import network, set_up_checkout
from tests.support import CHECKOUT
from trainers.config.file import RecipeFile
from trainers.config.yaml import write_yaml

pytestmark = pytest.mark.cluster

SEND = """
import sys
from pathlib import Path
from curriculum_search.cluster.remote import HeadNode
from trainers.errors import InputError

try:
    head = HeadNode.from_cluster_file(Path("cluster.yaml"))
    if "--rsync-alone" in sys.argv:
        head._ssh_command = lambda _: ["true"]
    head.send(Path(), "README.md", "sent")
except InputError as error:
    sys.exit(str(error))
"""
CLOUD = """
from pathlib import Path
from ray.autoscaler.node_provider import NodeProvider

class Provider(NodeProvider):
    def non_terminated_nodes(self, tag_filters):
        return [Path("instance").read_text()]

    def node_tags(self, node_id):
        return {"ray-node-status": "up-to-date"}

    def external_ip(self, node_id):
        return "192.0.2.10"
"""


@pytest.fixture
def hosts(tmp_path):
    with network(tmp_path, {"laptop": 1, "head": 10}) as made:
        set_up_checkout(made["laptop"], "/store")
        made["laptop"].enter += ["XDG_STATE_HOME=/mnt/it's 5% state", f"PYTHONPATH={CHECKOUT}:/mnt"]
        made["head"].write("curriculum-search/sent/other", "")
        yield SimpleNamespace(**made)


def send(hosts, *flags, status=0):
    """What was said. The file must arrive if, and only if, all went well."""
    (arrived := hosts.head.home / "curriculum-search/sent/README.md").unlink(missing_ok=True)
    said = hosts.laptop.run("python", "-c", SEND, *flags, status=status).stderr
    assert arrived.exists() == (status == 0)
    return said


def test_a_changed_key_is_refused_until_the_remedy_is_taken(hosts):
    send(hosts, "--rsync-alone")
    hosts.head.change_key()
    assert "key of 192.0.2.10 has changed" in send(hosts, "--rsync-alone", status=1)
    for command in ("run", "ui"):
        said = hosts.laptop.run("curriculum-search", command, "--cluster=cluster.yaml", status=2)
        assert "has changed, to SHA256:" in said.stderr
    hosts.laptop.run(*shlex.split(said.stderr.splitlines()[-1]))
    send(hosts)
    assert not (hosts.laptop.home / ".ssh" / "known_hosts").exists()


def test_a_head_with_another_release_is_refused_before_anything_is_sent(hosts):
    # An older head has no command that gives its version, which is a usage error.
    hosts.head.write("curriculum-search/venv/bin/python", "#!/bin/sh\nexit 2\n", 0o755)
    said = hosts.laptop.run("curriculum-search", "run", "--cluster=cluster.yaml", status=2).stderr
    assert "has another release" in said and "ray up cluster.yaml" in said
    assert not (hosts.head.home / "curriculum-search" / "inbox").exists()


def test_the_users_own_known_hosts_and_strictness_hold(hosts):
    laptop, head = hosts.laptop, hosts.head
    laptop.write(".ssh/config", "StrictHostKeyChecking yes\n")
    assert "log in once with `ssh 192.0.2.10`" in send(hosts, status=1)
    laptop.write(".ssh/known_hosts", f"{head.ip} {(head.home / '.ssh/host.pub').read_text()}")
    send(hosts)
    laptop.write(".ssh/config", "StrictHostKeyChecking no\n")
    head.change_key()
    assert "-R 192.0.2.10 -f /mnt/.ssh/known_hosts" in send(hosts, status=1)


def test_a_clouds_head_keeps_its_key_and_a_new_one_may_have_its_address(hosts):
    laptop, head = hosts.laptop, hosts.head
    config = RecipeFile.read(CHECKOUT / "ray_cluster.yaml").values
    config["provider"] = {"type": "external", "module": "cloud.Provider"}
    config |= {"cluster_synced_files": [], "initialization_commands": []}  # AWS has defaults
    config["auth"] = {"ssh_user": "root", "ssh_private_key": "~/.ssh/id"}
    write_yaml(laptop.home / "cluster.yaml", config)
    laptop.write("cloud.py", CLOUD)
    laptop.write("instance", "i-first")
    laptop.write(".ssh/known_hosts", f"{head.ip} {(laptop.home / '.ssh/host.pub').read_text()}")
    send(hosts)
    head.change_key()
    assert "-R curriculum-search.i-first" in send(hosts, status=1)
    laptop.write("instance", "i-second")
    send(hosts)
