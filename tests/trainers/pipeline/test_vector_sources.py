"""Training and decoding on a source of vectors."""

import pytest
import torch
from pydantic import ValidationError

from tests.pictures import LEARNS, SCENES, captions, feature_corpus
from tests.support import tiny_recipe
from trainers.config.decoding import decoding_method
from trainers.data.dataset import prepare
from trainers.decoding.methods import SAT, Beam
from trainers.inputs import read_recipe_corpora
from trainers.model.transformer import new_transformer
from trainers.pipeline.evaluation import student_translator, teacher_translator
from trainers.pipeline.pipeline import Pipeline
from trainers.store import open_store
from trainers.training.batches import BatchLoader
from trainers.training.spec import TrainingSpec


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    folder = tmp_path_factory.mktemp("features")
    own, store = LEARNS | {"data": feature_corpus(folder)}, open_store(folder / "store")
    dataset = prepare(read_recipe_corpora(tiny_recipe(own)), store)
    return lambda changes={}: Pipeline(tiny_recipe(own | changes), dataset, store)


def scenes_named(written):
    """The validation set has each scene once, in order."""
    pairs = zip(written, SCENES, strict=True)
    return sum(all(word in line.split() for word in scene) for line, scene in pairs)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"decoding.k": 2, "curriculum.sat_steps": 0},
        {"curriculum.objective": "refinement"},
        {"curriculum.objective": "glancing", "model.copy": "uniform"},
        {"curriculum.objective": "ctc", "training.accumulation": 2},
        pytest.param({"curriculum.objective": "dag"}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_a_student_says_what_is_in_its_source(pipeline, changes):
    assert scenes_named(pipeline(changes).score()["translations"]) >= 6


def test_the_teacher_captions_each_source_once_for_the_student(pipeline):
    own = pipeline()
    own.make(*own.graph.prerequisites)
    (distilled,), dataset = own.graph.student.corpora(own.workspace), own.workspace.dataset
    written = dataset.vocabulary.decode(distilled.sentence(n, 1) for n in range(len(distilled)))
    right = [line in captions(*SCENES[n % len(SCENES)]) for n, line in enumerate(written)]
    assert len(right) == 48 and sum(right) > 40


def test_a_batch_is_decoded_as_its_sources_are_alone(pipeline):
    own = pipeline()
    own.make(own.graph.scores)
    names = own.workspace.dataset.held_out("valid")[0]
    student = student_translator(own.graph.scores, own.workspace)
    teacher = teacher_translator(own.graph.teacher, own.workspace)
    ways = (student, decoding_method(own.graph.recipe)), (student, SAT(4)), (teacher, Beam(3))
    for translator, method in ways:
        alone = [translator.translate([name], method)[0] for name in names]
        assert translator.translate([*names, " "], method) == [*alone, ""]


def test_the_first_inputs_are_the_encoders_states_and_the_length_starts_as_the_corpuss(pipeline):
    recipe, dataset = (own := pipeline()).graph.recipe, own.workspace.dataset
    (batch,) = BatchLoader(dataset.corpus, TrainingSpec.for_student(recipe)).at(0, ["N"])
    model = new_transformer(recipe.student_model, len(dataset.vocabulary), dataset.source)
    memory = model.encode(batch.source)
    tokens = model.source_tokens(batch.source)
    copied = model._embed_inputs(tokens, memory) * 32**0.5
    expected = memory.states.take_along_dim(batch.source.copy_indices[:, :, None], 1)
    copy_mask = batch.source.copy_mask
    assert torch.allclose(copied[copy_mask], expected[copy_mask], atol=1e-5)
    lengths = model.predicted_lengths(memory, tokens)
    assert torch.allclose(lengths, copy_mask.sum(1).float())
    assert 0.85 < dataset.corpus.length_ratio <= 1


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"curriculum.objective": "fertility"}, "a source of vectors has no tokens"),
        ({"teacher.path": "t5"}, "teacher.path is only for a source that is text"),
        ({"data.source": "de"}, "features goes with `source: features`"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(tmp_path, changes, reason):
    with pytest.raises(ValidationError, match=reason):
        tiny_recipe({"data": feature_corpus(tmp_path)} | changes)
