"""Replay the front's sampler on one of Zhang and Duh's (2020) tables of trained models.

    python -m benchmarks.replay_front TABLE --trials 15 --orders 20 [--json]

TABLE is the path of a pair of files without their endings. A line of TABLE.hyps has a model's
hyperparameters, and the same line of TABLE.evals begins with its BLEU and its decoding time.

A search's share of the front is the mean, over 32 time limits, of the best BLEU that it found
within the limit (0 if none), divided by the same for the whole table. The limits are log-spaced
from the table's least time to its upper quartile.
"""

import argparse
import json
import random
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from curriculum_search.policy.front_sampler import Floats, next_candidate, scaled_features

NUM_LIMITS = 32
RANDOM_ORDERS = 1000


class Table:
    def __init__(self, path: str) -> None:
        self.features = scaled_features(np.loadtxt(f"{path}.hyps"))
        self.bleu, self.times = np.loadtxt(f"{path}.evals", usecols=(0, 1), unpack=True)
        self.limits = np.geomspace(self.times.min(), np.quantile(self.times, 0.75), NUM_LIMITS)
        self.rows = range(len(self.times))

    def best_within_limits(self, rows: Sequence[int]) -> Floats:
        return np.where(self.times[rows, None] <= self.limits, self.bleu[rows, None], 0).max(0)

    def share_of_front(self, rows: Sequence[int]) -> float:
        return self.best_within_limits(rows).mean() / self.best_within_limits(self.rows).mean()


def our_search(table: Table, num_trials: int, rng: random.Random) -> list[int]:
    scores: dict[int, float] = {}
    for _ in table.rows[:num_trials]:
        row = next_candidate(table.features, table.times, scores, [], [], rng)
        scores[row] = table.bleu[row]
    return list(scores)


def random_search(table: Table, num_trials: int, rng: random.Random) -> list[int]:
    return rng.sample(table.rows, min(num_trials, len(table.rows)))


def timed_random_search(table: Table, num_trials: int, rng: random.Random) -> list[int]:
    """Draw a random limit, and then a random untried row within it."""
    picks: list[int] = []
    while len(picks) < min(num_trials, (table.times <= table.limits[-1]).sum()):
        within = np.setdiff1d(np.flatnonzero(table.times <= rng.choice(table.limits)), picks)
        if len(within):
            picks.append(int(rng.choice(within)))
    return picks


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("table")
    parser.add_argument("--trials", type=int, default=15)
    parser.add_argument("--orders", type=int, default=20)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    table = Table(options.table)
    trials = options.trials
    picks = [our_search(table, trials, random.Random(order)) for order in range(options.orders)]
    shares = {f"ours, {trials} trials": fmean(map(table.share_of_front, picks))}
    for name, search, count in (
        ("random search", random_search, trials),
        ("random search", random_search, 4 * trials),
        ("random search that knows the times", timed_random_search, trials),
    ):
        orders = (search(table, count, random.Random(order)) for order in range(RANDOM_ORDERS))
        shares[f"{name}, {count} trials"] = fmean(map(table.share_of_front, orders))
    if options.json:
        print(json.dumps({"picks": picks, "share_of_front": shares}))
    else:
        print("\n".join(f"{share:.3f}  {name}" for name, share in shares.items()))


if __name__ == "__main__":
    main()
