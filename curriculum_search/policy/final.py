"""The final phase: the best recipes are retrained on the same fresh seeds, for a paired test.

The finalists are the best searched trials. The rivals are the baselines that may win, which are all
but the paper's whole method. Both together are the entrants, and the entrants that completed are
the contenders. A confirmation is a repeat of a trial on a fresh seed.

A recipe's settings are its values other than the curriculum schedule.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from curriculum_search.policy.baselines import baselines, missing_baselines, paper_method
from curriculum_search.policy.phase import (
    Phase,
    Proposal,
    TrialBudget,
    Trials,
    pareto_front,
    ranked_trials,
    sampled_trials,
    timed_trials,
)
from curriculum_search.space.sample import Sample
from curriculum_search.space.settings import DEFAULT_FINALISTS, SearchSettings
from curriculum_search.space.space import Space
from curriculum_search.space.spec import StudySpec
from curriculum_search.study.trial import PAPER_METHOD, Role, Trial

SeedRule = Callable[[], Mapping[Trial, int]]
"""Returns the fresh seeds that contenders should have at the next interim analysis, if any."""


@dataclass
class FinalPhase(Phase):
    """The final of a search: missing baselines, the paper's method, and then the confirmations."""

    _space: Space
    _seeds_wanted: SeedRule
    """Seeds are added, round by round, for as long as this asks for more."""
    _concluded_at: int | None
    """The number of trials when the verdict was fixed. Only further search reopens the final."""

    def propose(self, trials: Trials, budget: TrialBudget) -> list[Proposal]:
        if not budget.has_idle_worker or len(trials) == self._concluded_at:
            return []
        first_round = self._first_round(trials)
        if first_round:
            return first_round
        proposals = self._next_round(trials)
        run_steps = [proposal.sample.training_spec.steps for proposal in proposals]
        return proposals if proposals and budget.allows(run_steps) else []

    def stop_reason(self, trials: Trials, budget: TrialBudget) -> str | None:
        if budget.limit and len(trials) != self._concluded_at and self._next_round(trials):
            return f"{budget.limit.name} leaves no room for more repeats on fresh seeds"
        return None

    def _first_round(self, trials: Trials) -> list[Proposal]:
        """Return the missing runs that every final needs, for which the search reserved time."""
        search = self._space.search
        ranking = ranked_trials(trials) or contenders(trials)
        if not ranking:
            return []
        best = ranking[0]
        # If a baseline is best because no searched trial completed, the others exist already.
        new_baselines = [] if best.baseline else missing_baselines(self._space, trials, best.sample)
        confirmations = []
        paper_trial = paper_method_trial(trials, best)
        if not new_baselines:  # a baseline is a contender only once it is complete
            to_confirm = [
                trial for trial in final_entrants(trials, search) if trial.state == "complete"
            ]
            if paper_trial and paper_trial.state == "complete":
                to_confirm.append(paper_trial)
            seed_counts = dict.fromkeys(to_confirm, search.initial_seed_count)
            confirmations = _missing_confirmations(trials, seed_counts)
        if paper_trial is None and _runs_paper_method(search):
            sample = paper_method(self._space.typical, best.steps)
            new_baselines.append(Proposal(Role.BASELINE, sample, baseline=PAPER_METHOD))
        return new_baselines + confirmations

    def _next_round(self, trials: Trials) -> list[Proposal]:
        """Return the further confirmations that the scores so far call for."""
        # Seeds given out on incomplete scores would change the verdict that follows the retry.
        if not self.is_done(trials) or _has_lost_run(trials, self._space.search):
            return []
        return _missing_confirmations(trials, self._seeds_wanted())


@dataclass
class FixedFinalPhase(Phase):
    """The final of a comparison: every recipe on every seed.

    A recipe's first run is a baseline with the recipe's name, and its other runs confirm that.
    """

    _spec: StudySpec

    def propose(self, trials: Trials, budget: TrialBudget) -> list[Proposal]:
        first_trials = {trial.baseline: trial for trial in trials if trial.baseline}
        first_runs = [
            Proposal(Role.BASELINE, self._first_sample(space), baseline=name, compared=name)
            for name, space in self._spec.compared.items()
            if name not in first_trials
        ]
        seed_counts = dict.fromkeys(first_trials.values(), self._spec.search.initial_seed_count - 1)
        return first_runs or _missing_confirmations(trials, seed_counts)

    def _first_sample(self, space: Space) -> Sample:
        """Return a compared recipe, which is a space with no ranges, on the study's first seed."""
        return _with_seed(Sample({}, space.typical.recipe), self._spec.first_seed)


def final_entrants(trials: Trials, search: SearchSettings) -> list[Trial]:
    """Return the trials that a study's final compares: its front, or else `entrants`."""
    if not search.cost:
        return entrants(trials, search.finalists)
    front = pareto_front({trial: trial.cost_ms(search.cost) for trial in timed_trials(trials)})
    # Too long a front loses the models that gain least over the next faster one.
    while len({trial.sample.weights_fingerprint for trial in front}) > max(search.finalists, 2):
        gains = {
            trial: (trial.valid_score or 0) - (faster.valid_score or 0)
            for faster, trial in pairwise(front[:-1])
        }
        front.remove(min(gains, key=gains.__getitem__))
    return front


def entrants(trials: Trials, max_finalists: int = DEFAULT_FINALISTS) -> list[Trial]:
    """Return a search's finalists, and then the rivals that have the best trial's settings.

    If there are rivals, a finalist must also differ from the best trial in schedule alone, so that
    any winner's lead is due to its schedule. A finalist that equals a rival is entered as that
    rival. If that leaves one rival alone, the next best trial joins it, whatever its settings.
    """
    ranking = ranked_trials(trials)
    rivals = [trial for trial in trials if trial.role is Role.BASELINE and trial.is_candidate]
    if not ranking or not rivals:
        return ranking[:max_finalists] + rivals
    best_settings = ranking[0].sample.settings_and_steps_fingerprint
    rivals = [
        rival
        for rival in rivals
        if (rival.derived_from or rival.sample.settings_and_steps_fingerprint) == best_settings
    ]
    rival_fingerprints = {rival.sample.fingerprint for rival in rivals}
    non_rivals = [trial for trial in ranking if trial.sample.fingerprint not in rival_fingerprints]
    top_trials = [trial for trial in ranking if same_settings(trial, ranking[0])][:max_finalists]
    finalists = [trial for trial in top_trials if trial in non_rivals]
    if not finalists and len(rivals) == 1:
        finalists = non_rivals[:1]
    return finalists + rivals


def contenders(trials: Trials, max_finalists: int = DEFAULT_FINALISTS) -> list[Trial]:
    """Return the entrants that are complete, and so may win."""
    return [trial for trial in entrants(trials, max_finalists) if trial.state == "complete"]


def paper_method_trial(trials: Trials, trial: Trial) -> Trial | None:
    """Return the run of the paper's method that has this trial's number of steps."""
    return next(
        (other for other in trials if other.is_paper_method and other.steps == trial.steps), None
    )


def same_settings(trial: Trial, other: Trial) -> bool:
    """Return whether two trials differ in schedule alone."""
    return (
        trial.sample.settings_and_steps_fingerprint == other.sample.settings_and_steps_fingerprint
    )


def confirmations_by_seed(trials: Trials, trial: Trial, num_seeds: int) -> dict[int, Trial | None]:
    """Return a trial's confirmation on each of `num_seeds` fresh seeds, or None if it is missing.

    The seeds are the same for every contender, so that they can be compared seed by seed.
    """
    runs = {run.recipe.training.seed: run for run in trials if run.confirms == trial.number}
    first_seed = trial.recipe.training.seed + 1
    return {seed: runs.get(seed) for seed in range(first_seed, first_seed + num_seeds)}


def confirmation_runs(
    trials: Trials, trial: Trial, seed_counts: Sequence[int]
) -> list[Trial | None]:
    """Return a trial's confirmations in seed order, padded with None to `seed_counts[0]` entries.

    `seed_counts` holds the number of seeds at each interim analysis, so its last is the maximum.
    """
    runs = list(confirmations_by_seed(trials, trial, seed_counts[-1]).values())
    return runs[: max(len(runs) - runs.count(None), seed_counts[0])]


def reference_count(search: SearchSettings, num_rivals: int) -> int:
    """Return the number of baselines: the rivals and, if it runs, the paper's method."""
    return num_rivals + 1 if _runs_paper_method(search) else num_rivals


def confirmation_count(
    search: SearchSettings, num_samples: int, num_rivals: int, num_seeds: int
) -> int:
    """Return the maximum number of confirmations in a final that goes on to `num_seeds` seeds.

    After the first round, only the leader and those that it is compared with continue.
    """
    num_finalists = min(num_samples, search.finalists)
    num_baselines = reference_count(search, num_rivals)
    first_round_runs = (num_finalists + num_baselines) * search.initial_seed_count
    num_continuing = num_baselines + (1 if num_rivals else num_finalists)
    return first_round_runs + num_continuing * (num_seeds - search.initial_seed_count)


def reserved_seeds(search: SearchSettings) -> int:
    """Return the number of seeds that a time limit reserves: those of the first two rounds."""
    return search.analysis_seed_counts[:2][-1]


def reserved_run_count(space: Space, trials: Trials, sample: Sample) -> int:
    """Return how many more runs the final would need, if `sample` were tried next and led."""
    search = space.search
    rival_fingerprints = {baseline.fingerprint for baseline in baselines(sample, space).values()}
    num_missing_rivals = len(missing_baselines(space, trials, sample))
    num_samples = len(sampled_trials(trials))
    # A second round is worth less than having a searched trial in the final at all.
    num_seeds = reserved_seeds(search) if num_samples else search.initial_seed_count
    num_confirmations = confirmation_count(
        search, num_samples + 1, len(rival_fingerprints), num_seeds
    )
    if not num_missing_rivals:  # an earlier final may have run some confirmations
        existing_counts = Counter(trial.confirms for trial in trials)
        num_confirmations -= sum(
            min(existing_counts[trial.number], num_seeds)
            for trial in trials
            if trial.is_paper_method
            or (trial.baseline and trial.sample.fingerprint in rival_fingerprints)
        )
    return reference_count(search, num_missing_rivals) + num_confirmations


def _runs_paper_method(search: SearchSettings) -> bool:
    return search.built_in_baselines and search.confirm_seeds != 0


def _has_lost_run(trials: Trials, search: SearchSettings) -> bool:
    """Return whether a machine failure ended a run of an entrant or of the paper's method."""
    entrant_trials = final_entrants(trials, search)
    paper_runs = [paper_method_trial(trials, trial) for trial in entrant_trials]
    numbers = {trial.number for trial in (*entrant_trials, *paper_runs) if trial}
    return any(run.lost and (run.number in numbers or run.confirms in numbers) for run in trials)


def _missing_confirmations(trials: Trials, seed_counts: Mapping[Trial, int]) -> list[Proposal]:
    """Return the proposals that bring each trial to its number of fresh seeds."""
    return [
        Proposal(
            Role.CONFIRMATION,
            _with_seed(trial.sample, seed),
            confirms=trial.number,
            compared=trial.compared,
        )
        for trial, num_seeds in seed_counts.items()
        for seed, run in confirmations_by_seed(trials, trial, num_seeds).items()
        if run is None
    ]


def _with_seed(sample: Sample, seed: int) -> Sample:
    return Sample(sample.params | {"training.seed": seed}, sample.recipe.with_seed(seed))
