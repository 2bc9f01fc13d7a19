"""Ray inside a Slurm allocation: the study's process is the head, and `srun` starts the others.

Each node gets what Slurm has given it, on free ports. Nothing here runs `ray stop`, which would end
every Ray of the user's on a node; so `ray symmetric-run`, which does, is not used either.
"""

import os
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from curriculum_search.isolation import own_home
from curriculum_search.signals import handling
from trainers.devices import usable_cores
from trainers.errors import TrainingError

JOIN_SECONDS, LEAVE_SECONDS = 600, 5
JOBS_OWN = {"SLURM_GPUS", "SLURM_GPUS_PER_TASK", "SLURM_NTASKS_PER_GPU", "SLURM_TRES_PER_TASK"}
"""`srun` would take these for its step's, which should have all of the job's GPUs on its nodes."""
OBJECT_STORE_BYTES = 100_000_000
"""We put next to nothing in it, and by default it takes a third of a node that others share."""


@dataclass(frozen=True)
class Allocation:
    job: str
    node: str
    other_nodes: int

    @classmethod
    def around_us(cls) -> Self | None:
        """A step of `srun`'s has its own node alone, and a batch script has them all."""
        job, node = os.environ.get("SLURM_JOB_ID"), os.environ.get("SLURMD_NODENAME")
        if not (job and node):
            return None
        is_alone = "SLURM_STEP_ID" in os.environ or os.environ.get("RAY_ADDRESS") == "local"
        return cls(job, node, 0 if is_alone else int(os.environ["SLURM_JOB_NUM_NODES"]) - 1)

    @property
    def name(self) -> str:
        nodes = f"{1 + self.other_nodes} nodes" if self.other_nodes else "one node"
        return f"{nodes} of Slurm's job {self.job}"

    @property
    def head_options(self) -> dict[str, Any]:
        address = {"_node_ip_address": self._address()} if self.other_nodes else {}
        return _share_of_the_node() | address

    def _address(self) -> str:
        """The one on the way to another node. A node's own name often stands for its loopback."""
        nodes = subprocess.check_output(["scontrol", "show", "hostnames"], text=True).split()
        other = next(node for node in nodes if node != self.node)
        try:
            with socket.socket(type=socket.SOCK_DGRAM) as probe:
                probe.connect((other, 1))  # which sends nothing
                return str(probe.getsockname()[0])
        except OSError as error:
            raise TrainingError(f"{self.node} cannot find {other}: {error}.") from None

    @contextmanager
    def joined(self, scratch: str) -> Iterator[None]:
        """The other nodes are part of this process's Ray for the block."""
        import ray

        if not self.other_nodes:
            yield
            return
        srun = ["srun", f"--nodes={self.other_nodes}", f"--ntasks={self.other_nodes}"]
        srun += ["--ntasks-per-node=1", f"--exclude={self.node}", "--whole", "--cpu-bind=none"]
        srun += ["--export=ALL", "--kill-on-bad-exit=0", "--no-kill", "--wait=0"]
        task = [sys.executable, "-P", "-m", __name__, ray.get_runtime_context().gcs_address]
        with (log := Path(scratch, "srun.log")).open("w") as output:
            step = subprocess.Popen(
                [*srun, *task],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env={name: value for name, value in os.environ.items() if name not in JOBS_OWN},
                process_group=0,  # Ctrl-C is ours to hear
            )
        try:
            deadline = time.monotonic() + JOIN_SECONDS
            while len(ray.nodes()) <= self.other_nodes:
                if step.poll() is not None or time.monotonic() > deadline:
                    said = log.read_text("utf-8", "replace").strip()[-1000:]
                    raise TrainingError(f"Ray did not start under {shlex.join(srun)}:\n{said}")
                time.sleep(0.5)
            yield
        finally:
            _end(step)


def _share_of_the_node() -> dict[str, int]:
    """Where Slurm does not confine a job, Ray would count the whole node's."""
    gpus = int(os.environ.get("SLURM_GPUS_ON_NODE") or 0)
    return {"num_cpus": usable_cores(), "num_gpus": gpus, "object_store_memory": OBJECT_STORE_BYTES}


def _end(step: subprocess.Popen[bytes]) -> None:
    """Closing its input lets each node tidy up, where a signal to `srun` kills them."""
    with suppress(subprocess.TimeoutExpired):
        step.communicate(timeout=LEAVE_SECONDS)
    step.terminate()


def _serve(head: str) -> int:
    """Be a node of the Ray at that address, until standard input closes or Slurm ends the step."""
    options = _share_of_the_node() | {"address": head, "include_log_monitor": False}
    options |= dict.fromkeys(
        ("min_worker_port", "max_worker_port", "dashboard_agent_listen_port"), 0
    )
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    with tempfile.TemporaryDirectory(prefix="cs-", dir="/tmp") as scratch, own_home(Path(scratch)):
        start = [sys.executable, "-P", "-m", "ray.scripts.scripts", "start", "--block"]
        node = subprocess.Popen([*start, f"--temp-dir={scratch}", *flags], cwd=scratch)

        def leave_with_the_head() -> None:
            os.read(sys.stdin.fileno(), 1)
            node.terminate()

        threading.Thread(target=leave_with_the_head, daemon=True).start()
        with handling({signal.SIGTERM: lambda *_: node.terminate()}):
            return node.wait()


if __name__ == "__main__":
    sys.exit(_serve(sys.argv[1]))
