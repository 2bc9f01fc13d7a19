"""Test hosts: network, PID and mount namespaces, each with its own disk, on a closed network."""

import os
import shutil
import subprocess
import sys
import sysconfig
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil

from tests.servers import CREDENTIALS, Seaweed
from tests.support import CHECKOUT, PLAIN_SEARCH, descendants, wait_for
from trainers.config.file import RecipeFile
from trainers.config.yaml import write_yaml

HOME, SHARED = Path("/mnt"), Path("/srv")
FOUR_TRIALS = PLAIN_SEARCH | {
    "teacher.steps": 800,  # enough to learn something, or every student would score 0
    "curriculum.at_steps": {"choice": [100, 200]},
    "curriculum.window": {"min": 1, "max": 2},
    "search.sampler": "grid",
}
BOOT = """
set -e
hostname "$1"
mount --bind home /mnt
for file in passwd hosts; do mount --bind $file /etc/$file; done
for folder in /run /dev/shm; do mount -t tmpfs tmpfs $folder; done
[ ! -d "$2" ] || mount --bind "$2" /srv
shift 2
for folder; do mkdir -p ".$folder"; mount --bind -o ro "$folder" ".$folder"; done
mount --rbind tmp /tmp
mkdir /run/sshd
ip link set lo up
/usr/sbin/sshd -f /dev/null -h /mnt/.ssh/host -o UsePAM=no -o StrictModes=no -o PidFile=none \
    -o 'SetEnv AWS_EC2_METADATA_DISABLED=true'
touch /tmp/booted
sleep infinity & wait
"""
# Ray finds its own address by asking for the route to this one. Here it is the switch's own.
RAYS_LANDMARK = "8.8.8.8"


@contextmanager
def network(folder, numbers, shared=""):
    """Hosts by name. The first is the switch that the others are plugged into."""
    make_key(folder / "key")
    ips, hosts = {name: f"192.0.2.{number}" for name, number in numbers.items()}, {}
    with ExitStack() as stack:
        for name in ips:
            switch = next(iter(hosts.values()), None)
            hosts[name] = Host(name, ips, folder / name, folder / "key", shared, switch)
            stack.callback(hosts[name].lose)
        yield hosts


@contextmanager
def ray_hosts(folder):
    """A laptop, and a head and two workers that share only an S3 server."""
    numbers = {"laptop": 1, "s3": 2, "head": 10, "worker1": 11, "worker2": 12}
    with ExitStack() as stack:
        made = stack.enter_context(network(folder, numbers))
        s3 = stack.enter_context(Seaweed(made["s3"].home, made["s3"].ip, made["s3"].enter))
        aws = CREDENTIALS | {"endpoint_url": s3.endpoint}
        for node in (made["head"], made["worker1"], made["worker2"]):
            node.write(".aws/config", "[default]\n" + "".join(f"{k}={v}\n" for k, v in aws.items()))
        yield SimpleNamespace(**made)


def make_key(path):
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", path], check=True)


def under_tmp():
    """The folders that a host needs, and that its own /tmp would hide."""
    programs = filter(None, [shutil.which("weed")])
    needed = {CHECKOUT, sys.prefix, sys.base_prefix, *(Path(one).parents[1] for one in programs)}
    return sorted(folder for folder in map(Path, needed) if Path("/tmp") in folder.parents)


def set_up_checkout(laptop, store, **provider):
    """A checkout with cluster.yaml, in which only the values at the top are edited."""
    config = RecipeFile.read(CHECKOUT / "ray_cluster_local.yaml").values
    config["auth"] = {"ssh_user": "root", "ssh_private_key": "~/.ssh/id"}
    config["metadata"]["store"] = store
    config["provider"] |= provider
    write_yaml(laptop.home / "cluster.yaml", config)
    for name in config["file_mounts"].values():
        copy = shutil.copytree if (CHECKOUT / name).is_dir() else shutil.copy
        copy(CHECKOUT / name, laptop.home / name)


def read_until(process, words):
    said = ""
    while words not in said:
        line = process.stderr.readline()
        assert line, said
        said += line
    return said


def end(process, number):
    """Signal the command itself, and not the `nsenter` around it."""
    descendants(process)[0].send_signal(number)
    return process.communicate(timeout=30)[1]


class Host:
    def __init__(self, name, ips, disk, key, shared, switch):
        self.name, self.ip, self.home = name, ips[name], disk / "home"
        (disk / "tmp").mkdir(parents=True)
        known = {"localhost": "127.0.0.1"} | ips
        accounts = Path("/etc/passwd").read_text().splitlines()[1:]
        (disk / "passwd").write_text("\n".join([f"root:*:0:0::{HOME}:/bin/bash", *accounts, ""]))
        (disk / "hosts").write_text("".join(f"{ip} {n}\n" for n, ip in known.items()))
        self.write(".ssh/id", key.read_text(), 0o600)
        self.change_key()
        self.write(".ssh/authorized_keys", key.with_suffix(".pub").read_text())
        spaces = ["--net", "--pid", "--mount", "--uts", "--fork", "--kill-child", "--mount-proc"]
        self._unshare = subprocess.Popen(
            ["unshare", *spaces, "bash", "-c", BOOT, "-", name, shared, *under_tmp()], cwd=disk
        )
        wait_for((disk / "tmp" / "booted").exists, self._unshare)
        (self._init,) = psutil.Process(self._unshare.pid).children()
        self._plug_into(switch)
        self.enter = ["nsenter", f"--target={self._init.pid}", "-n", "-p", "-m", "-u"]
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        # Tests that were started in the background have inherited deafness to Ctrl-C.
        self.enter += ["env", "--default-signal=INT", "-i", "-C", HOME]
        self.enter += [f"HOME={HOME}", f"PATH={path}", "LANG=C.UTF-8"]
        self.enter += [f"PYTHONPATH={CHECKOUT}"]  # the installed package may be another checkout
        self.enter += ["AWS_EC2_METADATA_DISABLED=true", "RAY_USAGE_STATS_ENABLED=0"]
        self.enter += ["RAY_USAGE_STATS_REPORT_URL=disabled://"]

    def write(self, name, text, mode=0o644):
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        (self.home / name).write_text(text)
        (self.home / name).chmod(mode)

    def change_key(self):
        """sshd reads it again for each connection."""
        (key := self.home / ".ssh" / "host").unlink(missing_ok=True)
        make_key(key)

    def lend_packages(self):
        """There is no index here, so the node's environment starts with what the tests' has."""
        venv = self.home / "curriculum-search" / "venv"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
        (packages,) = venv.glob("lib/*/site-packages")
        (packages / "lent.pth").write_text(sysconfig.get_path("purelib"))
        for name, module in (("pip", "pip"), ("ray", "ray.scripts.scripts")):
            script = f"#!{HOME}/curriculum-search/venv/bin/python\n"
            script += f"from {module} import main\nraise SystemExit(main())\n"
            self.write(f"curriculum-search/venv/bin/{name}", script, 0o755)
        self.write(".config/pip/pip.conf", "[global]\nno-index = yes\nno-build-isolation = no\n")

    def start(self, *command, **options):
        streams = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
        }
        return subprocess.Popen([*self.enter, *map(str, command)], text=True, **streams | options)

    def run(self, *command, status=0):
        process = self.start(*command)
        out, err = process.communicate(timeout=400)
        assert process.returncode == status, out + err
        return subprocess.CompletedProcess(command, status, out, err)

    def processes(self):
        return self.run("ps", "-eo", "args", "-ww").stdout

    def find_processes(self, text):
        """The host's processes whose command line has this text."""
        matches = []
        for process in self._init.children(recursive=True):
            with suppress(psutil.Error):
                if text in " ".join(process.cmdline()):
                    matches.append(process)
        return matches

    def lose(self):
        """Pull the cable first, so that the others hear nothing of it."""
        if self._unshare.poll() is None:
            self._ip("link set eth0 down")
            self._unshare.kill()
            self._unshare.wait()
            psutil.wait_procs([self._init], timeout=10)

    def _plug_into(self, switch):
        if switch:
            switch._ip(f"link add {self.name} type veth peer name eth0 netns {self._init.pid}")
            switch._ip(f"link set {self.name} master eth0 up")
        else:
            self._ip("link add eth0 address 02:00:00:00:00:01 type bridge")
            self._ip(f"address add {RAYS_LANDMARK}/32 dev lo")
        self._ip(f"address add {self.ip}/24 dev eth0")
        self._ip("link set eth0 up")
        if switch:
            self._ip(f"route add {RAYS_LANDMARK} via {switch.ip}")

    def _ip(self, command):
        subprocess.run(["nsenter", f"-t{self._init.pid}", "-n", "ip", *command.split()], check=True)
