"""A study as a Slurm batch job, seen from the login node. allocation.py is what runs inside it."""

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

WARNING_SECONDS = 60
STOP_SECONDS = 25
"""By default, Slurm kills the script 30 seconds after TERM, and it has yet to requeue."""
MOST_RESTARTS = 100
"""A time limit that is too short to reach a checkpoint would otherwise be spent for ever."""
GPU_OPTIONS = r"-G|--gpus|(--gres=)?(\S*,)?gpu(:|,)|--gres=gpu$|\S*gres/gpu[:=]"
CPU_OPTIONS = r"-c|--cpus-per-|--mincpus|--exclusive|(\S*[=,])?cpu[:=]\d"
SCRIPT = """\
#!/bin/bash
{directives}

cd {folder} || exit 1
exec >{result} 2>>{log}
: >{status}
unset RAY_ADDRESS SLURM_STEP_ID

# USR1 warns of the time limit, and TERM comes with pre-emption or scancel.
stop() {{
  kill -TERM $study
  (sleep {stop_seconds} && kill -KILL $study) 2>/dev/null &
}}
trap 'out_of_time=1; stop' USR1
trap stop TERM
{command} &
study=$!
while wait $study; status=$?; kill -0 $study 2>/dev/null; do :; done
echo $status >{status}

must_return() {{
  ((out_of_time)) ||
    scontrol show job "$SLURM_JOB_ID" | grep -qE 'JobState=PREEMPTED|PreemptTime=[0-9]'
}}
if ((status != 0 && SLURM_RESTART_COUNT < {most_restarts})) && must_return; then
  echo "The job is queued again, and will resume by itself." >&2
  scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
"""


class SbatchOptions:
    def __init__(self, text: str) -> None:
        try:
            self._words = shlex.split(text)
        except ValueError as error:
            raise InputError(f"--slurm cannot be read: {str(error).lower()}.") from None
        if self._words and not self._words[0].startswith("-"):
            raise InputError(
                f"--slurm takes sbatch's options, and {self._words[0]} is not one. For example: "
                '--slurm "--partition=gpu --gpus-per-node=4".'
            )

    @property
    def has_gpus(self) -> bool:
        return self._has(GPU_OPTIONS)

    def lines(self, search: SearchSettings) -> list[list[str]]:
        """Each option with its value. Slurm's own default is one core, however many the GPUs."""
        lines: list[list[str]] = []
        for word in self._words:
            lines.append([word]) if word.startswith("-") else lines[-1].append(word)
        if self.has_gpus and not self._has(CPU_OPTIONS):
            threads = math.ceil(search.cpus_per_trial / min(search.gpus_per_trial or 1, 1))
            lines.insert(0, [f"--cpus-per-gpu={threads + 1}"])
        return lines

    def _has(self, pattern: str) -> bool:
        return any(re.match(pattern, word) for word in self._words)


class BatchJob:
    """Its files are in a folder beside the study's, which the nodes must be able to see."""

    def __init__(self, out: Path) -> None:
        self._name = out.resolve().name
        self.folder = out.resolve().with_name(f"{self._name}.slurm")
        self.log, self.result = self.folder / "log", self.folder / "result"
        self._script, self._id, self._status = (self.folder / n for n in ("job.sh", "id", "status"))

    @property
    def id(self) -> str:
        return self._id.read_text().strip() if self._id.exists() else ""

    @property
    def exit_status(self) -> int | None:
        """The study's, unless the job ended before it did."""
        return int(text) if (text := self._status.read_text().strip()) else None

    def script(self, words: Sequence[str], options: list[list[str]]) -> str:
        """`words` are the arguments of the command that it runs."""
        ours = [f"--job-name={self._name}", f"--output={str(self.log).replace('%', '%%')}"]
        ours += ["--open-mode=append", "--requeue", f"--signal=B:USR1@{WARNING_SECONDS}"]
        directives = [f"#SBATCH {shlex.join(line)}" for line in [*([o] for o in ours), *options]]
        if any("\n" in directive for directive in directives):
            raise InputError("Slurm cannot take a line break in an option, or in a study's path.")
        paths = {"folder": Path.cwd(), "log": self.log, "result": self.result}
        return SCRIPT.format(
            directives="\n".join(directives),
            command=shlex.join([sys.executable, "-P", "-m", "curriculum_search", *words]),
            stop_seconds=STOP_SECONDS,
            most_restarts=MOST_RESTARTS,
            **{k: shlex.quote(str(path)) for k, path in (paths | {"status": self._status}).items()},
        )

    def is_of(self, script: str) -> bool:
        return self._script.read_text("utf-8") == script

    def submit(self, script: str, again: str) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        self._script.write_text(script, "utf-8")
        for path in (self.log, self.result, self._status):  # so that NFS never finds one missing
            path.write_text("")
        done = _slurm("sbatch", "--parsable", str(self._script), **{TYPED_COMMAND_VARIABLE: again})
        if done.returncode:
            raise InputError(f"Slurm refused the job: {done.stderr.strip()}")
        self._id.write_text(done.stdout.split()[-1].partition(";")[0])

    def state(self) -> str | None:
        """Such as "PENDING (Resources)" or "RUNNING". None once the job has left the queue."""
        if not self.id:
            return None
        done = _slurm("squeue", "--noheader", "--me", f"--jobs={self.id}", "--format=%T (%r)")
        if done.returncode and "Invalid job id" not in done.stderr:
            raise TrainingError(f"squeue failed: {done.stderr.strip()}")
        return done.stdout.strip().removesuffix(" (None)") or None


def require_slurm() -> None:
    if not shutil.which("sbatch"):
        raise InputError("--slurm needs sbatch. Run this on the cluster's login node.")


def _slurm(*command: str, **variables: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
