"""Replay the real search policy on a recorded table, beside random search, TPE and Hyperband.

    python -m benchmarks.replay_policy de-en --plot picks.png

A suggestion is answered by the nearest recorded recipe that the search has not had yet; `distance`
says what is near. A cost is recorded training time, in the table's mean runs of full length. A pick
is the best score at full length. Baselines and confirmation, which all would need, are left out.
"""

import argparse
import json
import math
import random
from collections import defaultdict
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from statistics import fmean, variance

import optuna
from matplotlib.figure import Figure
from scipy import stats

from benchmarks.record_table import SCALES, TABLES
from curriculum_search.policy.policy import Policy
from curriculum_search.space.ranges import Choice
from curriculum_search.space.sample import Params
from curriculum_search.space.space import Space
from curriculum_search.study.trial import Trial

BUDGETS = (2, 4, 6, 8, 12, 16, 24)
SAMPLES = (6, 12, 16, 18, 20, 24, 36)
WEIGHTS = {"curriculum.objective": 100, "curriculum.start_from_teacher": 10}
"""What a recorded recipe should match before all else. Every other key weighs 1."""

Outcome = tuple[float, float]
"""A search's cost, and its pick."""


class Table:
    def __init__(self, pair: str) -> None:
        self.space = Space.load(str(TABLES / "space.yaml"))
        rows = [*map(json.loads, (TABLES / f"{pair}.jsonl").read_text().splitlines())]
        self.runs = {(row["recipe"], row["scale"]): row for row in rows if row["seed"] == 1}
        self.params = {n: row["params"] for (n, scale), row in self.runs.items() if scale == 1}
        self.samples = {number: self.space.sample(params) for number, params in self.params.items()}
        self._full_seconds = fmean(self.runs[number, 1]["seconds"] for number in self.params)
        self.seeds = defaultdict(list)
        for row in rows:
            self.seeds[row["recipe"], row["scale"]].append(row["bleu"])

    def bleu(self, number: int, scale: float = 1) -> float:
        return self.runs[number, scale]["bleu"]

    def cost(self, number: int, scale: float = 1) -> float:
        return self.runs[number, scale]["seconds"] / self._full_seconds

    def nearest(self, params: Params, used: set[int]) -> int:
        unused = (number for number in self.params if number not in used)
        used.add(number := min(unused, key=lambda n: self.distance(params, self.params[n])))
        return number

    def distance(self, one: Params, other: Params) -> float:
        """A choice is equal or not, and an interval counts by the share of it between the two."""
        total = 0.0
        for key in one.keys() & other.keys():
            span = self.space.ranges[key]
            if isinstance(span, Choice):
                total += WEIGHTS.get(key, 1) * (one[key] != other[key])
            else:
                place = math.log if span.log else float
                total += abs(place(one[key]) - place(other[key])) / (
                    place(span.max) - place(span.min)
                )
        return total


def our_policy(table: Table, seed: int, samples: int, scales: tuple[float, ...]) -> list[Outcome]:
    """The cost and the pick after each run, with one worker."""
    space, trials, used, recorded = copy(table.space), [], set(), {}
    plain = {"baselines": False, "confirm_seeds": 0, "early_stopping": False}
    space.search = space.search.model_copy(
        update=plain | {"seed": seed, "trials": samples, "scales": scales}
    )
    policy, outcomes = Policy(space, trials), [(0.0, 0.0)]
    while proposals := policy.propose(workers=1, idle=True):
        for new in proposals:
            is_new = new.promotes is None
            number = table.nearest(new.sample.params, used) if is_new else recorded[new.promotes]
            trial: Trial = replace(new, sample=table.samples[number]).as_trial(len(trials))
            trial.state, trial.valid_score = "complete", table.bleu(number, new.scale)
            recorded[trial.number], (cost, pick) = number, outcomes[-1]
            trials.append(trial)
            pick = max(pick, trial.valid_score) if new.scale == 1 else pick
            outcomes.append((cost + table.cost(number, new.scale), pick))
    return outcomes


def random_search(table: Table, seed: int) -> list[Outcome]:
    outcomes = [(0.0, 0.0)]
    for number in random.Random(seed).sample(sorted(table.params), len(table.params)):
        cost, pick = outcomes[-1]
        outcomes.append((cost + table.cost(number), max(pick, table.bleu(number))))
    return outcomes


def tpe_alone(table: Table, seed: int) -> list[Outcome]:
    return our_policy(table, seed, min(max(BUDGETS) + 4, len(table.params)), scales=(1,))


def hyperband(table: Table, seed: int) -> list[Outcome]:
    """Optuna's, with its TPE. A trial that survives one scale pays for a new run at the next."""
    resources = [round(scale / SCALES[0]) for scale in SCALES]
    study = optuna.create_study(
        direction="maximize",
        study_name=f"order {seed}",  # which decides each trial's bracket
        sampler=optuna.samplers.TPESampler(seed=seed),
        pruner=optuna.pruners.HyperbandPruner(resources[0], resources[-1]),
    )
    outcomes, used = [(0.0, 0.0)], set()
    while len(used) < len(table.params) and outcomes[-1][0] < max(BUDGETS):
        trial = study.ask()
        number = table.nearest(
            table.space.choose(lambda k, span, t=trial: span.suggest(t, k)), used
        )
        for scale, resource in zip(SCALES, resources, strict=True):
            (cost, pick), bleu = outcomes[-1], table.bleu(number, scale)
            outcomes.append((cost + table.cost(number, scale), max(pick, bleu * (scale == 1))))
            trial.report(bleu, resource)
            if scale == 1:
                study.tell(trial, bleu)
            elif trial.should_prune():
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                break
    return outcomes


def by_budget(
    search: Callable[[Table, int], list[Outcome]], table: Table, orders: int
) -> list[Outcome]:
    """The mean pick within each budget, for those in which every order has one."""
    runs = [search(table, seed) for seed in range(orders)]
    picks = {b: [max(pick for cost, pick in run if cost <= b) for run in runs] for b in BUDGETS}
    return [(budget, fmean(own)) for budget, own in picks.items() if all(own)]


def by_samples(table: Table, orders: int) -> list[Outcome]:
    """Our policy plans for its number of samples, so each point is the mean of whole studies."""
    points = []
    for samples in (count for count in SAMPLES if count <= len(table.params)):
        ends = [our_policy(table, seed, samples, SCALES)[-1] for seed in range(orders)]
        points.append((fmean(cost for cost, _ in ends), fmean(pick for _, pick in ends)))
    return points


def describe(table: Table) -> None:
    full = [table.bleu(number) for number in table.params]
    print(f"{len(full)} recipes, from {min(full):.2f} to {max(full):.2f} BLEU at full length")
    for scale in SCALES:
        noise = fmean(variance(v) for (_, s), v in table.seeds.items() if s == scale and len(v) > 1)
        agreement = stats.spearmanr([table.bleu(n, scale) for n in table.params], full).statistic
        print(
            f"Scale {scale}: seed noise {noise**0.5:.2f}, rank agreement with full {agreement:.2f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pair", choices=[path.stem for path in sorted(TABLES.glob("*.jsonl"))])
    parser.add_argument("--orders", type=int, default=200)
    parser.add_argument("--plot", help="an image file to draw pick against cost in")
    options = parser.parse_args()
    describe(table := Table(options.pair))
    curves = {"ours": by_samples(table, options.orders)}
    rivals = {"random search": random_search, "TPE alone": tpe_alone, "Hyperband": hyperband}
    curves |= {name: by_budget(search, table, options.orders) for name, search in rivals.items()}
    axes = Figure(figsize=(7, 4), layout="constrained").subplots()
    for name, points in curves.items():
        print(f"{name}: " + ", ".join(f"{pick:.2f} at {cost:.3g}" for cost, pick in points))
        axes.plot(*zip(*points, strict=True), "o-", label=name)
    axes.set(xlabel="training time, in runs of full length", ylabel="mean pick, in BLEU")
    axes.legend(frameon=False, title=options.pair)
    if options.plot:
        axes.figure.savefig(options.plot, dpi=110)


if __name__ == "__main__":
    main()
