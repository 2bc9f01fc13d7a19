"""Which job a free worker gets, so that nothing is made twice.

A trial whose next steps another job is already training waits, holding no worker, and goes on from
that job's checkpoint.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

from curriculum_search.search.jobs import Job, Kind
from curriculum_search.search.space import Sample
from curriculum_search.search.stopping import probe_steps, rungs
from curriculum_search.study import Study, Trial
from trainers.store import Lease
from trainers.training.artefacts import Artefacts
from trainers.training.checkpoints import family_key, model_key, stored_steps
from trainers.training.trajectory import Trajectory

MOST_FORESEEN = 24
"""Checkpoints that one job may leave for samples which have not been chosen, and may never be."""


class JobQueue:
    def __init__(
        self, study: Study, foreseen: Sequence[Sample], lease: Lease, gpu: bool = False
    ) -> None:
        self.running: list[Job] = []
        self._study, self._store = study, study.store
        self._foreseen, self._lease, self._gpu = foreseen, lease, gpu
        self._artefacts: dict[Trial, Artefacts] = {}
        # A bucket is slow to ask. An answer that another study outdates costs one empty job.
        self._stored: dict[str, bool] = {}
        self._names = cache(self._store.names)

    def artefacts(self, trial: Trial) -> Artefacts:
        if trial not in self._artefacts:
            self._artefacts[trial] = self._study.artefacts(trial)
        return self._artefacts[trial]

    def forget(self, trial: Trial) -> None:
        self._artefacts.pop(trial, None)

    def checkpointed(self) -> None:
        self._names.cache_clear()

    def end(self, job: Job) -> bool:
        """Whether the job has made what it was for."""
        self.running.remove(job)
        self.checkpointed()
        if job.until and self._store.has(job.makes):
            student = self.artefacts(self._study.trials[job.trial]).student
            self._stored.pop(model_key(student), None)
            self._stored[job.makes] = True
        else:  # a teacher may have changed, and with it every name
            self._stored.clear()
            self._artefacts.clear()
        return self._has(job.makes)

    def take(self, trials: Sequence[Trial]) -> Job | None:
        """Start the most useful job that these unfinished trials have ready, if there is one."""
        ready: list[tuple[Trial, int]] = []
        for trial in trials:
            if not self.hold(trial):
                if job := self._input_job(trial):
                    return self._start(job)
            elif not any(j.trial == trial.number and j.until for j in self.running):
                reached = self._reached(trial)
                if not any(self._trains_ahead(job, trial, reached) for job in self.running):
                    ready.append((trial, reached))
        if not ready:
            return None

        def usefulness(candidate: tuple[Trial, int]) -> tuple[int, int]:
            """Trunks before branches; then long jobs first, so that workers end together."""
            trial, reached = candidate
            followers = sum(
                _shared(trial, other) > reached for other in trials if other is not trial
            )
            return followers, self._goal(trial) - reached

        trial, reached = max(ready, key=usefulness)
        return self._start(self._student_job(trial, reached, trials))

    def hold(self, trial: Trial) -> bool:
        """Keep `clean` from what the trial needs. False if its student cannot start yet."""
        artefacts = self.artefacts(trial)
        if ready := self.has_inputs(trial):
            self._lease.hold(family_key(artefacts.student))
        elif missing := self._missing_pretrainings(artefacts):
            for path in missing.values():
                self._lease.hold(family_key(path))
        else:
            self._lease.hold(family_key(artefacts.teacher))
            self._lease.hold("distilled-parts")
        return ready

    def has_inputs(self, trial: Trial) -> bool:
        """Whether the pre-trained weights, teacher and distilled corpus that it needs are there."""
        recipe, artefacts = trial.recipe, self.artefacts(trial)
        if self._missing_pretrainings(artefacts):
            return False
        if recipe.needs_teacher and not self._has_teacher(artefacts):
            return False
        return not recipe.distils or self._has(artefacts.distilled_key)

    def has_model(self, trial: Trial) -> bool:
        return self._has(model_key(self.artefacts(trial).student))

    def _has(self, key: str) -> bool:
        if key not in self._stored:
            self._stored[key] = self._store.has(key)
        return self._stored[key]

    def _missing_pretrainings(self, artefacts: Artefacts) -> dict[int, Trajectory]:
        paths = enumerate(artefacts.pretrainings)
        return {part: path for part, path in paths if not self._has(model_key(path))}

    def _has_teacher(self, artefacts: Artefacts) -> bool:
        return all(map(self._has, artefacts.teacher_keys))

    def _input_job(self, trial: Trial) -> Job | None:
        artefacts = self.artefacts(trial)
        if missing := self._missing_pretrainings(artefacts):
            jobs = [self._job("pretrain", trial, model_key(p), part=n) for n, p in missing.items()]
        elif not self._has_teacher(artefacts):
            jobs = [self._job("teacher", trial, artefacts.teacher_keys[0])]
        else:
            jobs = [
                self._job("distil", trial, key, part=part)
                for part, key in enumerate(artefacts.part_keys)
                if not self._has(key)
            ] or [self._job("join", trial, artefacts.distilled_key)]
        being_made = {job.makes for job in self.running}
        return next((job for job in jobs if job.makes not in being_made), None)

    def _goal(self, trial: Trial) -> int:
        """The step of its next probe, or its last step."""
        stoppable = self._study.search.early_stopping and trial.role == "search"
        ahead = rungs(trial.sample.path)[len(trial.probes) :] if stoppable else []
        # A model that the store already has is worth no new probe, but old ones set the bar.
        if ahead and (not self.has_model(trial) or self._has(self._probe_key(trial, ahead[0]))):
            return ahead[0]
        return trial.steps

    def _probe_key(self, trial: Trial, step: int) -> str:
        return self.artefacts(trial).probe_score_key(step, probe_steps(trial.sample.path))

    def _reached(self, trial: Trial) -> int:
        student, goal = self.artefacts(trial).student, self._goal(trial)
        if self.has_model(trial) or self._has(self._result_key(trial)):
            return goal
        return max((step for step in stored_steps(self._names, student) if step <= goal), default=0)

    def _trains_ahead(self, job: Job, trial: Trial, reached: int) -> bool:
        """Whether `job` is about to make something that `trial` would otherwise make itself."""
        if not job.until:
            return False
        if job.makes == self._result_key(trial):
            return True
        common = min(_shared(trial, self._study.trials[job.trial]), self._goal(trial))
        return any(reached < step <= common for step in (*job.keep, job.until))

    def _result_key(self, trial: Trial) -> str:
        artefacts, goal = self.artefacts(trial), self._goal(trial)
        if goal == trial.steps:
            return artefacts.score_key("valid")
        return self._probe_key(trial, goal)

    def _student_job(self, trial: Trial, reached: int, unfinished: Sequence[Trial]) -> Job:
        path, goal = trial.sample.path, self._goal(trial)
        keep = set(path.turns).union(*(other.sample.wants_from(path) for other in unfinished))
        foreseen = {step for sample in self._foreseen for step in sample.wants_from(path)}
        if len(foreseen) <= MOST_FORESEEN:
            keep |= foreseen
        if self._study.search.early_stopping and trial.role != "confirmation":
            keep.update(rungs(path))
        steps = tuple(sorted(step for step in keep if reached < step < goal))
        kind: Kind = "finish" if goal == trial.steps else "probe"
        return self._job(kind, trial, self._result_key(trial), until=goal, keep=steps)

    def _job(self, kind: Kind, trial: Trial, makes: str, **details: Any) -> Job:
        return Job(
            kind=kind,
            trial=trial.number,
            recipe=trial.recipe,
            store=self._store.address,
            dataset=self._study.dataset.key,
            threads=self._study.search.cpus_per_trial,
            gpu=self._gpu,
            makes=makes,
            **details,
        )

    def _start(self, job: Job) -> Job:
        self.running.append(job)
        return job


def _shared(trial: Trial, other: Trial) -> int:
    return trial.sample.path.shared_steps(other.sample.path)
