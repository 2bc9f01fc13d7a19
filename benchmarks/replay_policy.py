"""Replay the real search policy on a recorded table, beside random search, TPE and Hyperband.

    python -m benchmarks.replay_policy de-en en-fr

A suggestion is answered by the nearest recorded recipe that the search has not had yet; `distance`
says what is near. A cost is recorded training time, in the table's mean runs of full length. A pick
is the best score of the runs at full length that have ended within the budget. Our policy is given
the most samples whose steps fit in it. Baselines and confirmation, which all need, are left out.
"""

import argparse
import json
import math
import random
from collections import defaultdict
from copy import copy
from dataclasses import replace
from statistics import fmean, variance

import optuna
from scipy import stats

from benchmarks.record_table import SCALES, TABLES
from curriculum_search.plan import run_scales
from curriculum_search.policy.policy import Policy, phases_for
from curriculum_search.space.ranges import Choice
from curriculum_search.space.sample import Params
from curriculum_search.space.space import Space
from curriculum_search.space.spec import StudySpec
from curriculum_search.study.trial import Trial

BUDGETS = (8, 16)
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


def sized(table: Table, seed: int, samples: int, scales: tuple[float, ...]) -> Space:
    space, plain = copy(table.space), {"baselines": False, "confirm_seeds": 0}
    settings = {"seed": seed, "trials": samples, "scales": scales, "early_stopping": False}
    space.search = space.search.model_copy(update=plain | settings)
    return space


def replayed(table: Table, space: Space) -> list[Outcome]:
    """The real policy's cost and pick after each run, with one worker."""
    trials, used, recorded = [], set(), {}
    policy, outcomes = Policy(phases_for(StudySpec(space)), trials), [(0.0, 0.0)]
    while proposals := policy.propose(workers=1, has_idle_worker=True):
        for new in proposals:
            is_new = new.promotes is None
            number = table.nearest(new.sample.params, used) if is_new else recorded[new.promotes]
            trial: Trial = replace(new, sample=table.samples[number]).as_trial(len(trials))
            if is_new:
                trial.full_length = new.sample  # so that the suggestion counts as tried
            trial.state, trial.valid_score = "complete", table.bleu(number, new.scale)
            recorded[trial.number], (cost, pick) = number, outcomes[-1]
            trials.append(trial)
            pick = max(pick, trial.valid_score) if new.scale == 1 else pick
            outcomes.append((cost + table.cost(number, new.scale), pick))
    return outcomes


def ours(table: Table, budget: int, orders: range) -> list[list[Outcome]]:
    def planned_cost(samples: int) -> float:
        return sum(run_scales(sized(table, 0, samples, SCALES)))

    samples = max(n for n in range(1, len(table.params) + 1) if planned_cost(n) <= budget)
    return [replayed(table, sized(table, seed, samples, SCALES)) for seed in orders]


def random_search(table: Table, seed: int) -> list[Outcome]:
    outcomes = [(0.0, 0.0)]
    for number in random.Random(seed).sample(sorted(table.params), len(table.params)):
        cost, pick = outcomes[-1]
        outcomes.append((cost + table.cost(number), max(pick, table.bleu(number))))
    return outcomes


def tpe_alone(table: Table, seed: int) -> list[Outcome]:
    return replayed(table, sized(table, seed, max(BUDGETS) + 4, scales=(1,)))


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


RIVALS = {"random": random_search, "tpe": tpe_alone, "hyperband": hyperband}


def picks(table: Table, orders: range, rivals: list[str]) -> dict[str, list[list[float]]]:
    """Each search's picks, by budget and order."""

    def within(budget: int, runs: list[list[Outcome]]) -> list[float]:
        return [max(pick for cost, pick in run if cost <= budget) for run in runs]

    found = {"Ours": [within(b, ours(table, b, orders)) for b in BUDGETS]}
    for name in rivals:
        runs = [RIVALS[name](table, seed) for seed in orders]
        found[name] = [within(budget, runs) for budget in BUDGETS]
    return found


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
    parser.add_argument("pairs", nargs="+", choices=[path.stem for path in TABLES.glob("*.jsonl")])
    parser.add_argument("--orders", type=int, default=200)
    parser.add_argument("--rivals", nargs="*", choices=RIVALS, default=[*RIVALS])
    options = parser.parse_args()
    for pair in options.pairs:
        describe(table := Table(pair))
        print(f"{pair}: the mean pick and its standard error, after {BUDGETS} full runs")
        for name, by_budget in picks(table, range(options.orders), options.rivals).items():
            cells = (f"{fmean(own):.2f} ± {stats.sem(own):.2f}" for own in by_budget)
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
