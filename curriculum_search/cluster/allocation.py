"""Ray inside a Slurm allocation: the study's process is the head, and `srun` starts the others.

Each node gets what Slurm has given it, on free ports. Nothing here runs `ray stop`, which would end
every Ray of the user's on a node; so `ray symmetric-run`, which does, is not used either.
"""

import logging
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from curriculum_search.environment import blocked_signals, signal_handlers, temporary_home
from trainers.environment import usable_cores
from trainers.errors import TrainingError

log = logging.getLogger(__name__)

JOIN_TIMEOUT_SECONDS = 600
STOP_TIMEOUT_SECONDS = 5
RESOURCE_VARIABLES = re.compile(
    r"(SLURM|SRUN)_\w*(CPU|GPU|GRES|TRES|TASKS|NPROCS|THREADS|MEM_PER|HINT|EXACT|EXCLUSIVE|DIST)"
)
"""Environment variables that `srun` would take as its step's request. Several cancel `--whole`."""
OBJECT_STORE_BYTES = 100_000_000
"""The size of Ray's object store, which a study barely uses. The default is a third of the memory
of a node that other jobs may share."""


@dataclass(frozen=True)
class Allocation:
    """The Slurm job that the current process runs in."""

    job_id: str
    head_node: str
    """Slurm's name for the current node, which becomes Ray's head."""
    num_other_nodes: int
    """The number of other nodes that the study may use."""

    @classmethod
    def from_environment(cls) -> Self | None:
        """Return the allocation, or None if this is not a compute node of a Slurm job.

        A batch script has all the job's nodes. A step of `srun` has only the node that it is on.
        """
        job_id = os.environ.get("SLURM_JOB_ID")
        node = os.environ.get("SLURMD_NODENAME")
        if not (job_id and node):
            return None
        is_single_node = "SLURM_STEP_ID" in os.environ or os.environ.get("RAY_ADDRESS") == "local"
        num_nodes = 1 if is_single_node else int(os.environ["SLURM_JOB_NUM_NODES"])
        return cls(job_id, node, num_nodes - 1)

    @property
    def name(self) -> str:
        """A phrase for messages, such as "2 nodes of Slurm's job 41"."""
        nodes = f"{1 + self.num_other_nodes} nodes" if self.num_other_nodes else "one node"
        return f"{nodes} of Slurm's job {self.job_id}"

    @property
    def head_options(self) -> dict[str, Any]:
        """The keyword arguments of `ray.init` for the head."""
        address = {"_node_ip_address": self._head_ip_address()} if self.num_other_nodes else {}
        return _node_resource_options() | address

    def _head_ip_address(self) -> str:
        """Return the current node's IP address on the route to another node of the job.

        A node's host name often resolves to its loopback address.
        """
        peer = next(node for node in _scontrol_show("hostnames").split() if node != self.head_node)
        try:
            with socket.socket(type=socket.SOCK_DGRAM) as probe:
                probe.connect((peer, 1))  # a UDP connect sends nothing
                return str(probe.getsockname()[0])
        except OSError as error:
            raise TrainingError(f"{self.head_node} cannot find {peer}: {error}.") from None

    @contextmanager
    def worker_nodes(self, log_dir: str, threads_per_gpu: int) -> Iterator[None]:
        """Join the job's other nodes to this process's Ray for the block, and then shut Ray down.

        `threads_per_gpu` is the number of cores that a trial needs for each of its GPUs.
        """
        import ray

        gpus_by_node = self._gpus_by_node()
        worker_gpus = {node: gpus for node, gpus in gpus_by_node.items() if node != self.head_node}
        command = [sys.executable, "-P", "-m", __name__, ray.get_runtime_context().gcs_address]
        with ExitStack() as stack:
            steps = []
            for num_gpus in set(worker_gpus.values()):
                nodes = [node for node, gpus in worker_gpus.items() if gpus == num_gpus]
                step = _JobStep.start(nodes, num_gpus, command, Path(log_dir))
                steps.append(step)
                stack.callback(step.stop)
            stack.callback(ray.shutdown)  # runs first, or Ray prints that its nodes have died
            _wait_for_nodes(1 + len(worker_gpus), steps)
            node_resources = [node["Resources"] for node in ray.nodes()]
            self._warn_of_unused_resources(node_resources, sum(gpus_by_node.values()))
            self._warn_of_idle_gpus(node_resources, threads_per_gpu)
            yield

    def _gpus_by_node(self) -> dict[str, int]:
        """Return the number of GPUs that Slurm allocated on each node that the study may use."""
        if not self.num_other_nodes:
            return {self.head_node: _node_resource_options()["num_gpus"]}
        details = _scontrol_show("job", "--details", self.job_id)
        gpus_by_node = {
            node: num_gpus
            for hostlist, num_gpus in parse_gpu_counts(details, self.job_id).items()
            for node in _scontrol_show("hostnames", hostlist).split()
        }
        if len(gpus_by_node) != 1 + self.num_other_nodes:
            raise TrainingError(
                f"`scontrol show job --details {self.job_id}` lacks some of its nodes."
            )
        return gpus_by_node

    def _warn_of_unused_resources(
        self, node_resources: list[dict[str, float]], allocated_gpus: int
    ) -> None:
        """Warn if Ray has fewer nodes, cores or GPUs than Slurm allocated."""
        allocated_nodes = int(os.environ["SLURM_JOB_NUM_NODES"])
        if allocated_nodes > len(node_resources):
            log.warning(
                f"Job {self.job_id} has {allocated_nodes} nodes, and the study uses only this one. "
                "To use them all, run it straight from the batch script, without srun or "
                "RAY_ADDRESS."
            )
            return
        for resource, noun, allocated in (
            ("CPU", "cores", _allocated_cores()),
            ("GPU", "GPUs", allocated_gpus),
        ):
            usable = sum(node.get(resource, 0) for node in node_resources)
            if usable < allocated:
                log.warning(
                    f"Job {self.job_id} has {allocated} {noun}, and its processes can use only "
                    f"{usable:g} of them."
                )

    def _warn_of_idle_gpus(
        self, node_resources: list[dict[str, float]], threads_per_gpu: int
    ) -> None:
        """Warn if some of Ray's nodes have too few cores to use all their GPUs."""
        idle_gpus = sum(
            max(node.get("GPU", 0) - node.get("CPU", 0) // threads_per_gpu, 0)
            for node in node_resources
        )
        if idle_gpus:
            log.warning(
                f"{idle_gpus:g} of the GPUs of job {self.job_id} will stay idle, for want of "
                f"cores. Ask Slurm for --cpus-per-gpu={threads_per_gpu + 1}."
            )


@dataclass(frozen=True)
class _JobStep:
    """A running `srun`, with one task per node, which has all the job's resources there."""

    srun_args: list[str]
    log_path: Path
    process: subprocess.Popen[bytes]

    @classmethod
    def start(cls, nodes: list[str], num_gpus: int, command: list[str], log_dir: Path) -> Self:
        """Start `command` once on each of `nodes`, all of which have `num_gpus` GPUs.

        The step names its GPUs, since it would otherwise inherit the job's request. That may be for
        all the nodes together, or for one task of many.
        """
        srun_args = [
            "srun",
            f"--nodelist={','.join(nodes)}",
            f"--nodes={len(nodes)}",
            f"--ntasks={len(nodes)}",
            "--ntasks-per-node=1",
            "--whole",
            "--cpu-bind=none",
            "--mem=0",
            f"--gres=gpu:{num_gpus}" if num_gpus else "--gres=none",
            "--export=ALL",
            "--kill-on-bad-exit=0",
            "--no-kill",
            "--wait=0",
        ]
        environment = {
            name: value for name, value in os.environ.items() if not RESOURCE_VARIABLES.match(name)
        }
        log_path = log_dir / f"srun-{nodes[0]}.log"
        with log_path.open("w") as log_file:
            process = subprocess.Popen(
                [*srun_args, *command],
                stdin=subprocess.PIPE,
                stdout=log_file,
                stderr=log_file,
                env=environment,
                process_group=0,  # so that Ctrl-C reaches only the study's process
            )
        return cls(srun_args, log_path, process)

    @property
    def failure_message(self) -> str:
        log_tail = self.log_path.read_text("utf-8", "replace").strip()[-1000:]
        return f"Ray did not start under {shlex.join(self.srun_args)}:\n{log_tail}"

    def stop(self) -> None:
        """Close the tasks' standard input so that they clean up, and only then terminate `srun`.

        A signal to `srun` kills its tasks at once.
        """
        with suppress(subprocess.TimeoutExpired):
            self.process.communicate(timeout=STOP_TIMEOUT_SECONDS)
        self.process.terminate()


def _wait_for_nodes(num_nodes: int, steps: list[_JobStep]) -> None:
    """Wait until Ray has `num_nodes` nodes. Fail if a step ends, or if time runs out."""
    import ray

    deadline = time.monotonic() + JOIN_TIMEOUT_SECONDS
    while len(ray.nodes()) < num_nodes:
        ended_steps = [step for step in steps if step.process.poll() is not None]
        if ended_steps or time.monotonic() > deadline:
            raise TrainingError("\n".join(step.failure_message for step in ended_steps or steps))
        time.sleep(0.5)


def parse_gpu_counts(details: str, job_id: str) -> dict[str, int]:
    """Parse `scontrol show job --details` into GPUs per node, by hostlists such as node[1-2]."""
    # For one task of a job array, scontrol shows all the array's tasks.
    section = f"\n{details}".partition(f"\nJobId={job_id} ")[2].partition("\nJobId=")[0]
    node_lines = re.findall(r"^ +Nodes=(\S+) CPU_IDs=.* GRES=(\S*)", section, re.MULTILINE)
    return {
        hostlist: sum(map(int, re.findall(r"(?:^|,)gpu(?::[^:,]+)?:(\d+)\(", gres)))
        for hostlist, gres in node_lines
    }


def _scontrol_show(*args: str) -> str:
    scontrol = subprocess.run(["scontrol", "show", *args], capture_output=True, text=True)
    if scontrol.returncode:
        raise TrainingError(f"scontrol failed: {scontrol.stderr.strip()}")
    return scontrol.stdout


def _allocated_cores() -> int:
    """Return the job's total cores. Slurm writes 8 on two nodes and 4 on a third as "8(x2),4"."""
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_JOB_CPUS_PER_NODE", ""))
    return sum(int(cores) * int(num_nodes or 1) for cores, num_nodes in groups)


def _node_resource_options() -> dict[str, int]:
    """Return the options that limit Ray to the job's share of the current node.

    Where Slurm does not confine a job, Ray would count the resources of the whole node.
    """
    gpus = int(os.environ.get("SLURM_GPUS_ON_NODE") or 0)
    return {"num_cpus": usable_cores(), "num_gpus": gpus, "object_store_memory": OBJECT_STORE_BYTES}


def _run_worker_node(head_address: str) -> int:
    """Run a Ray worker node until standard input closes or Slurm kills it. Return its exit status.

    SIGTERM is ignored: with a grace time, Slurm sends it to steps long before the study must stop.
    """
    options = _node_resource_options() | {
        "address": head_address,
        "include_log_monitor": False,
        "min_worker_port": 0,  # 0 picks a free port
        "max_worker_port": 0,
        "dashboard_agent_listen_port": 0,
    }
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    with (
        signal_handlers({signal.SIGTERM: lambda *_: None}),
        tempfile.TemporaryDirectory(
            prefix="cs-", dir="/tmp", ignore_cleanup_errors=True
        ) as temp_dir,
        temporary_home(Path(temp_dir)),
    ):
        command = [sys.executable, "-P", "-m", "ray.scripts.scripts", "start", "--block"]
        command += [f"--temp-dir={temp_dir}", *flags]
        with blocked_signals(signal.SIGTERM):
            ray_process = subprocess.Popen(command, cwd=temp_dir, process_group=0)

        def kill_when_stdin_closes() -> None:
            os.read(sys.stdin.fileno(), 1)
            ray_process.kill()

        threading.Thread(target=kill_when_stdin_closes, daemon=True).start()
        status = ray_process.wait()
        with suppress(ProcessLookupError):
            os.killpg(ray_process.pid, signal.SIGKILL)  # Ray's agents would stay for a minute
        return status


if __name__ == "__main__":
    sys.exit(_run_worker_node(sys.argv[1]))
