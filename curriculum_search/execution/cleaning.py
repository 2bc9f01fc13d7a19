"""Freeing a store of what only saves time. Models, corpora, scores and records always stay."""

from collections.abc import Iterable
from dataclasses import dataclass

from curriculum_search.space.sample import Sample
from trainers.store import Store
from trainers.training.checkpoints import Checkpoints, Claims, filter_tracked, filter_unclaimed


def drop_dead_ends(
    store: Store, checkpoints: Checkpoints, finished: Sample, wanted: Iterable[Sample]
) -> None:
    """Remove the `checkpoints` of `finished` that none of the `wanted` samples would start from,
    to train on or to average, and that no stopped run would resume from."""
    steps = checkpoints.stored_steps(store.names)
    branch_points = {
        step for sample in wanted for step in sample.checkpoint_steps_needed_from(finished)
    }
    useful = {next((step for step in steps if step <= point), 0) for point in branch_points}
    Claims(store, checkpoints).release_all()  # a failed trial never gets its model
    for key in filter_unclaimed(store, [checkpoints.key(step) for step in set(steps) - useful]):
        store.remove(key)


@dataclass(frozen=True)
class DiskUsage:
    kind: str
    size: int
    reclaimable_keys: list[str]
    reclaimable_bytes: int
    resumable_bytes: int
    """The bytes that are kept only for stopped runs to resume from."""


def disk_usage(store: Store, keep_resumable: bool = True) -> list[DiskUsage]:
    """What each kind of artefact takes, and what of it no running or stopped run needs."""
    held = store.leased_keys()
    prefixes = [f"checkpoints/{name}" for name in store.names("checkpoints")]
    groups = {"checkpoints": prefixes, "distilled-parts": ["distilled-parts"], "drafts": ["drafts"]}
    rows = []
    for kind in store.names(""):
        free = [group for group in groups.get(kind, []) if group not in held]
        idle = [f"{group}/{name}" for group in free for name in store.names(group)]
        spare = _not_needed_to_resume(store, kind, idle, held) if keep_resumable else idle
        sizes = {key: store.size(key) for key in idle}
        spare_size = sum(sizes[key] for key in spare)
        if size := store.size(kind):
            rows.append(DiskUsage(kind, size, spare, spare_size, sum(sizes.values()) - spare_size))
    return rows


def _not_needed_to_resume(store: Store, kind: str, keys: list[str], held: set[str]) -> list[str]:
    if kind == "checkpoints":
        # A stopped study's queued trials have claimed nothing yet, and may start from any of them.
        return (
            []
            if _has_stopped_study(store, held)
            else filter_unclaimed(store, filter_tracked(store, keys))
        )
    if kind == "distilled-parts":
        joined = {f"{kind}/{name}" for name in store.names("distilled")}
        return [key for key in keys if key.rpartition("-")[0] in joined]
    return keys


def _has_stopped_study(store: Store, held: set[str]) -> bool:
    idle = {f"studies/{name}" for name in store.names("studies")} - held
    return any({*store.names(f"{key}/trials")} - {*store.names(f"{key}/outcomes")} for key in idle)
