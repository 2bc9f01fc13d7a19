"""The final: the contenders are trained again on the same fresh seeds, for a verdict to rest on.

A search's contenders are its best trials and its baselines. A comparison's are fixed.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from curriculum_search.policy.baselines import baselines, missing_baselines, paper_method
from curriculum_search.policy.phase import (
    Phase,
    Proposal,
    TrialBudget,
    Trials,
    ranked_trials,
    sampled_trials,
)
from curriculum_search.space.sample import Sample
from curriculum_search.space.settings import DEFAULT_FINALISTS, SearchSettings
from curriculum_search.space.space import Space
from curriculum_search.space.spec import StudySpec
from curriculum_search.study.trial import PAPER_METHOD, Role, Trial

SeedRule = Callable[[], Mapping[Trial, int]]
"""Returns the fresh seeds that contenders should have at the next interim analysis, if any."""


class FinalPhase(Phase):
    """The final of a search: missing baselines, the paper's method, and then the fresh seeds.

    Seeds are added for as long as `seeds_wanted` asks for them. A study whose verdict was fixed
    when it had `concluded_at` trials gets no more runs, unless it searches on.
    """

    def __init__(self, space: Space, seeds_wanted: SeedRule, concluded_at: int | None) -> None:
        self._space = space
        self._seeds_wanted = seeds_wanted
        self._concluded_at = concluded_at

    def propose(self, trials: Trials, budget: TrialBudget) -> list[Proposal]:
        if not budget.has_idle_worker or len(trials) == self._concluded_at:
            return []
        first_round = self._first_round(trials)
        if first_round:
            return first_round
        runs = self._next_round(trials)
        run_steps = [run.sample.training_spec.steps for run in runs]
        return runs if runs and budget.allows(run_steps) else []

    def stop_reason(self, trials: Trials, budget: TrialBudget) -> str | None:
        if budget.limit and len(trials) != self._concluded_at and self._next_round(trials):
            return f"{budget.limit.name} leaves no room to settle the final"
        return None

    def _first_round(self, trials: Trials) -> list[Proposal]:
        """Return the runs that every final needs, for which the search has reserved time."""
        search = self._space.search
        best = next(iter(ranked_trials(trials) or contenders(trials)), None)
        if best is None:
            return []
        # Where a baseline is the best for want of trials, the others are there already.
        due = [] if best.baseline else missing_baselines(self._space, trials, best.sample)
        repeats = []
        paper = paper_method_trial(trials, best)
        if not due:  # a baseline is entered only once it is complete
            entered = contenders(trials, search.finalists)
            if paper and paper.state == "complete":
                entered.append(paper)
            repeats = _missing_repeats(trials, dict.fromkeys(entered, search.initial_seed_count))
        if paper is None and _runs_paper_method(search):
            sample = paper_method(self._space.typical, best.steps)
            due.append(Proposal(Role.BASELINE, sample, baseline=PAPER_METHOD))
        return due + repeats

    def _next_round(self, trials: Trials) -> list[Proposal]:
        """Return the further seeds that the scores so far call for."""
        # Seeds given out on incomplete scores would change the verdict that follows the retry.
        if not self.is_done(trials) or _has_lost_run(trials, self._space.search.finalists):
            return []
        return _missing_repeats(trials, self._seeds_wanted())


class FixedFinalPhase(Phase):
    """The final of a comparison: every recipe on every seed.

    A recipe's first run is a baseline with the recipe's name, and its other runs confirm that.
    """

    def __init__(self, spec: StudySpec) -> None:
        self._spec = spec

    def propose(self, trials: Trials, budget: TrialBudget) -> list[Proposal]:
        entered = {trial.baseline: trial for trial in trials if trial.baseline}
        first_runs = [
            Proposal(Role.BASELINE, self._first_sample(space), baseline=name, compared=name)
            for name, space in self._spec.compared.items()
            if name not in entered
        ]
        repeat_counts = dict.fromkeys(entered.values(), self._spec.search.initial_seed_count - 1)
        return first_runs or _missing_repeats(trials, repeat_counts)

    def _first_sample(self, space: Space) -> Sample:
        return _reseeded(Sample({}, space.typical.recipe), self._spec.first_seed)


def entrants(trials: Trials, max_finalists: int = DEFAULT_FINALISTS) -> list[Trial]:
    """Return a search's finalists, and then the baselines that have the best one's settings.

    Beside baselines, a finalist too must differ from the best in schedule alone, so that whichever
    wins, its leads are the schedule's. One that equals a baseline is entered as that baseline. If
    that leaves the baseline alone, the next best trial joins it, whatever its settings.
    """
    searched = ranked_trials(trials)
    rivals = [trial for trial in trials if trial.role is Role.BASELINE and trial.is_candidate]
    if not searched or not rivals:
        return searched[:max_finalists] + rivals
    settings_id = searched[0].sample.settings_and_steps_fingerprint
    rivals = [
        t
        for t in rivals
        if (t.derived_from or t.sample.settings_and_steps_fingerprint) == settings_id
    ]
    taken = {trial.sample.fingerprint for trial in rivals}
    best = [trial for trial in searched if same_settings(trial, searched[0])][:max_finalists]
    finalists = [trial for trial in best if trial.sample.fingerprint not in taken]
    if not finalists and len(rivals) == 1:
        finalists = [trial for trial in searched if trial.sample.fingerprint not in taken][:1]
    return finalists + rivals


def contenders(trials: Trials, max_finalists: int = DEFAULT_FINALISTS) -> list[Trial]:
    """Return the entrants that are complete, and so may win."""
    return [trial for trial in entrants(trials, max_finalists) if trial.state == "complete"]


def paper_method_trial(trials: Trials, trial: Trial) -> Trial | None:
    """Return the run of the paper's method that has this trial's number of steps."""
    return next((t for t in trials if t.is_paper_method and t.steps == trial.steps), None)


def same_settings(trial: Trial, other: Trial) -> bool:
    """Whether two trials differ in schedule alone."""
    return (
        trial.sample.settings_and_steps_fingerprint == other.sample.settings_and_steps_fingerprint
    )


def confirmations_by_seed(trials: Trials, trial: Trial, seeds: int) -> dict[int, Trial | None]:
    """Return the trial's run on each of so many fresh seeds, or None where there is none yet.

    The seeds are the same for every contender, so that they can be compared seed by seed.
    """
    runs = {run.recipe.training.seed: run for run in trials if run.confirms == trial.number}
    first = trial.recipe.training.seed + 1
    return {seed: runs.get(seed) for seed in range(first, first + seeds)}


def confirmation_runs(trials: Trials, trial: Trial, looks: Sequence[int]) -> list[Trial | None]:
    """Return the trial's runs on fresh seeds: at least `looks[0]`, and at most `looks[-1]`."""
    runs = list(confirmations_by_seed(trials, trial, looks[-1]).values())
    return runs[: max(len(runs) - runs.count(None), looks[0])]


def reference_count(search: SearchSettings, rivals: int) -> int:
    """Return the number of baselines: the `rivals` and, if it runs, the paper's method."""
    return rivals + 1 if _runs_paper_method(search) else rivals


def confirmation_count(search: SearchSettings, samples: int, rivals: int, seeds: int) -> int:
    """Return the most runs on fresh seeds in a final that goes on to `seeds` seeds.

    After the first round, only the leader and those that it is measured against go on.
    """
    finalists = min(samples, search.finalists)
    references = reference_count(search, rivals)
    going_on = references + (1 if rivals else finalists)
    return (finalists + references) * search.initial_seed_count + going_on * (
        seeds - search.initial_seed_count
    )


def reserved_seeds(search: SearchSettings) -> int:
    """Return the seeds that a time limit keeps room for: those of the first two rounds."""
    return search.analysis_seed_counts[:2][-1]


def reserved_run_count(space: Space, trials: Trials, sample: Sample) -> int:
    """Return how many more runs the final would need, if `sample` were tried next and led."""
    search = space.search
    rival_ids = {baseline.fingerprint for baseline in baselines(sample, space).values()}
    missing = len(missing_baselines(space, trials, sample))
    samples = len(sampled_trials(trials))
    # A second round is worth less than having a searched trial in the final at all.
    seeds = reserved_seeds(search) if samples else search.initial_seed_count
    repeats = confirmation_count(search, samples + 1, len(rival_ids), seeds)
    if not missing:  # then a final that has ended early has left some of the repeats made
        repeat_counts = Counter(trial.confirms for trial in trials)
        repeats -= sum(
            min(repeat_counts[trial.number], seeds)
            for trial in trials
            if trial.is_paper_method or (trial.baseline and trial.sample.fingerprint in rival_ids)
        )
    return reference_count(search, missing) + repeats


def _runs_paper_method(search: SearchSettings) -> bool:
    return search.built_in_baselines and search.confirm_seeds != 0


def _has_lost_run(trials: Trials, max_finalists: int) -> bool:
    """Whether the machine lost a run of an entrant or of the paper's method."""
    entered = entrants(trials, max_finalists)
    paper_runs = [paper_method_trial(trials, trial) for trial in entered]
    numbers = {trial.number for trial in (*entered, *paper_runs) if trial}
    return any(t.lost and (t.number in numbers or t.confirms in numbers) for t in trials)


def _missing_repeats(trials: Trials, seed_counts: Mapping[Trial, int]) -> list[Proposal]:
    """Return the runs that bring each contender to its number of fresh seeds."""
    return [
        Proposal(
            Role.CONFIRMATION,
            _reseeded(trial.sample, seed),
            confirms=trial.number,
            compared=trial.compared,
        )
        for trial, seeds in seed_counts.items()
        for seed, run in confirmations_by_seed(trials, trial, seeds).items()
        if run is None
    ]


def _reseeded(sample: Sample, seed: int) -> Sample:
    return Sample(sample.params | {"training.seed": seed}, sample.recipe.with_seed(seed))
