"""Replay stopping rules on the recorded grids, in 100 random orders of their trials.

Every rule shares prefixes, and pays for its probes. The product's was chosen on de-en and en-fr;
cs-en is the check. ASHA and random search end when they have spent what it did in that order.
"""

import argparse
import json
import math
import random
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.record_grid import PROBE_STEPS, TOTAL_STEPS
from curriculum_search.isolation import keep_to_this_machine
from curriculum_search.policy import stopping
from trainers.config.recipe import Recipe
from trainers.training.trajectory import Trajectory

GRIDS = Path(__file__).parent / "grids"
ORDERS = 100


@dataclass(frozen=True, eq=False)
class Recorded:
    trial_id: int
    trajectory: Trajectory
    valid_bleu: float
    probes: dict[int, float]
    curve: dict[int, float]


@dataclass(frozen=True)
class Look:
    """A rule looks at a trial at some step, perhaps through a probe, and lets it go on or not."""

    step: int
    goes_on: bool
    probed: bool = False


Rule = Callable[[Recorded], Iterator[Look]]


def load(pair: str) -> list[Recorded]:
    rows = map(json.loads, (GRIDS / f"{pair}.jsonl").read_text().splitlines())
    return [
        Recorded(
            number,
            Trajectory.of_student(Recipe(data="demo", curriculum=row["curriculum"])),
            row["valid_bleu"],
            *(
                {int(s): bleu for s, bleu in row[key].items()}
                for key in ("probes", "one_pass_bleu")
            ),
        )
        for number, row in enumerate(rows)
    ]


def never() -> Rule:
    return lambda trial: iter(())


def probing(survivors: dict[int, float]) -> Rule:
    seen = defaultdict(list)

    def rule(trial: Recorded) -> Iterator[Look]:
        for step, share in survivors.items():
            seen[step].append(trial.probes[step])
            yield Look(step, stopping.survives(trial.probes[step], seen[step], share), probed=True)

    return rule


def products_rule() -> Rule:
    return probing({round(at * TOTAL_STEPS): share for at, share in stopping.RUNGS.items()})


def since_n(steps: int, survivors: float) -> Rule:
    """Compare trials when each has had `steps` of its last stage, k = N."""
    seen = []

    def rule(trial: Recorded) -> Iterator[Look]:
        step = trial.trajectory.schedule.stages[-1].start + steps
        if step < TOTAL_STEPS:
            seen.append(trial.curve[step])
            yield Look(step, stopping.survives(trial.curve[step], seen, survivors))

    return rule


def asha() -> Rule:
    """Ray's own, with its defaults, on the one-pass curve."""
    from ray.tune.schedulers import ASHAScheduler

    scheduler = ASHAScheduler(metric="bleu", mode="max")

    def rule(trial: Recorded) -> Iterator[Look]:
        scheduler.on_trial_add(None, trial)
        for report, step in enumerate(sorted(trial.curve)[:-1], 1):
            result = {"training_iteration": report, "bleu": trial.curve[step]}
            yield Look(step, scheduler.on_trial_result(None, trial, result) == scheduler.CONTINUE)

    return rule


def replay(order: list[Recorded], rule: Rule, budget: float = math.inf) -> tuple[int, float]:
    """The steps spent, and the score of the best trial that finished."""
    reached: dict[Recorded, int] = {}
    probes: set[str] = set()
    spent, best = 0, 0.0
    for trial in order:
        end, fresh = TOTAL_STEPS, set()
        for look in rule(trial):
            fresh |= {trial.trajectory.name_at("", look.step)} - probes if look.probed else set()
            if not look.goes_on:
                end = look.step
                break
        found = max(
            (min(trial.trajectory.shared_steps(t.trajectory), s) for t, s in reached.items()),
            default=0,
        )
        cost = max(end - found, 0) + PROBE_STEPS * len(fresh)
        if spent + cost > budget:
            break
        spent, reached[trial], probes = spent + cost, end, probes | fresh
        best = max(best, trial.valid_bleu) if end == TOTAL_STEPS else best
    return spent, best


def orders(grid: list[Recorded]) -> list[list[Recorded]]:
    return [random.Random(seed).sample(grid, len(grid)) for seed in range(ORDERS)]


def summary(grid: list[Recorded], results: list[tuple[int, float]]) -> tuple[float, float]:
    """The mean share of the steps requested, and the mean BLEU below the grid's best."""
    top = max(trial.valid_bleu for trial in grid)
    spent, picked = (statistics.fmean(column) for column in zip(*results, strict=True))
    return spent / (len(grid) * TOTAL_STEPS), top - picked


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pair", choices=[path.stem for path in sorted(GRIDS.glob("*.jsonl"))])
    grid = load(parser.parse_args().pair)
    keep_to_this_machine()
    scores = [trial.valid_bleu for trial in grid]
    print(f"{len(grid)} schedules, from {min(scores):.2f} to {max(scores):.2f} BLEU")
    ours = [replay(order, products_rule()) for order in orders(grid)]
    rows = {"the product's rule": ours}
    for name, make in {"ASHA at the same cost": asha, "random at the same cost": never}.items():
        rows[name] = [
            replay(o, make(), spent) for o, (spent, _) in zip(orders(grid), ours, strict=True)
        ]
    candidates = {
        "sharing alone": never,
        "150 steps since N, keep 1/3": lambda: since_n(150, 1 / 3),
    }
    for shares in [(3, 1), (1, 3), (1, 4), (1, 5), (1, 8), (2, 2), (2, 3), (3, 3)]:
        kept = {step: 1 / n for step, n in zip((300, 600), shares, strict=True) if n > 1}
        name = "probe, keep " + " and ".join(f"1/{round(1 / s)} at {at}" for at, s in kept.items())
        candidates[name] = lambda kept=kept: probing(kept)
    for name, make in candidates.items():
        rows[name] = [replay(order, make()) for order in orders(grid)]
    for name, results in rows.items():
        cost, regret = summary(grid, results)
        print(f"{cost:4.0%} of the steps, {regret:.2f} BLEU below the best: {name}")
    for step in (300, 600):
        curve, probe = ([getattr(t, key)[step] for t in grid] for key in ("curve", "probes"))
        by_curve, by_probe = (statistics.correlation(x, scores) for x in (curve, probe))
        print(f"Correlation with the end at {step}: curve {by_curve:.2f}, probe {by_probe:.2f}")


if __name__ == "__main__":
    main()
