"""Freeing a store of what only saves time. Models, corpora, scores and records always stay."""

from collections.abc import Iterable
from dataclasses import dataclass

from curriculum_search.policy.stopping import rungs
from curriculum_search.space.sample import Sample
from trainers.store import Store
from trainers.training.checkpoints import Checkpoints


def drop_dead_ends(
    store: Store, checkpoints: Checkpoints, finished: Sample, wanted: Iterable[Sample]
) -> None:
    """Remove the `checkpoints` of `finished` that none of the `wanted` samples would start from,
    to train on, to be probed or to average."""
    steps = checkpoints.stored_steps(store.names)
    branch_points = set()
    for sample in wanted:
        shared = finished.shared_steps(sample)
        branch_points |= sample.wants_from(finished)
        branch_points |= {min(rung, shared) for rung in rungs(sample.trajectory)}
    useful = {next((step for step in steps if step <= point), 0) for point in branch_points}
    for step in set(steps) - useful:
        store.remove(checkpoints.key(step))


@dataclass(frozen=True)
class Usage:
    kind: str
    size: int
    spare_keys: list[str]
    spare_size: int


def usage(store: Store) -> list[Usage]:
    """What each kind of artefact takes, and what of it no living process needs."""
    held = store.held_keys()
    prefixes = [f"checkpoints/{name}" for name in store.names("checkpoints")]
    groups = {"checkpoints": prefixes, "distilled-parts": ["distilled-parts"], "drafts": ["drafts"]}
    rows = []
    for kind in store.names(""):
        free = [group for group in groups.get(kind, []) if group not in held]
        spare = [f"{group}/{name}" for group in free for name in store.names(group)]
        if size := store.size(kind):
            rows.append(Usage(kind, size, spare, sum(map(store.size, spare))))
    return rows
