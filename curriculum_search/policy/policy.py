"""Which trials a study has.

The policy sees only trials and their scores, so it can be replayed on recorded ones.
"""

from collections.abc import Callable, Sequence

from curriculum_search.policy.baselines import PAPER_METHOD, baselines, paper_method
from curriculum_search.policy.confirmation import (
    confirmations,
    contenders,
    paper_method_for,
    ranked,
    reseeded,
    shorter_runs,
)
from curriculum_search.policy.cost import cost_after, opens_with_baselines, sample_count
from curriculum_search.policy.promotion import due_promotions, first_run, first_scale, is_promoting
from curriculum_search.policy.proposal import Proposal
from curriculum_search.policy.sampler import Sampler
from curriculum_search.space.sample import Sample
from curriculum_search.space.space import Space
from curriculum_search.study.trial import Trial

MOST_OPEN = 48
"""How many trials are chosen ahead by a sampler that learns nothing by waiting."""

Affordable = Callable[[int, float], bool]
"""Whether the budget has room for a run of so many steps, and for so many more after it."""


class Policy:
    """Its caller adds each proposal to `trials`, and sets a trial's state and score as it ends."""

    def __init__(
        self,
        space: Space,
        trials: Sequence[Trial],
        affordable: Affordable = lambda steps, later_steps: True,
        concluded: bool = False,
    ) -> None:
        """A study that has `concluded` with a verdict gets no more runs, unless it searches on."""
        self.ending: str | None = None
        """Why the search has fewer trials than were asked for."""
        self._space, self._search, self._trials = space, space.search, trials
        self._affordable, self._sampler = affordable, Sampler(space)
        self._concluded_at = len(trials) if concluded else None
        self._samples = sample_count(space)
        self._tried = {
            self._at_full_length(trial).identity
            for trial in trials
            if trial.role != "confirmation" and trial.baseline != PAPER_METHOD
        }

    def propose(self, workers: int, idle: bool) -> list[Proposal]:
        """The trials to add now. `idle` says whether one of the workers has nothing to do."""
        proposals = self._opening_baselines() or self._next_sample(workers, idle)
        if not proposals and idle and self._has_samples(self._samples - 1):
            proposals = self._promotions()
        if not proposals and idle and self._has_samples(self._search.trials):
            proposals = self._closing_runs()
        self._tried |= {p.sample.identity for p in proposals if p.baseline != PAPER_METHOD}
        return proposals

    def foreseen(self) -> list[Sample]:
        """The first runs of the space's samples, or in a large space, of some of them."""
        return [sample.at_scale(self._search.scales[0]) for sample in self._space.distinct_samples]

    def untried(self) -> list[Sample]:
        """The runs that it may yet propose, or in a large space, some of them."""
        untried = (
            sample for sample in self._space.distinct_samples if sample.identity not in self._tried
        )
        return [sample.at_scale(self._search.scales[0]) for sample in untried]

    def _opening_baselines(self) -> list[Proposal]:
        if not opens_with_baselines(self._space) or self._sampled():
            return []
        return self._missing_baselines(self._space.typical)

    def _next_sample(self, workers: int, idle: bool) -> list[Proposal]:
        search, sampled = self._search, self._sampled()
        if len(sampled) >= search.trials:
            return []
        # The last sample goes straight to full length, so it waits for all that short runs can say.
        if len(sampled) == self._samples - 1 and is_promoting(self._trials, search.scales):
            return []
        searched = [trial for trial in self._trials if trial.role == "search"]
        running = [trial for trial in searched if not trial.finished]
        # TPE chooses as late as it can, and so does a study that must watch its budget.
        sparing = search.sampler == "tpe" or search.device_hours
        if len(running) >= max(2 * workers * idle, 0 if sparing else MOST_OPEN):
            return []
        if workers == 1 and search.sampler == "tpe":
            # One job waits while another runs. TPE is shown all but the last, whichever ends first,
            # so that an interruption does not change what it tries.
            if running and running != searched[-1:]:
                return []
            running = searched[-1:]
        known = [trial for trial in searched if trial not in running]
        if not (sample := self._sampler.ask(self._tried, known, running)):
            self.ending = "the space has no more distinct samples"
            return []
        scale = first_scale(len(sampled), self._samples, search.scales)
        if not self._has_room_for(sample, scale):
            self.ending = "what is left of search.device_hours is kept for confirmation"
            return []
        self.ending = None
        return [Proposal("search", sample, scale)]

    def _has_room_for(self, sample: Sample, scale: float) -> bool:
        """Whether its run fits, and after it the promotions and the final, were it to lead them."""
        if not self._search.device_hours:
            return True
        sampled, steps = self._sampled(), sample.trajectory.steps
        later = cost_after(self._space, [*(trial.scale for trial in sampled), scale])
        later -= sum(t.scale for t in self._trials if t.promotes is not None and not t.inherited)
        if opens_with_baselines(self._space):  # which are then paid for already
            later -= sum(t.role == "baseline" and t.baseline != PAPER_METHOD for t in self._trials)
        longest = max([steps, *(t.steps / t.scale for t in sampled if t.state != "failed")])
        return self._affordable(round(scale * steps), later * longest)

    def _has_samples(self, count: int) -> bool:
        """Whether it has so many, or can have no more.

        While a trial is open, its result may change what the budget allows.
        """
        sampled = self._sampled()
        ended = self.ending is not None and all(trial.finished for trial in sampled)
        return ended or len(sampled) >= count

    def _promotions(self) -> list[Proposal]:
        return [
            Proposal("search", self._at_full_length(trial), scale, promotes=first_run(trial))
            for trial, scale in due_promotions(self._trials, self._search.scales)
        ]

    def _closing_runs(self) -> list[Proposal]:
        """Once the search is over: the baselines with its best settings, and then the final."""
        trials = self._trials
        if len(trials) == self._concluded_at:
            return []
        if any(not trial.finished and trial.role != "confirmation" for trial in trials):
            return []
        best = next(iter(ranked(trials) or contenders(trials)), None)
        return (self._references(best) or self._confirmations(best)) if best else []

    def _references(self, best: Trial) -> list[Proposal]:
        # Where a baseline is the best for want of trials, the others are there already.
        proposals = [] if best.baseline else self._missing_baselines(best.sample)
        search = self._search
        needs_paper = search.built_in_baselines and search.confirm_seeds
        if needs_paper and not paper_method_for(self._trials, best):
            sample = paper_method(self._space.typical, best.steps)
            proposals.append(Proposal("baseline", sample, baseline=PAPER_METHOD))
        return proposals

    def _confirmations(self, best: Trial) -> list[Proposal]:
        trials, seeds = self._trials, self._search.confirm_seeds
        final, paper = contenders(trials), paper_method_for(trials, best)
        fresh = [
            Proposal("confirmation", reseeded(trial, seed), confirms=trial.number)
            for trial in final + ([paper] if paper and paper.state == "complete" else [])
            for seed, run in confirmations(trials, trial, seeds).items()
            if run is None
        ]
        shorter = [
            Proposal("confirmation", trial.sample, scale, confirms=trial.number)
            for trial in (final if seeds else ())
            for scale in self._search.scales[:-1]
            if scale not in shorter_runs(trials, trial)
        ]
        return fresh + shorter

    def _missing_baselines(self, sample: Sample) -> list[Proposal]:
        added = {
            (t.baseline, t.sample.identity, t.derived_from) for t in self._trials if t.baseline
        }
        proposals = []
        for name, baseline in baselines(sample, self._space).items():
            origin = sample.settings_identity if name in self._search.own_baselines else None
            if (name, baseline.identity, origin) not in added:
                proposals.append(Proposal("baseline", baseline, baseline=name, derived_from=origin))
        return proposals

    def _sampled(self) -> list[Trial]:
        return [trial for trial in self._trials if trial.is_sampled and not trial.inherited]

    def _at_full_length(self, trial: Trial) -> Sample:
        if trial.scale == 1:
            return trial.sample
        sample = self._space.sample(trial.params)
        assert sample
        return sample
