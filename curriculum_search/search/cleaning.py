"""Freeing a store of what only saves time. Models, corpora, scores and records always stay."""

from collections.abc import Iterable
from dataclasses import dataclass

from curriculum_search.search.space import Sample
from curriculum_search.search.stopping import rungs
from trainers.store import Store
from trainers.training.checkpoints import checkpoint_key, stored_steps
from trainers.training.trajectory import Trajectory


def drop_dead_ends(
    store: Store, finished: Trajectory, plan: Sample, wanted: Iterable[Sample]
) -> None:
    """Remove the checkpoints of `finished` that none of the `wanted` samples would start from,
    to train on, to be probed or to average.

    `plan` is the sample that `finished` was trained from.
    """
    steps = stored_steps(store.names, finished)
    partings = set()
    for sample in wanted:
        shared = plan.path.shared_steps(sample.path)
        partings |= sample.wants_from(plan.path) | {min(r, shared) for r in rungs(sample.path)}
    useful = {next((step for step in steps if step <= parting), 0) for parting in partings}
    for step in set(steps) - useful:
        store.remove(checkpoint_key(finished, step))


@dataclass(frozen=True)
class Usage:
    kind: str
    size: int
    spare_keys: list[str]
    spare_size: int


def usage(store: Store) -> list[Usage]:
    """What each kind of artefact takes, and what of it no living process needs."""
    held = store.held_keys()
    families = [f"checkpoints/{origin}" for origin in store.names("checkpoints")]
    groups = {"checkpoints": families, "distilled-parts": ["distilled-parts"], "drafts": ["drafts"]}
    rows = []
    for kind in store.names(""):
        free = [group for group in groups.get(kind, []) if group not in held]
        spare = [f"{group}/{name}" for group in free for name in store.names(group)]
        if size := store.size(kind):
            rows.append(Usage(kind, size, spare, sum(map(store.size, spare))))
    return rows
