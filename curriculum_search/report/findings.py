"""What a study has found so far: the facts behind every form of report."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any

from scipy import stats

from curriculum_search.formatting import format_count
from curriculum_search.policy.final import ranked_trials
from curriculum_search.policy.settings import first_trial_number
from curriculum_search.study.display import join_names, metric_name, short_name, trial_name
from curriculum_search.study.study import Study, effective_settings
from curriculum_search.study.trial import Role, Trial
from curriculum_search.verdict import test_sets
from curriculum_search.verdict.leads import (
    RunsByContender,
    lost_runs_sentence,
    mean_bleu,
    mean_score,
)
from curriculum_search.verdict.speed_results import SpeedResults, load_speed_results
from curriculum_search.verdict.verdict import best_trial, final_result_type
from trainers.caching import cached_property
from trainers.config.recipe import Recipe
from trainers.config.registry import is_schedule_key
from trainers.metrics.scoring import ErrorAnalysis
from trainers.pipeline.scores import search_metric_score

STATE_ORDER = ["complete", "running", "queued", "pruned", "failed"]
COSTS: dict[str, Callable[[Recipe, int], int]] = {
    "steps": lambda recipe, _: recipe.curriculum.schedule().steps,
    "pre-training batches": lambda recipe, _: recipe.pretraining_batches,
    "parameters": lambda recipe, vocab_size: recipe.student_model.num_parameters(vocab_size),
    "decoder passes in training": lambda recipe, _: round(
        recipe.curriculum.chosen_objective().cost
    ),
    "batch tokens": lambda recipe, _: recipe.training.batch_tokens,
    "NPD candidates": lambda recipe, _: recipe.candidates,
}
SAME_COST = 1.01
"""Within this ratio, nobody would trade score for cost. `qk_norm` alone adds a few parameters."""

FEWEST_SAMPLES = 4
LOW_AGREEMENT = 0.5


class Findings:
    def __init__(self, study: Study) -> None:
        self.study, self.metric = study, metric_name(study.metric)
        self.answer_type = final_result_type(study)
        self.verdict = self.answer_type.of(study)
        self.best = best_trial(study, self.verdict)
        self.steps_trained = sum(trial.steps_trained for trial in study.trials)
        self.steps_requested = sum(trial.steps for trial in study.trials)
        self.status = status(study)
        self.leaderboard = sorted(_once_each(study), key=_place)
        self.complete = [
            trial for trial in self.leaderboard if trial.state == "complete" and trial.scale == 1
        ]
        """The trials whose scores compare: those that have ended at full length."""
        self.agreements = agreements(study)
        self.test_splits = test_sets.common_splits(study)
        self._decoding: dict[Trial, dict[str, float]] = {}

    @property
    def conclusion(self) -> str:
        if self.verdict:
            return self.verdict.sentence
        if not self.best:
            if self.leaderboard and all(t.is_too_slow for t in self.leaderboard):
                fastest = min(trial.latency_ms or 0 for trial in self.leaderboard)
                return (
                    f"No trial is within search.max_latency_ms. The fastest takes {fastest:.3g} ms."
                )
            short = any(trial.state == "complete" for trial in self.leaderboard)
            return "No trial has finished at full length." if short else "No trial has finished."
        score = f"{self.best.valid_score:.1f} {self.metric}"
        leader = f"The best score, {score}, is that of {short_name(self.best)}"
        if not all(trial.finished for trial in self.study.trials):
            return f"{leader}, so far. There is no verdict yet."
        if lost := [trial for trial in self.study.with_role(Role.CONFIRMATION) if trial.lost]:
            return f"{leader}. There is no verdict yet: {lost_runs_sentence(lost)}"
        return self.answer_type.explain_absence(self.study, leader)

    def confirmed_score(self, trial: Trial) -> float | None:
        return mean_score(runs) if (runs := self._fresh_runs(trial)) else None

    def confirmed_bleu(self, trial: Trial) -> float | None:
        return mean_bleu(runs) if (runs := self._fresh_runs(trial)) else None

    def decoding(self, trial: Trial) -> dict[str, float]:
        """The `seconds` that the validation set took, and the share of tokens `repeated`."""
        if trial.scores and trial not in self._decoding:
            record = self.study.scores(trial)
            self._decoding[trial] = {k: record[k] for k in ("seconds", "repeated") if k in record}
        return self._decoding.get(trial, {})

    def test_score(self, trial: Trial) -> float | None:
        return search_metric_score(record) if (record := self._test_record(trial)) else None

    def test_bleu(self, trial: Trial) -> float | None:
        return self._test_record(trial).get("bleu")

    @cached_property
    def chosen(self) -> list[Trial]:
        """The best trial, the best searched one and the baselines."""
        leaders = self.best, *ranked_trials(self.study.trials)[:1]
        return [trial for trial in self.complete if trial in leaders or trial.baseline]

    @cached_property
    def schedules(self) -> list[Trial]:
        """If schedules were searched, the trials that differ from the best in that alone."""
        if not (self.best and any(map(is_schedule_key, self.study.description.searched))):
            return []
        return [
            trial
            for trial in self.complete
            if trial.sample.settings_fingerprint == self.best.sample.settings_fingerprint
        ]

    @property
    def steps_sentence(self) -> str:
        if self.status:  # the trials that are still to be chosen are in no count
            return f"Trained {self.steps_trained:,} steps so far."
        return f"Trained {self.steps_trained:,} of the {self.steps_requested:,} steps requested."

    @cached_property
    def contenders(self) -> RunsByContender:
        """Each with its runs: those of the verdict or, without one, its own."""
        return self.verdict.runs if self.verdict else {trial: [trial] for trial in self.chosen}

    @cached_property
    def testable_runs(self) -> list[Trial]:
        """The runs that the test set may see."""
        runs = (run for trial, own in self.contenders.items() for run in (trial, *own))
        return [run for run in dict.fromkeys([*self.chosen, *runs]) if not run.lost]

    @cached_property
    def test_results(self) -> list[test_sets.SplitResult]:
        pairs = [(self.best, t) for t in self.contenders if self.best and t is not self.best]
        return test_sets.split_results(
            self.study, self.contenders, self.verdict.pairs if self.verdict else pairs
        )

    @cached_property
    def best_scores(self) -> dict[str, Any]:
        """The best trial's record, with the BLEU signature and the translations."""
        return self.study.scores(self._best_run) if self._best_run else {}

    @cached_property
    def teacher_scores(self) -> dict[str, Any]:
        """The best trial's teacher's record."""
        return self.study.teacher_scores(self._best_run) if self._best_run else {}

    @cached_property
    def errors(self) -> dict[str, ErrorAnalysis]:
        """Those of the best trial and of any teacher, on the validation set."""
        if not self.best:
            return {}
        dataset = self.study.dataset_of(self.best)
        records = {short_name(self.best): self.best_scores, "the teacher": self.teacher_scores}
        how = dataset.held_out("valid")[1], dataset.bleu_tokenizer
        return {
            name: ErrorAnalysis(own["translations"], *how) for name, own in records.items() if own
        }

    @cached_property
    def race(self) -> SpeedResults | None:
        return load_speed_results(self.study, self.contenders) if self.test_results else None

    @cached_property
    def teachers_differ(self) -> bool:
        return len({self.study.teacher_bleu(trial) for trial in self.complete} - {None}) > 1

    @cached_property
    def varying_costs(self) -> dict[str, dict[Trial, float]]:
        """The costs in which the finished trials differ, so that a score alone cannot rank them."""
        sizes = {trial: len(self.study.dataset_of(trial).vocabulary) for trial in self.complete}
        costs: dict[str, dict[Trial, float]] = {
            name: {trial: cost(trial.recipe, vocab_size) for trial, vocab_size in sizes.items()}
            for name, cost in COSTS.items()
        }
        costs["milliseconds a sentence"] = {t: t.latency_ms for t in sizes if t.latency_ms}
        return {
            name: own
            for name, own in costs.items()
            if own and max(own.values()) > SAME_COST * min(own.values())
        }

    def as_json(self) -> dict[str, Any]:
        return {
            "trials": [self._row(trial) for trial in self.study.trials],
            "metric": self.study.search.metric,
            "status": self.status,
            "best": self.best and self._row(self.best),
            "steps_trained": self.steps_trained,
            "steps_requested": self.steps_requested,
            **(self.verdict.as_json() if self.verdict else self.answer_type.empty_json),
            "test": [result.as_json() for result in self.test_results],
            "race": self.race and self.race.as_json(),
            "teacher_bleu": self.teacher_scores.get("bleu"),
            "signature": self.best_scores.get("signature"),
            "rank_agreement": [asdict(one) | {"low": one.low} for one in self.agreements],
            "varying_costs": list(self.varying_costs),
        }

    def trial_rows(self) -> list[dict[str, Any]]:
        """A flat row for each trial, with a column for each setting that is searched or varies."""
        trials = self.study.trials
        values = [
            {k: _cell(v) for k, v in effective_settings(self.study, t).items()} for t in trials
        ]
        varying = (k for own in values for k in own if own[k] != values[0].get(k, own[k]))
        keys = dict.fromkeys([*(key for trial in trials for key in trial.params), *varying])
        return [
            {name: value for name, value in self._row(trial).items() if name != "params"}
            | {key: own[key] for key in keys if key in own}
            for trial, own in zip(trials, values, strict=True)
        ]

    @property
    def _best_run(self) -> Trial | None:
        """The best trial or, if a comparison lost that run, its recipe's first complete one."""
        return self.contenders[self.best][0] if self.best and self.best.lost else self.best

    def _fresh_runs(self, trial: Trial) -> list[Trial]:
        return self.verdict.runs.get(trial, []) if self.verdict else []

    def _test_record(self, trial: Trial) -> dict[str, Any]:
        """The trial's record on the first test set, which exists only after `report --test`."""
        if not self.test_splits or trial not in self.testable_runs:
            return {}
        return self.study.test_scores(trial, self.test_splits[0])

    def _row(self, trial: Trial) -> dict[str, Any]:
        return trial.values("number", "role", "state", "params", "valid_bleu", "one_pass_bleu") | {
            "metric": self.study.search.metric,
            "valid_score": trial.valid_score,
            "confirmed_score": self.confirmed_score(trial),
            "test_score": self.test_score(trial),
            "confirmed_bleu": self.confirmed_bleu(trial),
            "confirmed_seeds": len(self._fresh_runs(trial)) or None,
            "teacher_bleu": self.study.teacher_bleu(trial),
            "test_bleu": self.test_bleu(trial),
            "decoding_seconds": self.decoding(trial).get("seconds"),
            "repeated": self.decoding(trial).get("repeated"),
            "name": trial_name(trial),
            **trial.values("baseline", "confirms", "scale", "promotes", "inherited"),
            **trial.values("steps", "steps_trained", "latency_ms", "error"),
        }


def _once_each(study: Study) -> list[Trial]:
    """A searched trial that equals a baseline is shown as that baseline."""
    usual = {
        t.sample.fingerprint
        for t in study.with_role(Role.BASELINE)
        if t.finished and not t.is_paper_method
    }
    return [
        trial
        for trial in study.with_role(Role.SEARCH, Role.BASELINE)
        if trial.baseline or trial.scale < 1 or trial.sample.fingerprint not in usual
    ]


def _cell(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, list) else value


def _place(trial: Trial) -> tuple[float, ...]:
    score = trial.valid_score or 0
    return STATE_ORDER.index(trial.state), -trial.scale, -score, -trial.step, trial.number


def pareto_front(costs: dict[Trial, float]) -> list[Trial]:
    """The trials that no other beats at the same cost or less, cheapest first."""
    front: list[Trial] = []
    for trial in sorted(costs, key=lambda trial: (costs[trial], -(trial.valid_score or 0))):
        if not front or (trial.valid_score or 0) > (front[-1].valid_score or 0):
            front.append(trial)
    return front


@dataclass(frozen=True)
class Agreement:
    """How well the runs at a shorter scale predict the ranking at the next longer one."""

    shorter: float
    longer: float
    samples: int
    """How many were trained at both scales."""
    spearman: float | None
    """The rank correlation of their scores, unless there are too few to tell."""

    @property
    def low(self) -> bool:
        return self.spearman is not None and self.spearman < LOW_AGREEMENT

    @property
    def sentence(self) -> str:
        scales = f"scales {self.shorter:g} and {self.longer:g}"
        if self.spearman is None:
            return f"Too few samples had both {scales} to give their rank agreement."
        agreement = (
            f"rank agreement of {scales} is {self.spearman:.2f}, over {self.samples} samples"
        )
        if self.low:
            return f"Warning: the {agreement}. Short runs may have dropped a good recipe."
        return f"The {agreement}."


def agreements(study: Study) -> list[Agreement]:
    found = []
    has_short_runs = any(trial.scale < 1 for trial in study.trials)
    for scales in pairwise(study.search.scales if has_short_runs else ()):
        short, long = (
            {first_trial_number(t): t.valid_score for t in ranked_trials(study.trials, s)}
            for s in scales
        )
        pairs = [(short[number], long[number]) for number in short if number in long]
        sides = list(zip(*pairs, strict=True))
        telling = len(pairs) >= FEWEST_SAMPLES and all(len(set(side)) > 1 for side in sides)
        spearman = float(stats.spearmanr(*sides).statistic) if telling else None
        found.append(Agreement(*scales, len(pairs), spearman))
    return found


def status(study: Study) -> str | None:
    """Describe how far an unfinished study has come, or return None if it has ended."""
    is_running = study.is_running()
    if all(trial.finished for trial in study.trials) and (study.trials or not is_running):
        return None
    ended = f"{format_count(sum(trial.finished for trial in study.trials), 'run')} ended so far."
    if not is_running:
        return f"The study is stopped, and the command that began it resumes it. {ended}"
    doing = [f"{name} ({done:.0%})" for name, done in study.shared_progress.items()]
    doing += [_progress(trial) for trial in study.trials if trial.state == "running"]
    now = f": {join_names(doing, 'and')}" if doing else ""
    return f"The study is running{now}. {ended} {_still_to_come(study)}"


def _progress(trial: Trial) -> str:
    what = f"trial {trial.number}"
    if trial.confirms is not None:
        what = f"trial {trial.confirms} on seed {trial.recipe.training.seed}"
    return f"{what} ({trial.step / trial.steps:.0%})"


def _still_to_come(study: Study) -> str:
    if study.description.compared:
        return f"It has {len(study.description.compared) * study.search.initial_seed_count} in all."
    if repeats := study.with_role(Role.CONFIRMATION):
        return f"The final has {sum(not trial.finished for trial in repeats)} more at this look."
    sampled = sum(trial.is_sampled and not trial.inherited for trial in study.trials)
    then = ", and the final comes after them" if study.search.confirm_seeds else ""
    return f"It has begun {sampled} of {max(study.search.trials, sampled)} samples{then}."
