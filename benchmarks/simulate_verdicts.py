"""How often the verdict claims a win that is not there, and finds one that is.

The noise is measured on a finished study: seed noise from its confirmation runs, and the noise of
the choice of sentences from their translations. Each simulated study has that study's trials,
scales, finalists, baselines and seeds. It promotes on one seed, and confirms on fresh seeds and the
same sentences.
"""

import argparse
from itertools import pairwise
from pathlib import Path

import numpy as np

from curriculum_search.policy.confirmation import confirmations, contenders
from curriculum_search.policy.promotion import first_scale, promoted_count
from curriculum_search.space.settings import SearchSettings
from curriculum_search.study.study import Study
from curriculum_search.verdict.leads import resampled
from curriculum_search.verdict.statistics import Tails, lead, sentence_variance


def measured_noise(study: Study) -> tuple[float, float]:
    """Standard deviations: of one run over seeds, and of a difference over sentences."""
    runs = [
        confirmations(study.trials, trial, study.search.confirm_seeds).values()
        for trial in contenders(study.trials)
    ]
    scores = np.array([[run.valid_score for run in own] for own in runs])
    samples = np.array([[resampled(study, run, study.scores(run)) for run in own] for own in runs])
    variances = [sentence_variance(np.roll(samples, turn, 0)) for turn in range(len(runs))]
    return np.sqrt(scores.var(axis=1, ddof=1).mean()), np.sqrt(np.mean(variances))


def win_rate(
    search: SearchSettings,
    final: tuple[int, int],
    noise: tuple[float, float],
    advantage: float,
    studies: int,
) -> float:
    """The share of studies that claim a win over the first baseline.

    `final` counts the searched contenders and the baselines. With an `advantage`, one schedule has
    it, and only a win by that schedule counts.
    """
    (places, baselines), (seed_noise, sentence_noise) = final, noise
    generator, wins = np.random.default_rng(0), 0
    samples = np.arange(search.trials)
    straight = np.array([first_scale(n, search.trials, search.scales) == 1 for n in samples])

    def best(runs: np.ndarray, count: int) -> np.ndarray:
        return runs[np.argsort(-level[runs] - generator.normal(0, seed_noise, len(runs)))[:count]]

    for _ in range(studies):
        # A schedule's luck with the validation set stays with it, whatever the seed and the scale.
        level = generator.normal(0, sentence_noise / 2**0.5, search.trials + baselines)
        level[better := generator.choice(samples)] += advantage
        runs = samples[~straight]
        for scales in pairwise(search.scales):
            runs = best(runs, promoted_count(len(runs), *scales))
        finalists = best(np.concatenate([runs, samples[straight]]), places)
        chosen = [*range(search.trials, len(level)), *finalists]
        fresh = generator.normal(0, seed_noise, (len(chosen), search.confirm_seeds))
        scores = level[chosen, None] + fresh
        winner = int(scores.mean(axis=1).argmax())
        counts = chosen[winner] == better if advantage else winner != 0
        order, tails = (
            [*dict.fromkeys([winner, 0, *range(len(chosen))])],
            Tails.of_winner(len(chosen), len(level)),
        )
        wins += counts and lead(scores[order], sentence_noise**2, tails).clear
    return wins / studies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    noise = measured_noise(study := Study.open(parser.parse_args().study))
    print("Seed noise {:.2f} BLEU; sentence noise of a difference {:.2f}".format(*noise))
    baselines = [bool(trial.baseline) for trial in contenders(study.trials)]
    final = max(baselines.count(False), 1), max(baselines.count(True), 1)
    for advantage in (0, 1.0, 1.5):
        wins = win_rate(study.search, final, noise, advantage, 10_000)
        print(f"Better by {advantage}: {wins:.1%} claim a win")


if __name__ == "__main__":
    main()
