"""A name in the store must always mean the same weights.

tests/fixtures/pinned.json has each case's names, and its losses over a few steps in fp32. If the
losses have changed, raise the objective's `version`, or NUMERICS_VERSION if all of them have. Then
pin the new names with `python -m tests.trainers.objectives.test_pinned`. That never gives old names
new losses.
"""

import json
import tempfile
from pathlib import Path

import pytest
import torch

from tests.support import FIXTURES, NO_TEACHER, tiny_values
from trainers.config.file import RecipeFile
from trainers.data.dataset import prepare
from trainers.data.text import Text
from trainers.model.transformer import Transformer
from trainers.objectives import OBJECTIVES
from trainers.pipeline.artefact import Workspace
from trainers.pipeline.graph import Graph
from trainers.store import open_store
from trainers.training.batches import Batches
from trainers.training.runtime import Runtime
from trainers.training.step import Stepper

PINNED = FIXTURES / "pinned.json"
STAGES = [{"steps": 2, "ks": ks} for ks in ([1], [2, 4], [4, "N"], ["N"], ["N"])]
CASES = {name: {"objective": name} for name in OBJECTIVES} | {
    "three passes": {"objective": "refinement", "passes": 3, "denoising": 0.25},
    "a constant glance": {"objective": "glancing", "glance_start": 0.8, "glance_end": 0.8},
    "few frames": {"objective": "ctc_glancing", "upsample": 1.1, "glance_end": 0.0},
}


def measured(case, dataset):
    changes = {"version": 1, "curriculum": {"stages": STAGES, **CASES[case]}}
    recipe = RecipeFile(Path(), tiny_values(NO_TEACHER | changes)).recipe()
    graph, workspace = Graph(recipe), Workspace(dataset, None)
    student, graph.student.annotations = graph.student.trajectory, None  # which are random
    names = [graph.student.checkpoints(workspace).key(step) for step in (4, 6, 10)]
    names += map(workspace.key, (graph.final_weights, graph.scores))

    model = Transformer(student.model, len(dataset.vocabulary))
    runtime = Runtime(torch.device("cpu"), "fp32", compiled=False)
    stepper = Stepper(model, recipe.training, runtime, student.objective)
    batches, losses = Batches(dataset.corpus, student), []
    for step in range(student.steps):
        stepper(batches.of_step(step), student.learning_rate(step))
        losses.append(round(stepper.take_loss(), 6))
    return {"names": names, "losses": losses}


@pytest.mark.parametrize("case", CASES)
def test_names_and_losses_are_the_pinned_ones(dataset, case):
    pinned, found = json.loads(PINNED.read_text())[case], measured(case, dataset)
    assert found["names"] == pinned["names"], "Stores would no longer be found"
    # Another processor may round differently.
    assert found["losses"] == pytest.approx(pinned["losses"], abs=2e-4), "Raise the version"


def pin():
    pinned = json.loads(PINNED.read_text())
    with tempfile.TemporaryDirectory() as scratch:
        dataset = prepare(Text("demo"), open_store(scratch))
        for case in CASES:
            found, before = measured(case, dataset), pinned.get(case)
            same_weights = before and before["names"][2] == found["names"][2]
            pinned[case] = found | ({"losses": before["losses"]} if same_weights else {})
    PINNED.write_text(json.dumps(pinned, indent=1) + "\n")


if __name__ == "__main__":
    pin()
