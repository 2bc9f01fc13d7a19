"""How often the verdict claims a lead that is not there, and finds one that is.

    python -m benchmarks.simulate_verdicts --seed-noise 0.23 --sentence-noise 0.13 --leads 0.5 1

Each simulated study scores its schedules on one seed, and takes the best two and the baselines to
the final, which has fresh seeds and the same sentences. The final follows the real rule.
"""

import argparse
from dataclasses import dataclass

import numpy as np

from curriculum_search.space.settings import AUTO_SEED_COUNTS, DEFAULT_FINALISTS
from curriculum_search.verdict.statistics import (
    Lead,
    TailProbabilities,
    estimate_lead,
    maximin_winner,
    next_seed_counts,
    pooled_contenders_and_seeds,
)


@dataclass(frozen=True)
class Simulation:
    seed_noise: float
    """The standard deviation of one run's score."""
    sentence_noise: float
    """That of the gap between two schedules, over validation sets."""
    looks: tuple[int, ...] = AUTO_SEED_COUNTS
    schedules: int = 8
    baselines: int = 2

    def claims(self, advantage: float, studies: int) -> tuple[float, float]:
        """The share of studies that claim a lead, and their mean number of runs on fresh seeds.

        With no advantage, any clear lead counts. With one, a searched schedule has it, and only
        its lead over the first baseline counts.
        """
        generator, claims, runs = np.random.default_rng(0), 0, 0
        for _ in range(studies):
            # A schedule's luck with the validation set stays with it, whatever the seed.
            level = generator.normal(
                0, self.sentence_noise / 2**0.5, self.baselines + self.schedules
            )
            level[-1] += advantage
            first, *fresh = generator.normal(
                level, self.seed_noise, (1 + self.looks[-1], len(level))
            )
            finalists = self.baselines + np.argsort(-first[self.baselines :])[:DEFAULT_FINALISTS]
            winner, leads, used = self._final(
                np.array(fresh).T, [*range(self.baselines), *finalists]
            )
            is_found = winner == len(level) - 1 and leads[0].is_clear_gain
            claims += is_found if advantage else any(own.is_clear_gain for own in leads.values())
            runs += used
        return claims / studies, runs / studies

    def _final(self, fresh: np.ndarray, entered: list[int]) -> tuple[int, dict[int, Lead], int]:
        seeds = dict.fromkeys(entered, self.looks[0])
        while True:
            scores = {own: dict(enumerate(fresh[own, :count])) for own, count in seeds.items()}
            winner = maximin_winner(scores, seeds)
            rivals = [own for own in entered if own != winner]
            runners_up = [own for own in rivals if own >= self.baselines]
            tails = TailProbabilities.of_winner(
                len(entered), len(fresh), len(rivals), len(self.looks)
            )
            leads = {}
            for rival in rivals:
                group, shared = pooled_contenders_and_seeds(
                    scores, [*dict.fromkeys([winner, rival, *entered])]
                )
                leads[rival] = estimate_lead(
                    fresh[np.ix_(group, shared)], self.sentence_noise**2, tails
                )
            if not (wanted := next_seed_counts(seeds, winner, leads, self.looks, runners_up)):
                return winner, leads, sum(seeds.values())
            seeds |= {own: max(count, seeds[own]) for own, count in wanted.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for noise in ("seed", "sentence"):
        parser.add_argument(f"--{noise}-noise", type=float, required=True)
    parser.add_argument("--leads", type=float, nargs="*", default=[])
    parser.add_argument("--baselines", type=int, default=2)
    parser.add_argument("--studies", type=int, default=4000)
    options = parser.parse_args()
    for name, looks in {"auto": AUTO_SEED_COUNTS, "3": (3,)}.items():
        noises = options.seed_noise, options.sentence_noise
        simulation = Simulation(*noises, looks, baselines=options.baselines)
        for advantage in (0, *options.leads):
            share, runs = simulation.claims(advantage, options.studies)
            print(f"confirm_seeds {name}, better by {advantage}: {share:.1%}, in {runs:.1f} runs")


if __name__ == "__main__":
    main()
