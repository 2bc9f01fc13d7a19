"""What a study is about to do, in words."""

from pathlib import Path

from curriculum_search.cli.output import say
from curriculum_search.cli.plan import trials_in_words
from curriculum_search.plan import longest_teacher, setup_cost, warnings
from curriculum_search.policy.cost import trial_counts
from curriculum_search.report.words import listed
from curriculum_search.space.comparison import Comparison, Design
from curriculum_search.space.space import Space


def expected_runs(design: Design) -> int:
    if isinstance(design, Comparison):
        return len(design.compared) * design.search.confirm_seeds
    return trial_counts(design).total


def announce(design: Design, out: Path, store: str) -> None:
    places = f"Results go to {out}, and the store is {store}."
    if isinstance(design, Comparison):
        _announce_comparison(design, places)
    else:
        _announce_search(design, places)


def _announce_comparison(comparison: Comparison, places: str) -> None:
    first = comparison.first_seed
    seeds = f"{first} to {first + comparison.search.confirm_seeds - 1}"
    say(f"Comparing {listed(list(comparison.compared), 'and')} on seeds {seeds}. {places}")
    for name, space in comparison.compared.items():
        for warning in warnings(space):
            say(f"Warning: {name}: {warning}")


def _announce_search(space: Space, places: str) -> None:
    steps, setup = sorted({sample.trajectory.steps for sample in space.survey}), setup_cost(space)
    length = f"{steps[0]:,}" if len(steps) == 1 else f"{steps[0]:,} to {steps[-1]:,}"
    most = "up to " * ("teacher.steps" in space.ranges)
    teacher = f", after a teacher of {most}{longest_teacher(space):,}" * bool(setup["teachers"])
    say(f"Searching {space.name}: {trials_in_words(trial_counts(space))}.")
    if batches := setup["pretrain_batches"]:
        say(f"Pre-training takes up to {batches:,} batches in all.")
    say(f"Each trial has {length} steps{teacher}. {places}")
    if shorter := " and ".join(f"{scale:.0%}" for scale in space.search.scales[:-1]):
        say(f"Most are first trained at {shorter} of that, and only the best go on.")
    for warning in warnings(space):
        say(f"Warning: {warning}")
