"""Submitting a command as a Slurm batch job. For a study, allocation.py runs inside it."""

import math
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from curriculum_search.formatting import TYPED_COMMAND_VARIABLE
from curriculum_search.space.settings import SearchSettings
from trainers.errors import InputError, TrainingError

TIME_LIMIT_WARNING_SECONDS = 60
STOP_TIMEOUT_SECONDS = 25
"""How long the command has to stop. By default Slurm kills the script 30 seconds after TERM, and
the script must requeue the job before that."""
MAX_RESTARTS = 100
"""The limit on requeues. A job with too little time to reach a checkpoint would never end."""
GPU_OPTION_PATTERN = r"-G|--gpus|(--gres=)?(\S*,)?gpu(:|,)|--gres=gpu$|\S*gres/gpu[:=]"
CPU_OPTION_PATTERN = r"-c|--cpus-per-|--mincpus|--exclusive|(\S*[=,])?cpu[:=]\d"
NODES_OPTION_PATTERN = r"(?:-N|--nodes)[= ]?(\d+)"
SCRIPT_TEMPLATE = """\
#!/bin/bash
{directives}

cd {folder} || exit 1
exec >{result} 2>>{log}
: >{status}
unset RAY_ADDRESS SLURM_STEP_ID

# USR1 warns of the time limit, and TERM comes with pre-emption or scancel.
stop() {{
  kill -TERM $pid
  (sleep {stop_seconds} && kill -KILL $pid) 2>/dev/null &
}}
trap 'out_of_time=1; stop' USR1
trap stop TERM
{command} &
pid=$!
while wait $pid; status=$?; kill -0 $pid 2>/dev/null; do :; done
echo $status >{status}

must_return() {{
  ((out_of_time)) ||
    scontrol show job "$SLURM_JOB_ID" | grep -qE 'JobState=PREEMPTED|PreemptTime=[0-9]'
}}
if ((status != 0 && SLURM_RESTART_COUNT < {max_restarts})) && must_return; then
  echo "The job is queued again, and will resume by itself." >&2
  scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
"""


class SbatchOptions:
    """The options for `sbatch` that the user gave as `--slurm`."""

    def __init__(self, text: str) -> None:
        try:
            self._args = shlex.split(text)
        except ValueError as error:
            raise InputError(f"--slurm cannot be read: {str(error).lower()}.") from None
        if self._args and not self._args[0].startswith("-"):
            raise InputError(
                f"--slurm takes sbatch's options, and {self._args[0]} is not one. For example: "
                '--slurm "--partition=gpu --gpus-per-node=4".'
            )

    @property
    def has_gpus(self) -> bool:
        return self._has_option(GPU_OPTION_PATTERN)

    def lines(self, search: SearchSettings) -> list[list[str]]:
        """Return the arguments of each #SBATCH line: one option and its values.

        A job with GPUs gets `--cpus-per-gpu` unless it names its cores, since Slurm's default is
        one core, however many the GPUs.
        """
        lines: list[list[str]] = []
        for arg in self._args:
            if arg.startswith("-"):
                lines.append([])
            lines[-1].append(arg)
        if self.has_gpus and not self._has_option(CPU_OPTION_PATTERN):
            threads_per_gpu = math.ceil(search.cpus_per_trial / min(search.gpus_per_trial or 1, 1))
            lines.insert(0, [f"--cpus-per-gpu={threads_per_gpu + 1}"])
        return lines

    def single_node_lines(self, search: SearchSettings) -> list[list[str]]:
        """Return the #SBATCH lines of a job that trains one model, whose ranks share a node.

        Unless the user's options name GPUs or cores, the job gets those that `search` asks for.
        """
        for line in self.lines(search):
            num_nodes = re.match(NODES_OPTION_PATTERN, " ".join(line))
            if num_nodes and int(num_nodes[1]) > 1:
                raise InputError(
                    f"`train` runs on one node, and --slurm has {shlex.join(line)}. Leave that "
                    "out. For several GPUs of one node, add --set search.gpus_per_trial=N."
                )
        added = ["--nodes=1"]
        if search.gpus_per_trial and not self.has_gpus:
            added.append(f"--gpus-per-node={search.world_size}")
        elif not (self.has_gpus or self._has_option(CPU_OPTION_PATTERN)):
            added.append(f"--cpus-per-task={search.world_size * search.cpus_per_trial}")
        return SbatchOptions(shlex.join([*added, *self._args])).lines(search)

    def _has_option(self, pattern: str) -> bool:
        return any(re.match(pattern, arg) for arg in self._args)


class BatchJob:
    """The batch job that writes the folder `out`, whether or not it has been submitted.

    Its files are in a folder beside that one, which the compute nodes must be able to see.
    """

    def __init__(self, out: Path) -> None:
        self._name = out.resolve().name
        self.folder = out.resolve().with_name(f"{self._name}.slurm")
        self.stderr_path = self.folder / "log"
        self.stdout_path = self.folder / "result"
        self._script_path = self.folder / "job.sh"
        self._id_path = self.folder / "id"
        self._status_path = self.folder / "status"

    @property
    def id(self) -> str:
        """Slurm's id of the last submission, or "" if there has been none."""
        return self._id_path.read_text().strip() if self._id_path.exists() else ""

    @property
    def exit_status(self) -> int | None:
        """The exit status of the job's command, or None if the job ended before it did."""
        text = self._status_path.read_text().strip()
        return int(text) if text else None

    def script(self, args: Sequence[str], user_options: list[list[str]]) -> str:
        """Return the batch script that runs `curriculum-search` with `args`."""
        default_options = [
            [f"--job-name={self._name}"],
            [f"--output={str(self.stderr_path).replace('%', '%%')}"],
            ["--open-mode=append"],
            ["--requeue"],
            [f"--signal=B:USR1@{TIME_LIMIT_WARNING_SECONDS}"],
        ]
        directives = [f"#SBATCH {shlex.join(option)}" for option in default_options + user_options]
        if any("\n" in directive for directive in directives):
            raise InputError("Slurm cannot take a line break in an option, or in --out.")
        return SCRIPT_TEMPLATE.format(
            directives="\n".join(directives),
            command=shlex.join([sys.executable, "-P", "-m", "curriculum_search", *args]),
            stop_seconds=STOP_TIMEOUT_SECONDS,
            max_restarts=MAX_RESTARTS,
            folder=shlex.quote(str(Path.cwd())),
            log=shlex.quote(str(self.stderr_path)),
            result=shlex.quote(str(self.stdout_path)),
            status=shlex.quote(str(self._status_path)),
        )

    def was_submitted_with(self, script: str) -> bool:
        return self._script_path.read_text("utf-8") == script

    def submit(self, script: str, resume_command: str) -> None:
        """Submit the script with `sbatch`. The job's messages will offer `resume_command`."""
        self.folder.mkdir(parents=True, exist_ok=True)
        self._script_path.write_text(script, "utf-8")
        for path in (self.stderr_path, self.stdout_path, self._status_path):
            path.write_text("")  # created here, so that NFS never reports one as missing
        sbatch = subprocess.run(
            ["sbatch", "--parsable", str(self._script_path)],
            capture_output=True,
            text=True,
            env=os.environ | {TYPED_COMMAND_VARIABLE: resume_command},
        )
        if sbatch.returncode:
            raise InputError(f"Slurm refused the job: {sbatch.stderr.strip()}")
        self._id_path.write_text(sbatch.stdout.split()[-1].partition(";")[0])

    def state(self) -> str | None:
        """Return a state such as "PENDING (Resources)", or None if the job is not in the queue."""
        if not self.id:
            return None
        command = ["squeue", "--noheader", "--me", f"--jobs={self.id}", "--format=%T (%r)"]
        squeue = subprocess.run(command, capture_output=True, text=True)
        if squeue.returncode and "Invalid job id" not in squeue.stderr:
            raise TrainingError(f"squeue failed: {squeue.stderr.strip()}")
        return squeue.stdout.strip().removesuffix(" (None)") or None


def require_slurm() -> None:
    if not shutil.which("sbatch"):
        raise InputError("--slurm needs sbatch. Run this on the cluster's login node.")
