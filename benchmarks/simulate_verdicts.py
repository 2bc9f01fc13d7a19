"""How often the verdict claims a win that is not there, and finds one that is.

The noise is measured on a finished study: seed noise from its confirmation runs, and the noise of
the choice of sentences from their translations. Each simulated study then has 24 schedules and 3
baselines, picks its finalists on one seed, and confirms them on fresh seeds and the same sentences.
"""

import argparse
from pathlib import Path

import numpy as np

from curriculum_search.policy.confirmation import confirmations, contenders
from curriculum_search.policy.statistics import lead, sentence_variances
from curriculum_search.report.verdict import resampled
from curriculum_search.space.settings import FINALISTS, SearchSettings
from curriculum_search.study.study import Study

BASELINES = 3
DEFAULTS = SearchSettings()


def measured_noise(study: Study) -> tuple[float, float]:
    """Standard deviations: of one run over seeds, and of a difference over sentences."""
    runs = [
        confirmations(study.trials, trial, study.search.confirm_seeds).values()
        for trial in contenders(study.trials)
    ]
    scores = np.array([[run.valid_score for run in own] for own in runs])
    samples = np.array([[resampled(study, run) for run in own] for own in runs])
    variances = sentence_variances(samples)[np.triu_indices(len(runs), 1)]
    return np.sqrt(scores.var(axis=1, ddof=1).mean()), np.sqrt(variances.mean())


def win_rate(advantage: float, seed_noise: float, sentence_noise: float, studies: int) -> float:
    """The share of studies that claim a win over the first baseline.

    With an `advantage`, one schedule has it, and only a win by that schedule counts.
    """
    generator, wins = np.random.default_rng(0), 0
    for _ in range(studies):
        # A schedule's luck with the validation set stays with it, whatever the seed.
        level = generator.normal(0, sentence_noise / 2**0.5, BASELINES + DEFAULTS.trials)
        level[-1] += advantage
        searched = level[BASELINES:] + generator.normal(0, seed_noise, DEFAULTS.trials)
        chosen = [*range(BASELINES), *(BASELINES + np.argsort(-searched)[:FINALISTS])]
        noise = generator.normal(0, seed_noise, (len(chosen), DEFAULTS.confirm_seeds))
        scores = level[chosen, None] + noise
        winner = int(scores.mean(axis=1).argmax())
        counts = chosen[winner] == len(level) - 1 if advantage else winner != 0
        wins += counts and lead(scores, winner, 0, sentence_noise**2, len(level)).clear
    return wins / studies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    noise = measured_noise(Study.open(parser.parse_args().study))
    print("Seed noise {:.2f} BLEU; sentence noise of a difference {:.2f}".format(*noise))
    for advantage in (0, 1.0, 1.5):
        print(f"Better by {advantage}: {win_rate(advantage, *noise, 10_000):.1%} claim a win")


if __name__ == "__main__":
    main()
