"""A name in the store must always mean the same weights.

tests/fixtures/pinned.json has each case's names, and its losses and gradient norms over a few steps
in fp32. If those numbers have changed, raise the objective's `version`, or NUMERICS_VERSION if all
of them have. Then pin the new names with `python -m tests.trainers.objectives.test_pinned`. That
never gives old names new numbers.
"""

import json
import tempfile
from pathlib import Path

import pytest
import torch

from tests.pictures import feature_corpus
from tests.support import FIXTURES, NO_TEACHER, TINY, tiny_values
from trainers.config.file import RecipeFile
from trainers.data.dataset import prepare
from trainers.data.loading import load_text
from trainers.inputs import read_recipe_corpora
from trainers.model.transformer import new_transformer
from trainers.objectives import OBJECTIVES
from trainers.pipeline.artefact import Workspace
from trainers.pipeline.graph import ArtefactGraph
from trainers.store import open_store
from trainers.training.batches import BatchLoader
from trainers.training.runtime import Runtime
from trainers.training.step import Stepper

PINNED = FIXTURES / "pinned.json"
STAGES = [{"steps": 2, "ks": ks} for ks in ([1], [2, 4], [4, "N"], ["N"], ["N"])]
FORMAT_1_CURRICULA = {name: {"objective": name} for name in OBJECTIVES} | {
    "three passes": {"objective": "refinement", "passes": 3, "denoising": 0.25},
    "a constant glance": {"objective": "glancing", "glance_start": 0.8, "glance_end": 0.8},
    "few frames": {"objective": "ctc_glancing", "upsample": 1.1, "glance_end": 0.0},
}
DEFAULTS = {
    "model": {key: TINY["model"][key] for key in ("d_model", "d_hidden", "layers", "heads")},
    "training": {"batch_tokens": 128, "warmup_steps": 2},
}
"""A format's defaults but for the sizes. The warm-up is short, so that the rate becomes flat."""
FORMAT_2_CHANGES = {name: {"curriculum.objective": name} for name in OBJECTIVES} | {
    "the default warm-up": {"training": {"batch_tokens": 128}},
    "no zero start": {"model.zero_start": False},
    "weight decay": {"training.weight_decay": 0.5},
    "bigrams": {"curriculum.objective": "ctc", "curriculum.bigram_share": 0.5},
}
VECTOR_CHANGES = {
    "cross_entropy": {"model.zero_start": False},
    "bigrams": {"curriculum.objective": "ctc_glancing", "curriculum.bigram_share": 0.5},
}


def pinned_cases():
    """Each case's kind of source, and its changes to the tiny recipe."""
    cases = {}
    for name, curriculum in FORMAT_1_CURRICULA.items():
        cases[name] = "text", {"version": 1, "curriculum": {"stages": STAGES, **curriculum}}
    defaults = DEFAULTS | {"curriculum": {"stages": STAGES}}
    for source, variants in (("text", FORMAT_2_CHANGES), ("vectors", VECTOR_CHANGES)):
        for name, changes in variants.items():
            cases[f"format 2, {source}, {name}"] = source, defaults | changes | {"version": 2}
    for name in OBJECTIVES:
        cases[f"format 3, text, {name}"] = "text", defaults | {"curriculum.objective": name}
    return cases


CASES = pinned_cases()


def prepare_sources(text_dataset, folder):
    """For each kind of source, a recipe's `data` and the prepared dataset."""
    features = feature_corpus(folder)
    recipe = RecipeFile(Path(), tiny_values({"data": features})).recipe()
    vector_dataset = prepare(read_recipe_corpora(recipe), open_store(folder / "store"))
    return {"text": ("demo", text_dataset), "vectors": (features, vector_dataset)}


@pytest.fixture(scope="module")
def sources(dataset, tmp_path_factory):
    return prepare_sources(dataset, tmp_path_factory.mktemp("features"))


def measure(case, sources):
    source, changes = CASES[case]
    data, dataset = sources[source]
    recipe = RecipeFile(Path(), tiny_values(changes | NO_TEACHER | {"data": data})).recipe()
    graph = ArtefactGraph(recipe)
    graph.student.annotations = None  # alignments are random
    workspace = Workspace(dataset, None)
    names = [graph.student.checkpoints(workspace).key(step) for step in (4, 6, 10)]
    names += map(workspace.key, (graph.final_weights, graph.scores))

    student = graph.student.training_spec
    model = new_transformer(student.model, len(dataset.vocabulary), dataset.source)
    runtime = Runtime(torch.device("cpu"), "fp32", compiled=False)
    stepper = Stepper(model, recipe.training, runtime, student.objective)
    batches = BatchLoader(dataset.corpus, student)
    losses, gradient_norms = [], []
    for step in range(student.steps):
        # The bigram loss of so young a model is almost constant, and only its gradient tells.
        stepper.compute_gradients(batches.for_step(step))
        gradients = [weights.grad for weights in model.parameters() if weights.grad is not None]
        gradient_norms.append(float(f"{torch.nn.utils.get_total_norm(gradients):.6g}"))
        stepper(batches.for_step(step), student.learning_rate(step))
        losses.append(round(stepper.pop_loss_sum(), 6))
    return {"names": names, "gradient_norms": gradient_norms, "losses": losses}


@pytest.mark.parametrize("case", CASES)
def test_names_losses_and_gradients_are_the_pinned_ones(sources, case):
    pinned = json.loads(PINNED.read_text())[case]
    measured = measure(case, sources)
    assert measured["names"] == pinned["names"], "Stores would no longer be found"
    # Kernels without AVX differ by up to 1e-6 in a loss, and by 7e-6 of a norm.
    assert measured["losses"] == pytest.approx(pinned["losses"], abs=5e-5), "Raise the version"
    expected_norms = pytest.approx(pinned["gradient_norms"], rel=2e-4)
    assert measured["gradient_norms"] == expected_norms, "Raise the version"


def pin():
    pinned = json.loads(PINNED.read_text())
    with tempfile.TemporaryDirectory() as scratch:
        text_dataset = prepare(load_text("demo"), open_store(Path(scratch, "text")))
        sources = prepare_sources(text_dataset, Path(scratch, "features"))
        for case in CASES:
            measured = measure(case, sources)
            previous = pinned.get(case)
            if previous and previous["names"][2] == measured["names"][2]:  # the same weights
                measured |= {key: value for key, value in previous.items() if key != "names"}
            pinned[case] = measured
    PINNED.write_text(json.dumps(pinned, indent=1) + "\n")


if __name__ == "__main__":
    pin()
