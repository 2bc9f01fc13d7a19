"""What a study is about to do, in words."""

from pathlib import Path

from curriculum_search.cli.console import say
from curriculum_search.plan import longest_teacher, setup_cost, warnings
from curriculum_search.policy.cost import Counts, trial_counts
from curriculum_search.space.comparison import Comparison, SpaceOrComparison
from curriculum_search.space.space import Space
from curriculum_search.study.words import listed
from curriculum_search.units import counted


def expected_runs(subject: SpaceOrComparison) -> int:
    if isinstance(subject, Comparison):
        return len(subject.compared) * subject.search.confirm_seeds
    return trial_counts(subject).total


def announce(subject: SpaceOrComparison, out: Path, store: str) -> None:
    places = f"Results go to {out}, and the store is {store}."
    if isinstance(subject, Comparison):
        _announce_comparison(subject, places)
    else:
        _announce_search(subject, places)


def _announce_comparison(comparison: Comparison, places: str) -> None:
    first = comparison.first_seed
    seeds = f"{first} to {first + comparison.search.confirm_seeds - 1}"
    say(f"Comparing {listed(list(comparison.compared), 'and')} on seeds {seeds}. {places}")
    for name, space in comparison.compared.items():
        for warning in warnings(space):
            say(f"Warning: {name}: {warning}")


def _announce_search(space: Space, places: str) -> None:
    steps, setup = (
        sorted({sample.trajectory.steps for sample in space.distinct_samples}),
        setup_cost(space),
    )
    length = f"{steps[0]:,}" if len(steps) == 1 else f"{steps[0]:,} to {steps[-1]:,}"
    most = "up to " if "teacher.steps" in space.ranges else ""
    teacher = f", after a teacher of {most}{longest_teacher(space):,}" if setup["teachers"] else ""
    say(f"Searching {space.name}: {trials_in_words(trial_counts(space))}.")
    if batches := setup["pretrain_batches"]:
        say(f"Pre-training takes up to {batches:,} batches in all.")
    say(f"Each trial has {length} steps{teacher}. {places}")
    if shorter := " and ".join(f"{scale:.0%}" for scale in space.search.scales[:-1]):
        say(f"Most are first trained at {shorter} of that, and only the best go on.")
    for warning in warnings(space):
        say(f"Warning: {warning}")


def trials_in_words(counts: Counts) -> str:
    kinds = {
        "trial": counts.search,
        "promotion": counts.promotions,
        "baseline": counts.baselines,
        "confirmation run": counts.confirmations,
    }
    return ", ".join(counted(n, kind) for kind, n in kinds.items() if n)
