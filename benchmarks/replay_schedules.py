"""Replay the real search policy on a table of schedules, beside random search.

    python -m benchmarks.replay_schedules ctc muon harmony

Both choose among the table's schedules. A cost is the steps trained, in runs of full length, and
steps that an earlier run has in common are free. Ours pays for its baselines too. A search picks
its best score within the budget, which is partly luck, so its score on another seed is given too.
"""

import argparse
import json
import random
from collections.abc import Iterable, Iterator
from copy import copy
from itertools import product
from statistics import fmean

from scipy import stats

from benchmarks.record_schedules import JUDGING_SEED, SEARCH_SEED, SEEDS, TABLES, recorded_samples
from curriculum_search.policy.baselines import baselines
from curriculum_search.policy.policy import Policy, phases_for
from curriculum_search.space.sample import Sample
from curriculum_search.space.space import Space
from curriculum_search.space.spec import StudySpec
from curriculum_search.study.trial import Trial

BUDGETS = 4, 6, 8, 12
OFFERED = 0.75
"""Each order offers both searches this share of the table, or ours would always try the same."""


class Table:
    def __init__(self, name: str) -> None:
        self.space = Space.load(str(TABLES / f"{name}.yaml"))
        rows = map(json.loads, (TABLES / f"{name}.jsonl").read_text("utf-8").splitlines())
        self._bleu = {(row["schedule"], row["seed"]): row["bleu"] for row in rows}
        self.samples = recorded_samples(self.space)

    def bleu(self, sample: Sample, seed: int = SEARCH_SEED) -> float:
        return self._bleu[sample.training_spec.schedule.label, seed]

    def offered(self, order: int) -> list[Sample]:
        return random.Random(order).sample(self.samples, round(OFFERED * len(self.samples)))

    def picks(self, runs: Iterable[Sample], budgets: Iterable[int]) -> list[Sample]:
        tried: list[Sample] = []
        costs = [0.0]
        for run in runs:
            shared = max(map(run.shared_steps, tried), default=0)
            costs.append(costs[-1] + 1 - shared / run.training_spec.steps)
            tried.append(run)
            if costs[-1] > max(budgets):
                break
        within = (
            [s for s, cost in zip(tried, costs[1:], strict=True) if cost <= b] for b in budgets
        )
        return [max(own, key=self.bleu) for own in within]


def ours(table: Table, order: int) -> Iterator[Sample]:
    """With one worker, for which one job waits while another runs."""
    space, trials = copy(table.space), list[Trial]()
    space.distinct_samples = table.offered(order)
    space.search = space.search.model_copy(update={"seed": order, "confirm_seeds": 0})
    policy = Policy(phases_for(StudySpec(space)), trials)
    while proposals := policy.propose(workers=1, has_idle_worker=True):
        for proposal in proposals:
            trials.append(trial := proposal.as_trial(len(trials)))
            trial.state, trial.valid_score = "complete", table.bleu(proposal.sample)
            yield proposal.sample


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=[path.stem for path in TABLES.glob("*.jsonl")])
    parser.add_argument("--orders", type=int, default=200)
    options = parser.parse_args()
    orders, doubled = range(options.orders), [2 * budget for budget in BUDGETS]
    for name in options.tables:
        table = Table(name)
        judged = [table.bleu(sample, JUDGING_SEED) for sample in table.samples]
        usual = judged[: len(baselines(table.space.typical))]
        print(f"{name}: baselines {usual}, best {max(judged)}. After {BUDGETS} runs:")
        found = {
            "Ours": [table.picks(ours(table, order), BUDGETS) for order in orders],
            "Random search": [table.picks(table.offered(order), BUDGETS) for order in orders],
            "At twice the cost": [table.picks(table.offered(order), doubled) for order in orders],
        }
        for (search, picks), seed in product(found.items(), SEEDS):
            scores = ([table.bleu(pick, seed) for pick in own] for own in zip(*picks, strict=True))
            cells = (f"{fmean(own):.2f} ± {stats.sem(own):.2f}" for own in scores)
            print(f"| {search}, seed {seed} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
