"""Studies and MLflow as Ray jobs on the head, so that they outlive the ssh that started them."""

import asyncio
import shlex
import sys
import time
from pathlib import Path

from curriculum_search.environment import restrict_network
from trainers.errors import InputError

DASHBOARD = "http://127.0.0.1:8265"
STOP_SECONDS = 30
# By default, Ray sends SIGTERM and kills three seconds later.
GENTLE_STOP = {"RAY_JOB_STOP_SIGNAL": "SIGINT", "RAY_JOB_STOP_WAIT_TIME_S": str(STOP_SECONDS)}


class JobClient:
    def __init__(self) -> None:
        restrict_network(on_cluster=True)
        from ray.job_submission import JobSubmissionClient

        try:
            self._client = JobSubmissionClient(DASHBOARD)
        except ConnectionError:
            raise InputError("Ray is not running on the head. Start it with `ray up`.") from None

    def running(self, tag: str) -> dict[str, dict[str, str]]:
        """The tags of each unfinished job that has this one, by the job's id."""
        return {
            job.submission_id: job.metadata
            for job in self._client.list_jobs()
            if job.submission_id and job.metadata and not job.status.is_terminal()
            if tag in job.metadata
        }

    def submit(self, words: list[str], tags: dict[str, str]) -> str:
        """Run a command of `cli/head.py` in the current folder."""
        command = shlex.join([sys.executable, "-m", "curriculum_search.cli.head", *words])
        return self._client.submit_job(
            entrypoint=f"cd {shlex.quote(str(Path.cwd()))} && exec {command}",
            metadata=tags,
            runtime_env={"env_vars": GENTLE_STOP},
        )

    def follow(self, job: str) -> int:
        """Copy the job's output to standard error until it ends, and give its exit status."""

        async def relay() -> None:
            rest = ""
            async for text in self._client.tail_job_logs(job):
                *lines, rest = (rest + text).split("\n")
                for line in lines:
                    if not _is_rays_own(line):
                        print(line, file=sys.stderr, flush=True)

        asyncio.run(relay())
        self._wait(job)
        info = self._client.get_job_info(job)
        if info.status == "STOPPED":
            return 130
        if info.driver_exit_code not in (0, 1, 2, 130):
            print(f"Error: the job was killed. {info.error_type or ''}".strip(), file=sys.stderr)
            return 1
        return int(info.driver_exit_code)

    def stop(self, job: str) -> None:
        self._client.stop_job(job)
        self._wait(job)

    def _wait(self, job: str) -> None:
        while not self._client.get_job_status(job).is_terminal():
            time.sleep(0.5)


def _is_rays_own(line: str) -> bool:
    return "Runtime env is setting up" in line or line.startswith("Running entrypoint for job")
