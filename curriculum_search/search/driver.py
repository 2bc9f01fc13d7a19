"""The search itself: choose trials, hand out their jobs, judge the results. No Ray in here."""

import logging
import time
from collections import Counter
from collections.abc import Callable

from curriculum_search.search.baselines import baselines
from curriculum_search.search.budget import Budget
from curriculum_search.search.cleaning import drop_dead_ends
from curriculum_search.search.confirmation import missing_confirmations
from curriculum_search.search.jobs import Job, News, Workers
from curriculum_search.search.queue import JobQueue
from curriculum_search.search.sampler import Sampler
from curriculum_search.search.space import Space
from curriculum_search.search.stopping import RUNGS, survives
from curriculum_search.study import State, Study, Trial
from trainers.progress import Progress
from trainers.store import Lease
from trainers.training.checkpoints import family_key

MOST_OPEN = 48
"""Trials chosen ahead by a sampler that learns nothing by waiting."""
ATTEMPTS = 3
"""How often a job may lose its worker without getting any further."""
FALSE_STARTS = 20
ALIKE_FAILURES = 3
NOTE_SECONDS = 1

log = logging.getLogger(__name__)


Observer = Callable[[Trial, Progress | None], None]
"""Told of each bit of a trial's progress, and with None of each pause or end."""


class Driver:
    def __init__(
        self, space: Space, study: Study, lease: Lease, workers: Workers, observe: Observer
    ) -> None:
        self.trouble: str | None = None
        """Why the study cannot go on."""
        self.ending: str | None = None
        """Why it has fewer trials than were asked for."""
        self.budget = Budget(study)
        self._space, self._study, self._lease = space, study, lease
        self.workers, self._observe = workers, observe
        self._queue = JobQueue(study, space.survey, lease, gpu=workers.gpus > 0)
        self._sampler = Sampler(space, study.trials)
        self._open = [trial for trial in study.trials if not trial.finished]
        self._tried = {trial.sample.identity for trial in study.trials}
        self._started: dict[str, int] = {}
        """The running jobs that a worker has taken up, with the step that each went on from."""
        self._crashes = Counter[tuple[str, int]]()
        self._failures: dict[str, str] = {}
        """Why each of these artefacts could not be made."""
        self._false_starts = 0
        self._warnings: set[str] = set()
        self._students_since: float | None = None
        self._busy_seconds = self._last_news = self._noted = 0.0
        for name, sample in baselines(space).items() if study.search.baselines else ():
            if sample.identity not in self._tried:
                self._admit(study.add("baseline", sample, baseline=name))

    @property
    def jobs_out(self) -> int:
        return len(self._queue.running)

    @property
    def waits_for_workers(self) -> bool:
        return self.jobs_out > 0 and not self._started

    @property
    def must_stop(self) -> bool:
        return self.trouble is not None or self.budget.exhausted

    @property
    def busy_share(self) -> float | None:
        """How much of the workers' time went into jobs, from the first one after the teacher."""
        if self._students_since is None or self._last_news <= self._students_since:
            return None
        return self._busy_seconds / (self._last_news - self._students_since)

    def next_job(self) -> Job | None:
        """None if nothing can start now. With no `jobs_out` either, the study is over."""
        if self.must_stop:
            return None
        # TPE chooses as late as it can, and so does a study that must watch its budget.
        sparing = self._study.search.sampler == "tpe" or self._study.search.device_hours
        while not sparing and self._choose(MOST_OPEN):
            pass
        while not (job := self._queue.take(self._open)) or job.makes in self._failures:
            if job:  # it would only fail again
                self.job_ended(job, News(seconds=0, failure=self._failures[job.makes]))
            elif not (self._choose(2 * self.workers.count) or self._confirm()):
                return None
        if job.kind not in ("pretrain", "teacher") and self._students_since is None:
            self._students_since = time.monotonic()
        return job

    def hear(self, job: Job, news: News) -> None:
        trial = self._study.trials[job.trial]
        self._started.setdefault(job.makes, -1)
        self._false_starts = 0
        device_seconds = news.seconds * (self.workers.gpus or 1)
        trial.seconds += device_seconds
        trial.setup_seconds += 0 if job.until else device_seconds
        if self._students_since is not None:
            self._busy_seconds += news.seconds / self.workers.count
            self._last_news = time.monotonic()
        if news.warning and news.warning not in self._warnings:
            self._warnings.add(news.warning)
            log.warning(news.warning)
        if progress := news.progress:
            if self._started[job.makes] < 0:
                self._started[job.makes] = progress.done
            if job.until:
                self._follow(trial, job, progress)
            self._observe(trial, progress)
        if time.monotonic() - self._noted > NOTE_SECONDS:
            self._study.note_progress()
            self._noted = time.monotonic()

    def job_ended(self, job: Job, last: News) -> None:
        """`last` is the worker's last word."""
        self._started.pop(job.makes, None)
        made, trial = self._queue.end(job), self._study.trials[job.trial]
        if last.trouble:
            self.trouble = last.trouble
        elif last.failure:
            self._fail(trial, job, last.failure)
        elif made and job.kind == "finish":
            trial.scores, trial.one_pass_bleu = job.makes, trial.curve[-1].get("one_pass_bleu")
            trial.valid_bleu = self._study.store.read_record(job.makes)["bleu"]
            self._end(trial, "complete")
        elif made and job.kind == "probe":
            self._judge(trial, self._study.store.read_record(job.makes)["bleu"])
        self._pause(trial)

    def worker_died(self, job: Job, reason: str) -> None:
        """The job goes back in the queue, unless it seems to be what kills its workers."""
        if job.makes not in self._started:
            self._false_starts += 1
            if self._false_starts >= FALSE_STARTS:
                self.trouble = f"No worker is able to start. {reason}"
        else:
            log.warning(
                "A worker died on trial %d. It goes on from its last checkpoint.", job.trial
            )
            self._crashes[attempt := (job.makes, self._started[job.makes])] += 1
            if self._crashes[attempt] == ATTEMPTS:
                failure = f"Its worker died {ATTEMPTS} times at the same place. {reason}"
                return self.job_ended(job, News(seconds=0, failure=failure))
        self._started.pop(job.makes, None)
        self._queue.end(job)
        return self._pause(self._study.trials[job.trial])

    def _pause(self, trial: Trial) -> None:
        if trial.state == "running":
            trial.state = "queued"
            self._observe(trial, None)

    def _follow(self, trial: Trial, job: Job, progress: Progress) -> None:
        trial.state = "running"
        trial.steps_trained += progress.steps_trained
        if progress.task == "student":
            if any(trial.step < step <= progress.done for step in (*job.keep, job.until)):
                self._queue.checkpointed()
            trial.step, known = progress.done, trial.curve[-1]["step"] if trial.curve else 0
            trial.curve += [point for point in progress.points if point["step"] > known]

    def _judge(self, trial: Trial, score: float) -> None:
        rung = len(trial.probes)
        # A short probe flatters some objectives more than others, so each has its own bar.
        objective = trial.recipe.curriculum.objective
        alike = (t for t in self._study.trials if t.recipe.curriculum.objective == objective)
        rivals = [other.probes[rung] for other in alike if len(other.probes) > rung]
        trial.probes.append(score)
        if survives(score, rivals, list(RUNGS.values())[rung]) or self._queue.has_model(trial):
            self._study.record_survival(trial)
        else:
            self._end(trial, "pruned")

    def _fail(self, trial: Trial, job: Job, reason: str) -> None:
        # With pre-training, other trials may have other teachers.
        if not job.until and not trial.recipe.pretraining_batches:
            self.trouble = f"The teacher could not be trained or used. {reason}"
            return
        self._failures[job.makes] = reason
        if not trial.finished:  # two of its jobs may have run side by side
            trial.error = reason
            self._end(trial, "failed")
        ended = (other for other in self._study.trials if other.finished)
        if len(self._failures) >= ALIKE_FAILURES and all(t.state == "failed" for t in ended):
            self.trouble = f"The first {ALIKE_FAILURES} trials all failed. {reason}"

    def _choose(self, most_open: int) -> bool:
        """Add a search trial, if there is room for one."""
        study = self._study
        searched = study.with_role("search")
        if len(searched) >= study.search.trials:
            return False
        if sum(not trial.finished for trial in searched) >= most_open:
            return False
        if not self.budget.allows_trial(self._space.typical.path.steps):
            self.ending = "what is left of search.device_hours is kept for confirmation"
            return False
        sample = self._sampler.ask(self._tried)
        self.ending = None if sample else "the space has no more distinct samples"
        if sample:
            self._admit(study.add("search", sample))
        return sample is not None

    def _confirm(self) -> bool:
        """Once the search is over, add the confirmation runs that are missing."""
        if any(trial.role != "confirmation" for trial in self._open):
            return False
        missing = missing_confirmations(self._study)
        for trial, sample in missing:
            self._admit(self._study.add("confirmation", sample, confirms=trial.number))
        return bool(missing)

    def _admit(self, trial: Trial) -> None:
        self._open.append(trial)
        self._tried.add(trial.sample.identity)

    def _end(self, trial: Trial, state: State) -> None:
        self._study.conclude(trial, state)
        self._open.remove(trial)
        self._sampler.tell(trial)
        self._observe(trial, None)
        student = self._queue.has_inputs(trial) and self._queue.artefacts(trial).student
        self._queue.forget(trial)
        if student and family_key(student) not in self._lease.held_by_others():
            untried = [
                sample for sample in self._space.survey if sample.identity not in self._tried
            ]
            wanted = [*untried, *(other.sample for other in self._open)]
            drop_dead_ends(self._study.store, student, trial.sample, wanted)
