"""A study's results so far, from which every form of report is rendered.

A trial trains one sample (a configuration from the search space) or a baseline, for a fraction
`scale` of the full number of steps. In the final, the leading trials and the baselines, called
contenders, are rerun on fresh seeds. The verdict is the statistical result of that comparison. A
run is `lost` if the machine failed, and not its recipe.
"""

import json
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any

from scipy import stats

from curriculum_search.formatting import format_count
from curriculum_search.policy.final import ranked_trials
from curriculum_search.policy.settings import first_trial_number
from curriculum_search.space.costs import COST_FUNCTIONS, costs_differ
from curriculum_search.space.sample import expanded
from curriculum_search.study.display import (
    K_DEFINITION,
    join_names,
    metric_name,
    schedule_in_words,
    settings_in_words,
    short_name,
    trial_name,
)
from curriculum_search.study.study import Study, effective_settings
from curriculum_search.study.trial import Role, Trial
from curriculum_search.verdict import test_sets
from curriculum_search.verdict.front import Front
from curriculum_search.verdict.leads import (
    RunsByContender,
    lost_runs_sentence,
    mean_bleu,
    mean_score,
    valid_score,
)
from curriculum_search.verdict.speed_results import SpeedResults, load_speed_results
from curriculum_search.verdict.verdict import best_trial, final_result_type
from trainers.caching import cached_property
from trainers.config.registry import is_schedule_key
from trainers.metrics.scoring import ErrorAnalysis
from trainers.pipeline.scores import SPEED_FIELDS, search_metric_score

STATE_ORDER = ["complete", "running", "queued", "pruned", "failed"]
MIN_AGREEMENT_SAMPLES = 4
LOW_SPEARMAN = 0.5


class Findings:
    """A snapshot of a study's results: its leaderboard, verdict, test scores and costs."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self.metric = metric_name(study.metric)
        self.result_type = final_result_type(study)
        self.verdict = self.result_type.of(study)
        self.best = best_trial(study, self.verdict)
        self.front = Front.of(study) if study.search.cost else None
        self.steps_trained = sum(trial.steps_trained for trial in study.trials)
        self.steps_requested = sum(
            trial.steps for trial in study.trials if trial.role is not Role.TIMING
        )
        self.status = _describe_status(study)
        self.leaderboard = sorted(_distinct_trials(study), key=_leaderboard_key)
        self.full_length_trials = [
            trial for trial in self.leaderboard if trial.state == "complete" and trial.scale == 1
        ]
        """The trials that completed at full length, whose scores are therefore comparable."""
        self.rank_agreements = _rank_agreements(study)
        self.test_splits = test_sets.common_splits(study)
        self._decoding_stats_cache: dict[Trial, dict[str, float]] = {}

    @property
    def answer(self) -> list[str]:
        """Short sentences: the best model, what it is, and whether its lead could be noise."""
        if not self.best:
            return [self._explain_no_best()]
        if self.verdict:
            return [self.verdict.headline, *self._describe(self.best), *self.verdict.comparisons]
        so_far = " so far" if self.status else ""
        headline = (
            f"The best model{so_far} is {short_name(self.best)}, with {self.best.valid_score:.1f} "
            f"{self.metric} on the validation set (one seed)."
        )
        return [headline, *self._describe(self.best), self._explain_no_verdict()]

    @property
    def caveats(self) -> list[str]:
        """Sentences on what limits the answer, with only those that apply to this study."""
        caveats = [*self.verdict.caveats] if self.verdict else []
        if self.verdict and self.teacher_scores and len(self.contenders[self.verdict.winner]) > 1:
            caveats.append(
                "Each model's seeds share one autoregressive teacher, so the noise measured here "
                "leaves out that of training the teacher."
            )
        caveats += self._unstable_score_caveats()
        if self.best and not self.study.description.compared:
            caveats.append(self._one_layer_sentence())
        caveats += [agreement.sentence for agreement in self.rank_agreements if agreement.low]
        unequal_costs = [
            name
            for name, costs in self.varying_costs.items()
            if costs_differ([costs[trial] for trial in self.contenders if trial in costs])
        ]
        if unequal_costs:
            caveats.append(
                f"The models compared differ in cost: in {join_names(unequal_costs, 'and')}."
            )
        return caveats

    @property
    def conclusion(self) -> str:
        """The verdict as one paragraph or, without one, the best score and why there is none."""
        if self.verdict:
            return self.verdict.sentence
        headline, *rest = self.answer
        return " ".join([headline, *rest[-1:]])

    def _describe(self, trial: Trial) -> list[str]:
        """Return sentences on a trial's schedule and its other settings."""
        sentences = [
            f"It trains for {schedule_in_words(trial.recipe.curriculum)}. Here {K_DEFINITION}."
        ]
        settings = settings_in_words(trial)
        if settings:
            origin = ""
            if trial.baseline and not trial.compared and trial.params:
                origin = ", like the best searched trial"
            sentences.append(f"It uses {join_names(settings, 'and')}{origin}.")
        return sentences

    @cached_property
    def one_layer_trial(self) -> Trial | None:
        """The best autoregressive student with a one-layer decoder (Kasai et al. 2021), if any."""
        trials = [
            trial
            for trial in self.full_length_trials
            if trial.recipe.decoding.k == 1 and trial.recipe.model.depths[1] == 1
        ]
        return max(
            trials,
            key=lambda trial: (self.confirmed_score(trial) or -1, valid_score(trial)),
            default=None,
        )

    def _one_layer_sentence(self) -> str:
        trial = self.one_layer_trial
        if trial is None:
            return (
                "No autoregressive student with a one-layer decoder was compared, and one may be "
                "both better and faster."
            )
        score = self.confirmed_score(trial) or trial.valid_score
        return (
            f"The best autoregressive student with a one-layer decoder is {short_name(trial)}, "
            f"with {score:.1f} {self.metric}."
        )

    def _unstable_score_caveats(self) -> list[str]:
        """Warn of each clearly beaten rival whose first run was much nearer to the winner."""
        caveats = []
        for paired in self.verdict.paired_leads if self.verdict else ():
            rival = paired.other
            if paired.lead.is_clear_gain and rival not in paired.other_runs:
                rerun_mean = mean_score(paired.other_runs)
                if (rival.valid_score or 0) - rerun_mean > paired.lead.score / 2:
                    caveats.append(
                        f"The score of {short_name(rival)} depends much on the seed: "
                        f"{rival.valid_score:.1f} in the search, and {rerun_mean:.1f} on fresh "
                        "seeds. To be surer of the lead over it, repeat the `run` command with "
                        "--set search.confirm_seeds=6."
                    )
        return caveats

    def _explain_no_best(self) -> str:
        if self.leaderboard and all(trial.is_too_slow for trial in self.leaderboard):
            min_latency_ms = min(trial.latency_ms or 0 for trial in self.leaderboard)
            return (
                "No trial is within search.max_latency_ms. "
                f"The fastest takes {min_latency_ms:.3g} ms."
            )
        if any(trial.state == "complete" for trial in self.leaderboard):
            return "No trial has finished at full length."
        return "No trial has finished."

    def _explain_no_verdict(self) -> str:
        if not all(trial.finished for trial in self.study.trials):
            return "There is no verdict yet on whether its lead is noise."
        lost_runs = [trial for trial in self.study.with_role(Role.CONFIRMATION) if trial.lost]
        if lost_runs:
            return f"There is no verdict yet: {lost_runs_sentence(lost_runs)}"
        return self.result_type.explain_absence(self.study)

    def confirmed_score(self, trial: Trial) -> float | None:
        """Return the mean validation score of the trial's runs in the final, if it has any."""
        if self.front and self.front.num_seeds and trial in self.front.scores:
            return self.front.scores[trial]
        runs = self._final_runs(trial)
        return mean_score(runs) if runs else None

    def confirmed_bleu(self, trial: Trial) -> float | None:
        """Return the mean validation BLEU of the trial's runs in the final, if it has any."""
        runs = self._final_runs(trial)
        return mean_bleu(runs) if runs else None

    def decoding_stats(self, trial: Trial) -> dict[str, float]:
        """Return the `seconds` spent decoding the validation set and the `repeated` token rate."""
        if trial.scores and trial not in self._decoding_stats_cache:
            record = self.study.scores(trial)
            self._decoding_stats_cache[trial] = {
                key: record[key] for key in ("seconds", "repeated") if key in record
            }
        return self._decoding_stats_cache.get(trial, {})

    def test_score(self, trial: Trial) -> float | None:
        """Return the trial's score on the first test set, by the metric that was searched."""
        record = self._test_record(trial)
        return search_metric_score(record) if record else None

    def test_bleu(self, trial: Trial) -> float | None:
        return self._test_record(trial).get("bleu")

    @cached_property
    def headline_trials(self) -> list[Trial]:
        """The best trial, the best searched one and the baselines."""
        leaders = self.best, *ranked_trials(self.study.trials)[:1]
        return [trial for trial in self.full_length_trials if trial in leaders or trial.baseline]

    @cached_property
    def schedule_trials(self) -> list[Trial]:
        """The trials that differ from the best only in their schedule, if that was searched."""
        if not (self.best and any(map(is_schedule_key, self.study.description.searched))):
            return []
        return [
            trial
            for trial in self.full_length_trials
            if trial.sample.settings_fingerprint == self.best.sample.settings_fingerprint
        ]

    @property
    def steps_sentence(self) -> str:
        """A sentence on the steps that the trials computed, and those that they did not have to."""
        if self.status:
            return f"The trials have trained {self.steps_trained:,} steps so far."
        steps_reached = sum(
            trial.steps if trial.state == "complete" else trial.step for trial in self.study.trials
        )
        num_reused = steps_reached - self.steps_trained
        reuse = f", and reused {num_reused:,} more from checkpoints" if num_reused > 0 else ""
        return f"The trials trained {self.steps_trained:,} steps in all{reuse}."

    @cached_property
    def contenders(self) -> RunsByContender:
        """The runs of each contender or, without a verdict, each headline trial by itself."""
        return (
            self.verdict.runs
            if self.verdict
            else {trial: [trial] for trial in self.headline_trials}
        )

    @cached_property
    def testable_runs(self) -> list[Trial]:
        """The runs that may be scored on the test set: headline trials and contenders' runs."""
        runs = (run for trial, seed_runs in self.contenders.items() for run in (trial, *seed_runs))
        return [run for run in dict.fromkeys([*self.headline_trials, *runs]) if not run.lost]

    @cached_property
    def test_results(self) -> list[test_sets.SplitResult]:
        """The comparison of the contenders on each test set that has been scored."""
        pairs = [
            (self.best, trial) for trial in self.contenders if self.best and trial is not self.best
        ]
        return test_sets.split_results(
            self.study, self.contenders, self.verdict.pairs if self.verdict else pairs
        )

    @cached_property
    def best_scores(self) -> dict[str, Any]:
        """The best trial's validation scores, with the BLEU signature and the translations."""
        return self.study.scores(self._best_run) if self._best_run else {}

    @cached_property
    def teacher_scores(self) -> dict[str, Any]:
        """The validation scores and translations of the best trial's teacher, if it has one."""
        return self.study.teacher_scores(self._best_run) if self._best_run else {}

    @cached_property
    def error_analyses(self) -> dict[str, ErrorAnalysis]:
        """The validation errors of the best trial and then of any teacher, by display name."""
        if not self.best:
            return {}
        dataset = self.study.dataset_of(self.best)
        records = {short_name(self.best): self.best_scores, "the teacher": self.teacher_scores}
        _, references = dataset.held_out("valid")
        return {
            name: ErrorAnalysis(record["translations"], references, dataset.bleu_tokenizer)
            for name, record in records.items()
            if record
        }

    @cached_property
    def speed_results(self) -> SpeedResults | None:
        """The stored speed benchmark of the contenders, if one has been run."""
        return load_speed_results(self.study, self.contenders) if self.test_results else None

    @cached_property
    def teachers_differ(self) -> bool:
        """Whether the full-length trials' teachers have different BLEU scores."""
        return (
            len({self.study.teacher_bleu(trial) for trial in self.full_length_trials} - {None}) > 1
        )

    @cached_property
    def varying_costs(self) -> dict[str, dict[Trial, float]]:
        """The cost of each full-length trial, by each measure in which those trials differ."""
        vocab_sizes = {
            trial: len(self.study.dataset_of(trial).vocabulary) for trial in self.full_length_trials
        }
        costs: dict[str, dict[Trial, float]] = {
            name: {
                trial: cost(trial.recipe, vocab_size) for trial, vocab_size in vocab_sizes.items()
            }
            for name, cost in COST_FUNCTIONS.items()
        }
        if self.front:  # it already sets the scores against what matters
            return {}
        costs["milliseconds a sentence"] = {
            trial: trial.latency_ms for trial in vocab_sizes if trial.latency_ms
        }
        return {
            name: by_trial for name, by_trial in costs.items() if costs_differ(by_trial.values())
        }

    def as_json(self) -> dict[str, Any]:
        """Return the output of `report --json`."""
        return {
            "trials": [self._trial_json(trial) for trial in self.study.trials],
            "metric": self.study.search.metric,
            "status": self.status,
            "best": self._trial_json(self.best) if self.best else None,
            "front": [trial.number for trial in self.front.scores] if self.front else None,
            "one_layer": self.one_layer_trial.number if self.one_layer_trial else None,
            "steps_trained": self.steps_trained,
            "steps_requested": self.steps_requested,
            **(self.verdict.as_json() if self.verdict else self.result_type.empty_json),
            "test": [result.as_json() for result in self.test_results],
            "race": self.speed_results.as_json() if self.speed_results else None,
            "teacher_bleu": self.teacher_scores.get("bleu"),
            "signature": self.best_scores.get("signature"),
            "rank_agreement": [
                asdict(agreement) | {"low": agreement.low} for agreement in self.rank_agreements
            ],
            "varying_costs": list(self.varying_costs),
        }

    def trial_rows(self) -> list[dict[str, Any]]:
        """Return a flat row per trial, with a column per setting that is searched or varies."""
        trials = self.study.trials
        all_settings = [
            {key: _as_scalar(value) for key, value in effective_settings(self.study, trial).items()}
            for trial in trials
        ]
        varying_keys = (
            key
            for settings in all_settings
            for key in settings
            if settings[key] != all_settings[0].get(key, settings[key])
        )
        keys = dict.fromkeys(
            [*(key for trial in trials for key in expanded(trial.params)), *varying_keys]
        )
        return [
            {name: value for name, value in self._trial_json(trial).items() if name != "params"}
            | {key: settings[key] for key in keys if key in settings}
            for trial, settings in zip(trials, all_settings, strict=True)
        ]

    @property
    def _best_run(self) -> Trial | None:
        """The best trial or, if a comparison lost that run, its recipe's first complete one."""
        return self.contenders[self.best][0] if self.best and self.best.lost else self.best

    def _final_runs(self, trial: Trial) -> list[Trial]:
        return self.verdict.runs.get(trial, []) if self.verdict else []

    def _test_record(self, trial: Trial) -> dict[str, Any]:
        """Return the trial's scores on the first test set, which exist after `report --test`."""
        if not self.test_splits or trial not in self.testable_runs:
            return {}
        return self.study.test_scores(trial, self.test_splits[0])

    def _trial_json(self, trial: Trial) -> dict[str, Any]:
        return trial.values("number", "role", "state", "params", "valid_bleu", "one_pass_bleu") | {
            "metric": self.study.search.metric,
            "valid_score": trial.valid_score,
            "confirmed_score": self.confirmed_score(trial),
            "test_score": self.test_score(trial),
            "confirmed_bleu": self.confirmed_bleu(trial),
            "confirmed_seeds": len(self._final_runs(trial)) or None,
            "teacher_bleu": self.study.teacher_bleu(trial),
            "test_bleu": self.test_bleu(trial),
            "decoding_seconds": self.decoding_stats(trial).get("seconds"),
            "repeated": self.decoding_stats(trial).get("repeated"),
            "name": trial_name(trial),
            **trial.values("baseline", "confirms", "scale", "promotes", "inherited"),
            **trial.values("steps", "steps_trained", *SPEED_FIELDS, "error"),
        }


def _distinct_trials(study: Study) -> list[Trial]:
    """Return the searched trials and baselines, less searched ones that duplicate a baseline."""
    baseline_fingerprints = {
        trial.sample.fingerprint
        for trial in study.with_role(Role.BASELINE)
        if trial.finished and not trial.is_paper_method
    }
    return [
        trial
        for trial in study.with_role(Role.SEARCH, Role.BASELINE)
        if trial.baseline
        or trial.scale < 1
        or trial.sample.fingerprint not in baseline_fingerprints
    ]


def _as_scalar(value: Any) -> Any:
    """Return a list as JSON text, so that it fits a table's cell, and any other value unchanged."""
    return json.dumps(value) if isinstance(value, list) else value


def _leaderboard_key(trial: Trial) -> tuple[float, ...]:
    """Return a sort key: complete trials first, then longer runs, then higher scores."""
    score = trial.valid_score or 0
    return STATE_ORDER.index(trial.state), -trial.scale, -score, -trial.step, trial.number


@dataclass(frozen=True)
class RankAgreement:
    """The correlation between the scores of the same samples at two consecutive scales."""

    shorter: float
    longer: float
    samples: int
    """The number of samples that were trained at both scales."""
    spearman: float | None
    """The rank correlation of their scores, unless there are too few to tell."""

    @property
    def low(self) -> bool:
        """Whether the correlation is low enough to warn that short runs may mislead."""
        return self.spearman is not None and self.spearman < LOW_SPEARMAN

    @property
    def sentence(self) -> str:
        lengths = f"{100 * self.shorter:.3g}% and {100 * self.longer:.3g}% of the full steps"
        if self.spearman is None:
            return f"Too few recipes were trained for both {lengths} to compare their rankings."
        agreement = (
            f"The rankings of {self.samples} recipes after {lengths} have a Spearman correlation "
            f"of {self.spearman:.2f}."
        )
        return f"Short runs may have dropped a good recipe. {agreement}" if self.low else agreement


def _rank_agreements(study: Study) -> list[RankAgreement]:
    """Return the Spearman correlation of scores between each two consecutive scales."""
    if not any(trial.scale < 1 for trial in study.trials):
        return []
    agreements = []
    for scales in pairwise(study.search.scales):
        # A sample is identified by the number of its first trial.
        short_scores, long_scores = (
            {
                first_trial_number(trial): trial.valid_score
                for trial in ranked_trials(study.trials, scale)
            }
            for scale in scales
        )
        pairs = [
            (score, long_scores[number])
            for number, score in short_scores.items()
            if number in long_scores
        ]
        scores_by_scale = list(zip(*pairs, strict=True))
        scores_vary = all(len(set(scores)) > 1 for scores in scores_by_scale)
        spearman = None
        if len(pairs) >= MIN_AGREEMENT_SAMPLES and scores_vary:
            spearman = float(stats.spearmanr(*scores_by_scale).statistic)
        agreements.append(RankAgreement(*scales, len(pairs), spearman))
    return agreements


def _describe_status(study: Study) -> str | None:
    """Describe how far an unfinished study has come, or return None if it has ended."""
    is_running = study.is_running()
    if all(trial.finished for trial in study.trials) and (study.trials or not is_running):
        return None
    ended_sentence = (
        f"{format_count(sum(trial.finished for trial in study.trials), 'run')} ended so far."
    )
    if not is_running:
        return f"The study is stopped, and the command that began it resumes it. {ended_sentence}"
    in_progress = [f"{name} ({fraction:.0%})" for name, fraction in study.shared_progress.items()]
    in_progress += [_trial_progress(trial) for trial in study.trials if trial.state == "running"]
    details = f": {join_names(in_progress, 'and')}" if in_progress else ""
    return f"The study is running{details}. {ended_sentence} {_remaining_work(study)}"


def _trial_progress(trial: Trial) -> str:
    """Describe a running trial, as in "trial 3 (40%)". A rerun is named after its original."""
    label = f"trial {trial.number}"
    if trial.confirms is not None:
        label = f"trial {trial.confirms} on seed {trial.recipe.training.seed}"
    return f"{label} ({trial.step / trial.steps:.0%})"


def _remaining_work(study: Study) -> str:
    """Return a sentence on how many runs a running study still has to do."""
    if study.description.compared:
        return f"It has {len(study.description.compared) * study.search.initial_seed_count} in all."
    reruns = study.with_role(Role.CONFIRMATION)
    if reruns:
        return f"This round of fresh seeds has {sum(not trial.finished for trial in reruns)} more."
    num_sampled = sum(trial.is_sampled and not trial.inherited for trial in study.trials)
    final_clause = (
        ", and then retrains the best on fresh seeds" if study.search.confirm_seeds else ""
    )
    num_planned = max(study.search.trials, num_sampled)
    return f"It has begun {num_sampled} of {num_planned} trials{final_clause}."
