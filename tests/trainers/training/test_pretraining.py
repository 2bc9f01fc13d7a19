from collections import Counter
from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from curriculum_search.space.corpus import check_text
from tests.support import NO_TEACHER, PAPERS, final_weights, low_resource, tiny_recipe, tiny_space
from trainers.data.dataset import prepare
from trainers.errors import TrainingError
from trainers.model.transformer import Transformer
from trainers.pipeline.graph import ArtefactGraph
from trainers.pipeline.models import Pretrained
from trainers.pipeline.pipeline import Pipeline
from trainers.store import open_store
from trainers.training.batches import PretrainingLoader, sampling_probabilities
from trainers.training.checkpoints import WEIGHTS_FILE
from trainers.training.meta import MetaStepper
from trainers.training.runtime import Runtime
from trainers.training.step import Stepper

CPU = Runtime(torch.device("cpu"), "fp32", compiled=False)
RATE = 0.3
META = {"pretrain.method": "meta", "pretrain.inner_rate": RATE}
METHODS = {"multitask": {}, "meta": META, "second": META | {"pretrain.second_order": True}}
METHODS["plain"] = METHODS["second"] | PAPERS


@pytest.fixture(scope="module")
def recipe_with(tmp_path_factory):
    folder = tmp_path_factory.mktemp("languages")
    return lambda changes: tiny_space(folder, low_resource(folder) | changes).fixed_recipe()


@pytest.fixture(scope="module")
def languages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prepared")
    text = check_text(tiny_space(folder, low_resource(folder)))
    return prepare(text, open_store(folder / "store"))


def pretrainings(recipe):
    return [
        artefact
        for artefact in ArtefactGraph(recipe).prerequisites
        if isinstance(artefact, Pretrained)
    ]


class Episode:
    """One step of MAML on a tiny model in double precision, and its definition written plainly."""

    def __init__(self, recipe, dataset):
        self.training_spec = pretrainings(recipe)[0].training_spec
        self.model = Transformer(self.training_spec.model, len(dataset.vocabulary)).double()
        self.stepper = MetaStepper(
            self.model, self.training_spec.training, CPU, self.training_spec.pretraining
        )
        self.batches = PretrainingLoader(dataset.auxiliary, self.training_spec).for_step(0)
        self.weights = parameters_to_vector(self.model.parameters()).detach()

    def meta_gradient(self):
        self.stepper.compute_gradients(self.batches)
        return parameters_to_vector(p.grad for p in self.model.parameters())

    def loss_and_gradient(self, weights, batch):
        model = deepcopy(self.model)
        vector_to_parameters(weights.clone(), model.parameters())
        loss = Stepper(model, self.training_spec.training, CPU).compute_gradients([batch])
        return loss.item(), parameters_to_vector(p.grad for p in model.parameters())

    def after_adapting(self, weights):
        *inner, outer = self.batches
        for batch in inner:
            weights = weights - RATE * self.loss_and_gradient(weights, batch)[1]
        return self.loss_and_gradient(weights, outer)


@pytest.mark.parametrize("inner_steps", [1, 3])
def test_the_second_order_gradient_agrees_with_finite_differences(
    recipe_with, languages, inner_steps
):
    changes = METHODS["second"] | {"pretrain.inner_steps": inner_steps}
    episode, generator = Episode(recipe_with(changes), languages), torch.Generator().manual_seed(0)
    gradient, (_, first_order) = episode.meta_gradient(), episode.after_adapting(episode.weights)
    for _ in range(4):
        nudge = 1e-8 * torch.randn(len(gradient), dtype=torch.float64, generator=generator)
        above, below = (episode.after_adapting(episode.weights + s * nudge)[0] for s in (1, -1))
        slope = pytest.approx((above - below) / 2, rel=1e-5, abs=0)
        assert (gradient @ nudge).item() == slope
        assert (first_order @ nudge).item() != slope


@pytest.mark.parametrize("inner_steps", [1, 3])
def test_the_first_order_gradient_is_the_gradient_at_the_adapted_weights(
    recipe_with, languages, inner_steps
):
    episode = Episode(recipe_with(META | {"pretrain.inner_steps": inner_steps}), languages)
    gradient = episode.meta_gradient()
    assert len(episode.batches) == inner_steps + 1
    adapted = episode.after_adapting(episode.weights)[1]
    torch.testing.assert_close(gradient, adapted, atol=1e-12, rtol=0)
    unadapted = episode.loss_and_gradient(episode.weights, episode.batches[-1])[1]
    assert (gradient - unadapted).abs().max() > 1e-3


def test_accumulating_leaves_the_meta_gradient_as_it_is(recipe_with, languages):
    changes = METHODS["second"] | {"pretrain.inner_steps": 2}
    whole, in_parts = (
        Episode(recipe_with(changes | {"training.accumulation": n}), languages) for n in (1, 2)
    )
    assert len(in_parts.batches) == 6
    torch.testing.assert_close(in_parts.meta_gradient(), whole.meta_gradient(), atol=1e-9, rtol=0)


@pytest.mark.parametrize("method", ["meta", "second"])
def test_inner_steps_leave_the_weights_and_the_optimiser_untouched(recipe_with, languages, method):
    episode = Episode(recipe_with(METHODS[method] | {"pretrain.inner_steps": 2}), languages)
    episode.stepper(episode.batches, 0.01)
    before = deepcopy((episode.model.state_dict(), episode.stepper.state_dict()))
    episode.meta_gradient()
    after = episode.model.state_dict(), episode.stepper.state_dict()
    torch.testing.assert_close(after, before, atol=0, rtol=0)
    assert after[1]["step/embedding.weight"] == 1


def pretrain(recipe, dataset, store, stop_at=None):
    """The weights' bytes, and how many steps were computed for them."""
    reports = []

    def watch(progress):
        reports.append(progress)
        if progress.done == stop_at:
            raise KeyboardInterrupt

    pipeline = Pipeline(recipe, dataset, store, watch)
    weights = (pipeline.folder(pipeline.graph.student.start) / WEIGHTS_FILE).read_bytes()
    return weights, sum(report.steps_trained for report in reports)


@pytest.mark.parametrize(
    ("method", "updates"), [("multitask", 24), ("meta", 12), ("second", 12), ("plain", 12)]
)
def test_pretraining_resumes_bit_for_bit_and_is_made_once(
    recipe_with, languages, tmp_path, monkeypatch, method, updates
):
    recipe = recipe_with(METHODS[method])
    whole, steps = pretrain(recipe, languages, open_store(tmp_path / "whole"))
    assert steps == updates

    monkeypatch.setattr("trainers.training.loop.CLOCK_STEPS", 7)
    monkeypatch.setattr("trainers.training.loop.CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr("trainers.training.loop.PROGRESS_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        pretrain(recipe, languages, store := open_store(tmp_path / "resumed"), stop_at=9)
    assert pretrain(recipe, languages, store) == (whole, updates - 7)
    assert pretrain(recipe, languages, store) == (whole, 0)


def test_a_step_takes_different_batches_of_one_corpus(recipe_with, languages):
    training_spec = pretrainings(recipe_with(META | {"pretrain.steps": 1200}))[0].training_spec
    sources = [
        {tuple(corpus.sentence(pair, 0)) for pair in range(len(corpus))}
        for corpus in languages.auxiliary
    ]
    training_spec = replace(
        training_spec, pretraining=replace(training_spec.pretraining, temperature=0.25)
    )
    batches, drawn = PretrainingLoader(languages.auxiliary, training_spec), Counter()
    for step in range(training_spec.steps):
        inner, outer = (
            {tuple(row[row > 0].tolist()) for row in batch.source.inputs}
            for batch in batches.for_step(step)
        )
        (corpus,) = (n for n, own in enumerate(sources) if inner | outer <= own)
        drawn[corpus] += 1
        assert inner != outer
    odds = (len(languages.auxiliary[0]) / len(languages.auxiliary[1])) ** 4
    assert drawn[0] / training_spec.steps == pytest.approx(odds / (1 + odds), abs=0.04)


def test_temperature_evens_the_corpora_out():
    assert sampling_probabilities([900, 100], 1) == pytest.approx([0.9, 0.1])
    assert sampling_probabilities([900, 100], 2) == pytest.approx([0.75, 0.25])
    assert sampling_probabilities([9_000_000, 100], 1e-3) == pytest.approx([1, 0])


def fine_tune(recipe, dataset, store):
    pipeline = Pipeline(recipe, dataset, store)
    models = pipeline.graph.student.start, pipeline.graph.teacher, pipeline.graph.student
    return [load_file(pipeline.folder(model) / WEIGHTS_FILE) for model in models]


@pytest.mark.parametrize(
    ("tune", "parts"),
    [
        ("all", {"embedding", "encoder", "encoder_norm", "decoder", "decoder_norm"}),
        ("encoder", {"embedding", "encoder", "encoder_norm"}),
        ("embeddings", {"embedding"}),
    ],
)
def test_teacher_and_student_start_from_pretraining_and_change_only_what_tune_allows(
    recipe_with, languages, store, tune, parts
):
    changes = {"training.tune": tune, "training.weight_decay": 0.1, "training.distillation": False}
    recipe = recipe_with(changes | {"model.length_predictor": True})
    start, teacher, student = fine_tune(recipe, languages, store)
    for tuned in (teacher, student):
        assert {name.split(".")[0] for name in start if not start[name].equal(tuned[name])} == parts
    assert student["fertility.weight"].any()
    assert len(store.names("models")) == 3


def test_a_frozen_student_resumes_bit_for_bit(recipe_with, languages, tmp_path):
    recipe, weights = recipe_with(NO_TEACHER | {"training.tune": "encoder"}), []
    for until in (0, 20):
        pipeline = Pipeline(recipe, languages, open_store(tmp_path / str(until)))
        pipeline.advance_student(until)
        weights.append(final_weights(pipeline).read_bytes())
    assert weights[0] == weights[1]


def test_a_student_of_another_size_has_a_pretraining_of_its_own(recipe_with, languages, store):
    changes = {"teacher.model.d_model": 24, "training.distillation": False}
    start, teacher, student = fine_tune(recipe_with(changes), languages, store)
    assert [w["embedding.weight"].size(1) for w in (start, teacher, student)] == [16, 24, 16]
    assert len(store.names("models")) == 4


def test_what_is_in_a_name(recipe_with):
    def names(changes):
        recipe = recipe_with(changes)
        return [model.fingerprint for model in pretrainings(recipe)], ArtefactGraph(
            recipe
        ).student.fingerprint

    plain = ArtefactGraph(tiny_recipe()).student.fingerprint
    assert names({"pretrain.method": "none", "training.tune": "encoder"}) == ([], plain)
    assert names({"pretrain.inner_rate": 0.5}) == names({})
    for student_only in ({"training.seed": 2}, {"training.tune": "encoder"}):
        assert names(student_only)[0] == names({})[0] and names(student_only)[1] != names({})[1]
    values = {"steps": 30, "temperature": 1, "inner_rate": 0.5, "inner_steps": 2, "dropout": 0.0}
    values |= {"second_order": True, "learning_rate": 0.1, "warmup_steps": 3, "method": "multitask"}
    changed = [names(META | {f"pretrain.{key}": value}) for key, value in values.items()]
    assert len({student for _, student in [names(META), *changed]}) == len(values) + 1


def test_a_pretraining_that_diverges_names_its_own_keys(recipe_with, languages, store):
    with pytest.raises(TrainingError, match=r"Lower pretrain\.learning_rate or inner_rate"):
        pretrain(recipe_with(META | {"pretrain.inner_rate": 1e30}), languages, store)
