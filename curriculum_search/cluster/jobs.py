"""Studies, `train` and MLflow as Ray jobs on the head, which outlive the ssh that starts them."""

import asyncio
import shlex
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from curriculum_search.environment import restrict_network
from trainers.errors import InputError

if TYPE_CHECKING:
    from ray.job_submission import JobSubmissionClient

DASHBOARD_URL = "http://127.0.0.1:8265"
STOP_TIMEOUT_SECONDS = 30
# By default, Ray sends SIGTERM and kills three seconds later.
GRACEFUL_STOP_ENVIRONMENT = {
    "RAY_JOB_STOP_SIGNAL": "SIGINT",
    "RAY_JOB_STOP_WAIT_TIME_S": str(STOP_TIMEOUT_SECONDS),
}


@dataclass(frozen=True)
class JobClient:
    """A client of the Ray Jobs API on this head node. A job's tags are its Ray metadata."""

    _client: "JobSubmissionClient"

    @classmethod
    def connect(cls) -> Self:
        restrict_network(on_cluster=True)
        from ray.job_submission import JobSubmissionClient

        try:
            return cls(JobSubmissionClient(DASHBOARD_URL))
        except ConnectionError:
            raise InputError("Ray is not running on the head. Start it with `ray up`.") from None

    def running(self, tag: str) -> dict[str, dict[str, str]]:
        """Return the tags of each unfinished job that has the key `tag`, by the job's id."""
        return {
            job.submission_id: job.metadata
            for job in self._client.list_jobs()
            if job.submission_id and job.metadata and not job.status.is_terminal()
            if tag in job.metadata
        }

    def submit(self, args: list[str], tags: dict[str, str]) -> str:
        """Submit a command of `cli/head.py`, to run in the current folder. Return the job's id."""
        command = shlex.join([sys.executable, "-m", "curriculum_search.cli.head", *args])
        return self._client.submit_job(
            entrypoint=f"cd {shlex.quote(str(Path.cwd()))} && exec {command}",
            metadata=tags,
            runtime_env={"env_vars": GRACEFUL_STOP_ENVIRONMENT},
        )

    def follow(self, job_id: str) -> int:
        """Copy the job's output to standard error until it ends, and return its exit status."""

        async def relay() -> None:
            partial_line = ""
            async for text in self._client.tail_job_logs(job_id):
                *lines, partial_line = (partial_line + text).split("\n")
                for line in lines:
                    if not _is_ray_message(line):
                        print(line, file=sys.stderr, flush=True)

        asyncio.run(relay())
        self._wait_until_ended(job_id)
        info = self._client.get_job_info(job_id)
        if info.status == "STOPPED":
            return 130
        if info.driver_exit_code not in (0, 1, 2, 130):
            print(f"Error: the job was killed. {info.error_type or ''}".strip(), file=sys.stderr)
            return 1
        return int(info.driver_exit_code)

    def stop(self, job_id: str) -> None:
        self._client.stop_job(job_id)
        self._wait_until_ended(job_id)

    def _wait_until_ended(self, job_id: str) -> None:
        while not self._client.get_job_status(job_id).is_terminal():
            time.sleep(0.5)


def _is_ray_message(line: str) -> bool:
    """Return whether a line of a job's log comes from Ray, and not from the job."""
    return "Runtime env is setting up" in line or line.startswith("Running entrypoint for job")
