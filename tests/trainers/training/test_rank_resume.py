"""Two real processes that do not find the store in the same state."""

import os
import subprocess
import sys
from copy import deepcopy
from pathlib import Path

import pytest
import torch

from tests.support import CHECKOUT, NO_TEACHER, tiny_recipe
from trainers.data.dataset import prepare
from trainers.data.loading import load_text
from trainers.pipeline.builders import _open_trainer
from trainers.pipeline.pipeline import Pipeline
from trainers.store import open_store
from trainers.training.distributed import process_group

CASES = {
    "the second rank misses it": (1, 1, True),
    "the main rank misses it": (2, 0, True),
    "another run writes it first": (3, 1, False),
}
"""The seed, the rank that sees no checkpoint, and whether one is listed at the start."""


def recipe(seed):
    return tiny_recipe(NO_TEACHER | {"training.seed": seed})


def run_rank(folder):
    """In each case, one rank cannot see any checkpoint, as behind a shared folder's cache."""
    torch.set_num_threads(1)
    store = open_store(folder / "store")
    dataset, has_intact, found = prepare(load_text("demo"), store), store.has_intact, {}
    with process_group(f"file://{folder}/rendezvous") as group:
        for case, (seed, blind, lists) in CASES.items():
            is_blind = group.rank == blind
            store.has_intact = lambda key, no=is_blind: not no and has_intact(key)
            pipeline = Pipeline(recipe(seed), dataset, store, group=group)
            with _open_trainer(pipeline.graph.student, pipeline._context) as trainer:
                if not lists:
                    trainer._checkpoints.stored_steps = lambda _: []
                reports = []
                trainer.train(20, [20], "student", reports.append)
                found[case] = reports[0].done, deepcopy(trainer.model.state_dict())
    torch.save(found, folder / f"rank-{group.rank}.pt")


@pytest.mark.slow
def test_ranks_go_on_from_the_same_step_with_the_same_weights(tmp_path, store):
    dataset = prepare(load_text("demo"), store)
    for seed, _, lists in CASES.values():
        Pipeline(recipe(seed), dataset, store).advance_student(10 if lists else 20)
    env = os.environ | {"WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-m", "tests.trainers.training.test_rank_resume", tmp_path]
    root = CHECKOUT
    ranks = [subprocess.Popen(command, cwd=root, env=env | {"RANK": rank}) for rank in "01"]
    try:
        assert [rank.wait(90) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    one, other = (torch.load(tmp_path / f"rank-{rank}.pt") for rank in "01")
    torch.testing.assert_close(one, other, atol=0, rtol=0)
    assert [step for step, _ in one.values()] == [10, 0, 0]


if __name__ == "__main__":
    run_rank(Path(sys.argv[1]))
