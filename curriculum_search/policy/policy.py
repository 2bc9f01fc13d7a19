"""Which trials a study has.

The policy sees only trials and their scores, so it can be replayed on recorded ones.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from curriculum_search.policy import final
from curriculum_search.policy.baselines import baselines, opens_with_baselines
from curriculum_search.policy.final import (
    confirmation_count,
    contenders,
    lost_in_final,
    ranked,
    reference_count,
    reserved_seeds,
)
from curriculum_search.policy.phase import Proposal
from curriculum_search.policy.sampler import Sampler, untried_guesses
from curriculum_search.policy.search import (
    has_first_phase_alone,
    has_short_runs,
    schedules_of,
    settings_of,
)
from curriculum_search.policy.settings import (
    due_promotions,
    first_run,
    first_scale,
    planned_promotions,
    settings_count,
)
from curriculum_search.space.sample import Sample
from curriculum_search.space.space import Space
from curriculum_search.study.trial import PAPER_METHOD, Role, Trial

MOST_OPEN = 48
"""How many trials are chosen ahead by a sampler that learns nothing by waiting."""
NO_SAMPLES = "the space has no more distinct samples"


class Limit(Protocol):
    """A limit on the study's time."""

    name: str
    is_to_be_used: bool
    """Whether the search goes on past `search.trials` while there is room."""

    def allows(self, runs: Sequence[float]) -> bool:
        """Whether runs of so many steps fit beside the unfinished trials."""


class Policy:
    """Its caller adds each proposal to `trials`, and sets a trial's state and score as it ends."""

    def __init__(
        self,
        space: Space,
        trials: Sequence[Trial],
        limit: Limit | None = None,
        in_doubt: Callable[[], Mapping[Trial, int]] = dict,
        concluded: bool = False,
    ) -> None:
        """`in_doubt` gives the fresh seeds that contenders should have at the final's next look.

        A study that has `concluded` with a verdict gets no more runs, unless it searches on.
        """
        self.ending: str | None = None
        """Why the search has ended before its number of trials."""
        self._space, self._search, self._trials = space, space.search, trials
        self._limit, self._in_doubt = limit, in_doubt
        self._concluded_at = len(trials) if concluded else None
        self._most_samples: float = self._search.trials
        self._most_settings: float = settings_count(space)
        if limit and limit.is_to_be_used:
            self._most_samples = math.inf
            if has_first_phase_alone(space):
                self._most_settings = math.inf
        self._whole = Sampler(space)
        self._settings = Sampler(settings_of(space), settings_count(space))
        self._schedules: dict[str, Sampler] = {}
        self._can_have_settings = True
        self._tried = {self._at_full_length(trial).identity for trial in self._compared()}

    def propose(self, workers: int, idle: bool) -> list[Proposal]:
        """The trials to add now. `idle` says whether one of the workers has nothing to do."""
        proposals = self._opening_baselines() or self._next_sample(workers, idle)
        if not proposals and idle and not (self._wants_settings() and self._can_have_settings):
            proposals = self._promotions() or self._closing_runs()
        self._tried |= {p.sample.identity for p in proposals if p.baseline != PAPER_METHOD}
        return proposals

    def untried(self) -> list[Sample]:
        """The runs that it may propose next, or in a large space, some of them."""
        if self._wants_settings():
            scale = first_scale(self._most_settings, self._search.scales)
            return [sample.at_scale(scale) for sample in self._settings.untried(self._tried)]
        return self._full_length_sampler().untried(self._tried)

    def _opening_baselines(self) -> list[Proposal]:
        if not opens_with_baselines(self._space) or self._sampled():
            return []
        return final.missing_baselines(self._space, self._trials, self._space.typical)

    def _next_sample(self, workers: int, idle: bool) -> list[Proposal]:
        search, compared = self._search, self._compared()
        if len(self._sampled()) >= self._most_samples:
            return []
        running = [trial for trial in compared if not trial.finished]
        # A sampler that learns chooses as late as it can, and so does a study with a limit.
        sparing = search.sampler == "tpe" or self._limit
        if len(running) >= max(2 * workers * idle, 0 if sparing else MOST_OPEN):
            return []
        if workers == 1 and search.sampler == "tpe":
            # One job waits while another runs. The sampler is shown all but the last, whichever
            # ends first, so that an interruption does not change what it tries.
            if running and running != compared[-1:]:
                return []
            running = compared[-1:]
        shown = self._tried, [trial for trial in compared if trial not in running], running

        for own in self._space.first_samples:
            if own.identity not in self._tried:
                return self._if_room(own, for_settings=has_first_phase_alone(self._space))
        if self._wants_settings():
            proposals = self._if_room(self._settings.ask(*shown), for_settings=True)
            # While a trial is open, its result may change what the limit allows.
            self._can_have_settings = bool(proposals) or self._is_comparing_settings()
            if self._can_have_settings:
                return proposals
        if has_first_phase_alone(self._space):
            return []
        if self._is_comparing_settings() or self._promotions():
            return []
        if sample := self._full_length_sampler().ask(*shown):
            return self._schedules_baselines() or self._if_room(sample, for_settings=False)
        return self._if_room(self._whole.ask(*shown), for_settings=False)

    def _wants_settings(self) -> bool:
        sampled, keys = self._sampled(), self._space.settings_keys
        settings = {repr([*map(trial.params.get, keys)]) for trial in sampled}
        if len(sampled) >= self._most_samples:
            return False
        if len(settings) < self._most_settings:
            return True
        # Samples from `search.start_with` count as settings, and must not crowd out a final k.
        guesses = untried_guesses(self._settings.guesses, self._compared())
        return has_short_runs(self._space) and any(g.identity not in self._tried for g in guesses)

    def _is_comparing_settings(self) -> bool:
        """Whether a trial is open that may change which settings are best."""
        searched = [trial for trial in self._trials if trial.role is Role.SEARCH]
        families = Counter(trial.sample.family for trial in searched if trial.scale == 1)
        # Settings have a second run at full length only once their schedules are being searched.
        has_schedules = max(families.values(), default=0) > 1
        return has_short_runs(self._space) and any(
            not (trial.finished or (trial.is_sampled and trial.scale == 1 and has_schedules))
            for trial in searched
        )

    def _full_length_sampler(self) -> Sampler:
        """That of the schedules with the best settings, if short runs have chosen any."""
        if not (has_short_runs(self._space) and (best := ranked(self._trials)[:1])):
            return self._whole
        if (family := best[0].sample.family) not in self._schedules:
            self._schedules[family] = Sampler(schedules_of(self._space, best[0].params))
        return self._schedules[family]

    def _schedules_baselines(self) -> list[Proposal]:
        """They open the search of schedules, so that the sampler learns from them."""
        if not (has_short_runs(self._space) and (best := ranked(self._trials)[:1])):
            return []
        if any(t.baseline and t.sample.family == best[0].sample.family for t in self._compared()):
            return []
        return final.missing_baselines(self._space, self._trials, best[0].sample)

    def _if_room(self, sample: Sample | None, for_settings: bool) -> list[Proposal]:
        if not sample:
            self.ending = NO_SAMPLES
            return []
        scale = first_scale(self._most_settings, self._search.scales) if for_settings else 1
        steps = max([sample.trajectory.steps, *(t.steps / t.scale for t in self._sampled())])
        # Short runs overstate what long ones cost. Where their number was fitted to the time
        # beforehand, they all run, and the schedules get what is left.
        is_fitted = for_settings and self._most_settings < self._most_samples == math.inf
        if self._limit and not is_fitted:
            later = [steps * own for own in self._scales_after(sample, scale)]
            if not self._limit.allows([scale * sample.trajectory.steps, *later]):
                self.ending = f"what is left of {self._limit.name} is kept for confirmation"
                return []
        self.ending = None
        return [Proposal(Role.SEARCH, sample, scale)]

    def _scales_after(self, sample: Sample, scale: float) -> list[float]:
        """Those of the runs that would have to follow this one, were it to lead."""
        search, trials, sampled = self._search, self._trials, self._sampled()
        short = [own for own in (scale, *(trial.scale for trial in sampled)) if own < 1]
        planned = planned_promotions(len(short), search.scales)
        made = Counter(t.scale for t in trials if t.promotes is not None and not t.inherited)
        schedules = (
            math.ceil(sum(short + planned)) if scale < 1 and self._space.schedule_keys else 0
        )
        rivals = {own.identity for own in baselines(sample, self._space).values()}
        missing = len(final.missing_baselines(self._space, trials, sample))
        # A second look is worth less than having a searched trial in the final at all.
        seeds = reserved_seeds(search) if sampled else search.first_seeds
        repeats = confirmation_count(search, len(sampled) + 1, len(rivals), seeds)
        if not missing:  # then a final that has ended early has left some of them made
            had = Counter(trial.confirms for trial in trials)
            repeats -= sum(
                min(had[trial.number], seeds)
                for trial in trials
                if trial.is_paper_method or (trial.baseline and trial.sample.identity in rivals)
            )
        full = schedules + reference_count(search, missing) + repeats
        return [*(Counter(planned) - made).elements(), *[1] * full]

    def _promotions(self) -> list[Proposal]:
        return [
            Proposal(Role.SEARCH, self._at_full_length(trial), scale, promotes=first_run(trial))
            for trial, scale in due_promotions(self._trials, self._search.scales)
        ]

    def _closing_runs(self) -> list[Proposal]:
        """Once the search is over: the baselines with its best settings, and then the final."""
        space, trials = self._space, self._trials
        is_over = self.ending or len(self._sampled()) >= self._most_samples
        is_over = is_over or has_first_phase_alone(space)
        if not is_over or len(trials) == self._concluded_at:
            return []
        if any(not trial.finished for trial in self._compared()):
            return []
        if not (best := next(iter(ranked(trials) or contenders(trials)), None)):
            return []
        due = final.references(space, trials, best)
        if not any(proposal.baseline != PAPER_METHOD for proposal in due):
            due += final.first_look(space, trials, best)
        return due or self._next_look()

    def _next_look(self) -> list[Proposal]:
        if not all(trial.finished for trial in self._trials):
            return []
        # Seeds given out on incomplete scores would change the verdict that follows the retry.
        if lost_in_final(self._trials, self._search.finalists):
            return []
        runs = final.fresh_seeds(self._trials, self._in_doubt())
        steps = [run.sample.trajectory.steps for run in runs]
        if runs and self._limit and not self._limit.allows(steps):
            self.ending = f"{self._limit.name} leaves no room to settle the final"
            return []
        return runs

    def _sampled(self) -> list[Trial]:
        return [trial for trial in self._trials if trial.is_sampled and not trial.inherited]

    def _compared(self) -> list[Trial]:
        """The searched trials and the baselines."""
        first_runs = (trial for trial in self._trials if trial.role is not Role.CONFIRMATION)
        return [trial for trial in first_runs if not trial.is_paper_method]

    def _at_full_length(self, trial: Trial) -> Sample:
        if trial.scale == 1:
            return trial.sample
        sample = self._space.sample(trial.params)
        assert sample
        return sample
