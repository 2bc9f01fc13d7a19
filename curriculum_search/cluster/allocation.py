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
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from curriculum_search.environment import blocked_signals, signal_handlers, temporary_home
from trainers.environment import usable_cores
from trainers.errors import TrainingError

log = logging.getLogger(__name__)

JOIN_SECONDS, LEAVE_SECONDS = 600, 5
RESOURCE_VARIABLES = re.compile(
    r"(SLURM|SRUN)_\w*(CPU|GPU|GRES|TRES|TASKS|NPROCS|THREADS|MEM_PER|HINT|EXACT|EXCLUSIVE|DIST)"
)
"""`srun` would take these as its step's request, and several of them cancel `--whole`."""
OBJECT_STORE_BYTES = 100_000_000
"""We put next to nothing in it, and by default it takes a third of a node that others share."""


@dataclass(frozen=True)
class Allocation:
    job: str
    node: str
    num_other_nodes: int

    @classmethod
    def from_environment(cls) -> Self | None:
        """A step of `srun`'s has its own node alone, and a batch script has them all."""
        job, node = os.environ.get("SLURM_JOB_ID"), os.environ.get("SLURMD_NODENAME")
        if not (job and node):
            return None
        is_alone = "SLURM_STEP_ID" in os.environ or os.environ.get("RAY_ADDRESS") == "local"
        return cls(job, node, 0 if is_alone else int(os.environ["SLURM_JOB_NUM_NODES"]) - 1)

    @property
    def name(self) -> str:
        nodes = f"{1 + self.num_other_nodes} nodes" if self.num_other_nodes else "one node"
        return f"{nodes} of Slurm's job {self.job}"

    @property
    def head_options(self) -> dict[str, Any]:
        address = {"_node_ip_address": self._address()} if self.num_other_nodes else {}
        return _share_of_the_node() | address

    def _address(self) -> str:
        """The one on the way to another node. A node's own name often stands for its loopback."""
        other = next(node for node in _scontrol("hostnames").split() if node != self.node)
        try:
            with socket.socket(type=socket.SOCK_DGRAM) as probe:
                probe.connect((other, 1))  # which sends nothing
                return str(probe.getsockname()[0])
        except OSError as error:
            raise TrainingError(f"{self.node} cannot find {other}: {error}.") from None

    @contextmanager
    def joined(self, scratch: str, threads: int = 1) -> Iterator[None]:
        """The other nodes are part of this process's Ray for the block, and it ends with the block.

        `threads` is the number of cores that a trial needs for each of its GPUs.
        """
        import ray

        gpus = self._gpus_by_node()
        others = {node: count for node, count in gpus.items() if node != self.node}
        task = [sys.executable, "-P", "-m", __name__, ray.get_runtime_context().gcs_address]
        with ExitStack() as stack:
            steps = []
            for count in set(others.values()):
                nodes = [node for node in others if others[node] == count]
                steps.append(step := _Step(nodes, count, task, Path(scratch)))
                stack.callback(step.end)
            stack.callback(ray.shutdown)  # first, or Ray prints that its nodes have died
            deadline = time.monotonic() + JOIN_SECONDS
            while len(ray.nodes()) <= len(others):
                ended = [step for step in steps if step.has_ended]
                if ended or time.monotonic() > deadline:
                    raise TrainingError("\n".join(step.failure for step in ended or steps))
                time.sleep(0.5)
            self._warn_of_unused([node["Resources"] for node in ray.nodes()], gpus, threads)
            yield

    def _gpus_by_node(self) -> dict[str, int]:
        if not self.num_other_nodes:
            return {self.node: _share_of_the_node()["num_gpus"]}
        listed = parse_gpu_counts(_scontrol("job", "--details", self.job), self.job)
        gpus = {
            node: count
            for nodes, count in listed.items()
            for node in _scontrol("hostnames", nodes).split()
        }
        if len(gpus) != 1 + self.num_other_nodes:
            raise TrainingError(
                f"`scontrol show job --details {self.job}` lacks some of its nodes."
            )
        return gpus

    def _warn_of_unused(
        self, nodes: list[dict[str, float]], gpus: Mapping[str, int], threads: int
    ) -> None:
        """`nodes` has the resources of each of Ray's nodes, and `gpus` what Slurm allocated."""
        if (count := int(os.environ["SLURM_JOB_NUM_NODES"])) > len(nodes):
            log.warning(
                f"Job {self.job} has {count} nodes, and the study uses only this one. To use them "
                "all, run it straight from the batch script, without srun or RAY_ADDRESS."
            )
        else:
            for kind, name, allocated in (
                ("CPU", "cores", _allocated_cores()),
                ("GPU", "GPUs", sum(gpus.values())),
            ):
                if (usable := sum(node.get(kind, 0) for node in nodes)) < allocated:
                    log.warning(
                        f"Job {self.job} has {allocated} {name}, and its processes can use only "
                        f"{usable:g} of them."
                    )
        idle = sum(max(node.get("GPU", 0) - node.get("CPU", 0) // threads, 0) for node in nodes)
        if idle:
            log.warning(
                f"{idle:g} of the GPUs of job {self.job} will stay idle, for want of cores. Ask "
                f"Slurm for --cpus-per-gpu={threads + 1}."
            )


class _Step:
    """An `srun` of one task on each node, which has all of the job's resources there.

    It names its GPUs, since a step that does not inherits the job's request. That may be for all
    the nodes together, or for one task of many.
    """

    def __init__(self, nodes: list[str], gpus: int, task: list[str], scratch: Path) -> None:
        srun = ["srun", f"--nodelist={','.join(nodes)}", f"--nodes={len(nodes)}"]
        srun += [f"--ntasks={len(nodes)}", "--ntasks-per-node=1", "--whole", "--cpu-bind=none"]
        srun += ["--mem=0", f"--gres=gpu:{gpus}" if gpus else "--gres=none"]
        srun += ["--export=ALL", "--kill-on-bad-exit=0", "--no-kill", "--wait=0"]
        self._srun, self._log = srun, scratch / f"srun-{nodes[0]}.log"
        with self._log.open("w") as output:
            self._process = subprocess.Popen(
                [*srun, *task],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env={
                    k: value for k, value in os.environ.items() if not RESOURCE_VARIABLES.match(k)
                },
                process_group=0,  # Ctrl-C is ours to hear
            )

    @property
    def has_ended(self) -> bool:
        return self._process.poll() is not None

    @property
    def failure(self) -> str:
        said = self._log.read_text("utf-8", "replace").strip()[-1000:]
        return f"Ray did not start under {shlex.join(self._srun)}:\n{said}"

    def end(self) -> None:
        """Closing its input lets each node tidy up, where a signal to `srun` kills them."""
        with suppress(subprocess.TimeoutExpired):
            self._process.communicate(timeout=LEAVE_SECONDS)
        self._process.terminate()


def parse_gpu_counts(details: str, job: str) -> dict[str, int]:
    """The GPUs on each node, by lists such as node[1-2], from `scontrol show job --details`."""
    # For one task of an array, it shows them all.
    own = f"\n{details}".partition(f"\nJobId={job} ")[2].partition("\nJobId=")[0]
    return {
        nodes: sum(map(int, re.findall(r"(?:^|,)gpu(?::[^:,]+)?:(\d+)\(", gres)))
        for nodes, gres in re.findall(r"^ +Nodes=(\S+) CPU_IDs=.* GRES=(\S*)", own, re.MULTILINE)
    }


def _scontrol(*what: str) -> str:
    done = subprocess.run(["scontrol", "show", *what], capture_output=True, text=True)
    if done.returncode:
        raise TrainingError(f"scontrol failed: {done.stderr.strip()}")
    return done.stdout


def _allocated_cores() -> int:
    """Slurm writes 8 cores on two nodes and 4 on a third as "8(x2),4"."""
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_JOB_CPUS_PER_NODE", ""))
    return sum(int(cores) * int(nodes or 1) for cores, nodes in groups)


def _share_of_the_node() -> dict[str, int]:
    """Where Slurm does not confine a job, Ray would count the whole node's."""
    gpus = int(os.environ.get("SLURM_GPUS_ON_NODE") or 0)
    return {"num_cpus": usable_cores(), "num_gpus": gpus, "object_store_memory": OBJECT_STORE_BYTES}


def _serve(head: str) -> int:
    """Be a node of the Ray at that address, until standard input closes or Slurm kills the step.

    SIGTERM is ignored: with a grace time, Slurm sends it to steps long before the study must stop.
    """
    options = _share_of_the_node() | {"address": head, "include_log_monitor": False}
    options |= dict.fromkeys(
        ("min_worker_port", "max_worker_port", "dashboard_agent_listen_port"), 0
    )
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    with (
        signal_handlers({signal.SIGTERM: lambda *_: None}),
        tempfile.TemporaryDirectory(
            prefix="cs-", dir="/tmp", ignore_cleanup_errors=True
        ) as scratch,
        temporary_home(Path(scratch)),
    ):
        start = [sys.executable, "-P", "-m", "ray.scripts.scripts", "start", "--block"]
        start += [f"--temp-dir={scratch}", *flags]
        with blocked_signals(signal.SIGTERM):
            node = subprocess.Popen(start, cwd=scratch, process_group=0)

        def leave_with_the_head() -> None:
            os.read(sys.stdin.fileno(), 1)
            node.kill()

        threading.Thread(target=leave_with_the_head, daemon=True).start()
        status = node.wait()
        with suppress(ProcessLookupError):
            os.killpg(node.pid, signal.SIGKILL)  # Ray's agents would stay for a minute
        return status


if __name__ == "__main__":
    sys.exit(_serve(sys.argv[1]))
