"""What a study is about to do, in words."""

from pathlib import Path

from curriculum_search.cli.console import say
from curriculum_search.formatting import counted
from curriculum_search.plan import (
    Counts,
    longest_teacher,
    run_scales,
    setup_cost,
    trial_counts,
    warnings,
)
from curriculum_search.policy.settings import first_scale, settings_count
from curriculum_search.space.space import Space
from curriculum_search.space.spec import StudySpec
from curriculum_search.study.words import listed


def expected_runs(subject: StudySpec) -> list[float]:
    """The scale of each, up to the final's first look."""
    if subject.compared:
        return [1.0] * len(subject.compared) * subject.search.first_seeds
    return run_scales(subject.space, subject.search.first_seeds)


def announce(subject: StudySpec, out: Path, store: str, is_open_ended: bool = False) -> None:
    places = f"Results go to {out}, and the store is {store}."
    if subject.compared:
        _announce_comparison(subject, places)
    else:
        _announce_search(subject.space, places, is_open_ended)


def _announce_comparison(comparison: StudySpec, places: str) -> None:
    first = comparison.first_seed
    seeds = f"{first} to {first + comparison.search.first_seeds - 1}"
    say(f"Comparing {listed(list(comparison.compared), 'and')} on seeds {seeds}. {places}")
    for name, space in comparison.compared.items():
        for warning in warnings(space):
            say(f"Warning: {name}: {warning}")


def _announce_search(space: Space, places: str, is_open_ended: bool) -> None:
    steps, setup = (
        sorted({sample.trajectory.steps for sample in space.distinct_samples}),
        setup_cost(space),
    )
    length = f"{steps[0]:,}" if len(steps) == 1 else f"{steps[0]:,} to {steps[-1]:,}"
    most = "up to " if "teacher.steps" in space.ranges else ""
    teacher = f", after a teacher of {most}{longest_teacher(space):,}" if setup["teachers"] else ""
    runs = (
        "as many trials as fit in --hours"
        if is_open_ended
        else trials_in_words(trial_counts(space))
    )
    say(f"Searching {space.name}: {runs}.")
    if batches := setup["pretrain_batches"]:
        say(f"Pre-training takes up to {batches:,} batches in all.")
    say(f"Each trial has {length} steps{teacher}. {places}")
    if first_scale(settings := settings_count(space), space.search.scales) < 1:
        shorter = " and ".join(f"{scale:.0%}" for scale in space.search.scales[:-1])
        then = " Schedules are then compared at full length." if space.schedule_keys else ""
        say(
            f"{settings} settings are first trained at {shorter} of that, and the best go on.{then}"
        )
    for warning in warnings(space):
        say(f"Warning: {warning}")


def trials_in_words(counts: Counts) -> str:
    kinds = {
        "trial": counts.search,
        "promotion": counts.promotions,
        "baseline": counts.baselines,
    }
    final = [f"up to {counted(n, 'confirmation run')}"] if (n := counts.confirmations) else []
    return ", ".join([*(counted(count, kind) for kind, count in kinds.items() if count), *final])
