import shutil
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

from tests.support import NO_TEACHER, PAPERS, final_weights, tiny_recipe
from trainers.config.recipe import Recipe
from trainers.errors import TrainingError
from trainers.model.transformer import Transformer
from trainers.pipeline.graph import ArtefactGraph
from trainers.pipeline.pipeline import Pipeline
from trainers.store import open_store
from trainers.training.batches import BatchLoader
from trainers.training.checkpoints import WEIGHTS_FILE
from trainers.training.runtime import Runtime
from trainers.training.spec import TrainingSpec
from trainers.training.step import Stepper


def train(dataset, store, changes=None, until=None):
    """The weights' bytes, and how many steps were computed for them."""
    reports = []
    pipeline = Pipeline(tiny_recipe(NO_TEACHER | (changes or {})), dataset, store, reports.append)
    if until:
        return pipeline.advance_student(until)
    weights = (pipeline.folder(pipeline.graph.student) / WEIGHTS_FILE).read_bytes()
    return weights, sum(report.steps_trained for report in reports)


def checkpoints(pipeline):
    return pipeline.graph.student.checkpoints(pipeline.workspace)


@pytest.fixture(scope="module")
def undisturbed(dataset, tmp_path_factory):
    weights, steps = train(dataset, open_store(tmp_path_factory.mktemp("undisturbed")))
    assert steps == 40
    return weights


def test_a_run_goes_on_from_another_trials_checkpoint(dataset, store, undisturbed):
    assert train(dataset, store, {"curriculum.window": 1})[0] != undisturbed
    assert train(dataset, store) == (undisturbed, 30)
    assert train(dataset, store) == (undisturbed, 0)


@pytest.mark.parametrize("name", ["refinement", "glancing", "ctc", "ctc_glancing"])
def test_an_objective_shares_the_steps_before_n_and_resumes_to_the_same_bits(
    dataset, tmp_path, undisturbed, name
):
    changes, shared = {"curriculum.objective": name}, open_store(tmp_path / "shared")
    alone, _ = train(dataset, open_store(tmp_path / "alone"), changes)
    train(dataset, shared)
    assert train(dataset, shared, changes) == (alone, 40 - 18) and alone != undisturbed
    train(dataset, resumed := open_store(tmp_path / "resumed"), changes, until=20)
    assert train(dataset, resumed, changes) == (alone, 20)


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("trainer", [{"model.zero_start": True}, PAPERS], ids=["default", "plain"])
def test_it_resumes_to_the_same_bits(dataset, tmp_path, monkeypatch, trainer, precision):
    monkeypatch.setenv("CURRICULUM_SEARCH_PRECISION", precision)
    whole, _ = train(dataset, open_store(tmp_path / "whole"), trainer)
    train(dataset, resumed := open_store(tmp_path / "resumed"), trainer, until=22)
    train(dataset, resumed, trainer | {"training.learning_rate": 0.03})  # whose stepper is reused
    assert train(dataset, resumed, trainer) == (whole, 18)


@pytest.mark.parametrize("setting", [*PAPERS.items(), ("model.zero_start", True)])
def test_each_setting_of_the_trainer_gives_a_model_of_its_own(dataset, store, undisturbed, setting):
    train(dataset, store, until=10)
    weights, steps = train(dataset, store, dict([setting]))
    assert weights != undisturbed and steps == 40


def test_at_a_flat_rate_a_short_run_is_the_start_of_a_long_one():
    alone = {"at_steps": 0, "sat_steps": 0, "total_steps": 400}
    long = tiny_recipe({"curriculum": alone, "training.cooldown": 0.7})
    short, shortest = (
        ArtefactGraph(long.with_scaled_steps(scale)).student for scale in (0.25, 0.025)
    )
    assert short.shared_steps(ArtefactGraph(long).student) == 30
    assert shortest.training_spec.training.warmup_steps == 1


def test_a_student_can_start_from_its_teachers_weights(dataset, store):
    curriculum = {"start_from_teacher": True, "total_steps": 8}
    changes = {"curriculum": curriculum, "model.length_predictor": True}
    changes |= {"training.learning_rate": 1e-9, "teacher.training.learning_rate": 0.02}
    changes |= {"training.muon_rate": 1e-9, "teacher.training.muon_rate": 0.02}
    pipeline = Pipeline(recipe := tiny_recipe(NO_TEACHER | changes), dataset, store)
    pipeline.make(pipeline.graph.teacher)
    student, teacher = map(
        load_file, (final_weights(pipeline), pipeline.graph.teacher.file(pipeline.workspace))
    )
    torch.testing.assert_close({name: student[name] for name in teacher}, teacher)
    assert len(student) == len(teacher) + 2 and recipe.curriculum.phases() == (0, 3, 5)


def test_averaging_takes_the_mean_of_the_last_checkpoints_even_if_they_are_gone(dataset, tmp_path):
    recipe = tiny_recipe(NO_TEACHER | {"decoding.average": 3})
    pipeline = Pipeline(recipe, dataset, store := open_store(tmp_path / "kept"))
    mean = load_file(final_weights(pipeline))
    folders = [store.get(checkpoints(pipeline).key(step)) for step in (38, 39)]
    last = [
        load_file(folder / WEIGHTS_FILE)
        for folder in [*folders, pipeline.folder(pipeline.graph.student)]
    ]
    torch.testing.assert_close(mean, {name: sum(one[name] for one in last) / 3 for name in mean})

    train(dataset, later := open_store(tmp_path / "later"))
    again = load_file(final_weights(Pipeline(recipe, dataset, later)))
    torch.testing.assert_close(again, mean, atol=0, rtol=0)


def test_a_damaged_checkpoint_is_named_and_replaced(dataset, store, undisturbed, caplog):
    train(dataset, store, until=25)
    student = checkpoints(Pipeline(tiny_recipe(NO_TEACHER), dataset, store))
    assert student.stored_steps(store.names) == [25, 22, 18, 14, 10]
    damaged = store.find(student.key(25))
    (damaged / WEIGHTS_FILE).write_bytes((damaged / WEIGHTS_FILE).read_bytes()[:-4] + bytes(4))
    assert train(dataset, store) == (undisturbed, 18)
    assert f"{damaged / WEIGHTS_FILE} is damaged" in caplog.text


def test_checkpoints_against_a_crash_come_and_go(dataset, store, undisturbed, monkeypatch):
    monkeypatch.setattr("trainers.training.loop.CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr("trainers.training.loop.PROGRESS_SECONDS", 0)
    seen = set()
    pipeline = Pipeline(
        tiny_recipe(NO_TEACHER),
        dataset,
        store,
        lambda _: seen.update(student.stored_steps(store.names)),
    )
    student = checkpoints(pipeline)
    assert (pipeline.folder(pipeline.graph.student) / WEIGHTS_FILE).read_bytes() == undisturbed
    assert {20, 30} <= seen
    assert student.stored_steps(store.names) == [34, 22, 18, 14, 10]


def test_fp16_resumes_with_its_loss_scale(dataset, tmp_path, undisturbed, monkeypatch):
    monkeypatch.setenv("CURRICULUM_SEARCH_PRECISION", "fp16")
    whole, _ = train(dataset, open_store(tmp_path / "whole"))
    train(dataset, resumed := open_store(tmp_path / "resumed"), until=20)
    assert train(dataset, resumed) == (whole, 20)
    assert whole != undisturbed
    states = [load_file(path) for path in resumed.root.rglob("optimiser.safetensors")]
    assert all(state["loss_scale"][0] > 1 for state in states)


def test_a_loss_that_is_not_a_number_stops_training(dataset, store):
    with pytest.raises(TrainingError, match="loss became nan"):
        train(dataset, store, {"training.learning_rate": 1e30})
    assert not store.names("checkpoints")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("g++"), reason="no C++ compiler")
@pytest.mark.parametrize("trainer", [{}, PAPERS], ids=["default", "plain"])
def test_one_compilation_serves_every_batch_task_and_trial(dataset, trainer):
    from torch._dynamo.utils import counters

    torch.compiler.reset()
    counters.clear()

    def losses(compiled, changes):
        recipe = tiny_recipe({"model.layers": 2} | trainer | changes)
        model = Transformer(recipe.model, len(dataset.vocabulary))
        stepper = Stepper(model, recipe.training, Runtime(torch.device("cpu"), "fp32", compiled))
        batches, found = BatchLoader(dataset.corpus, TrainingSpec.for_student(recipe)), []
        for step, ks in enumerate([[1], [1, 2], [4], [8, 16], [16, "N"], ["N"]] * 2):
            stepper(batches.at(step, ks), 0.003)
            found.append(stepper.pop_loss_sum())
        return found

    # On CPU, torch compiles a layer once more if a sum passes 4,096 terms. The gradient of a QK
    # gain has a term for each position and head, and these batches stay below that.
    for changes in (
        {"training.batch_tokens": 600},
        {"model.dropout": 0.3, "training.batch_tokens": 400, "model.copy": "uniform"},
    ):
        assert losses(True, changes) == pytest.approx(losses(False, changes), abs=2e-3)
        assert counters["stats"]["unique_graphs"] == 3  # encoder layer, decoder layer, loss


def test_the_trainer_runs_alone():
    script = (
        "import importlib, pkgutil, sys, trainers\n"
        "for module in pkgutil.walk_packages(trainers.__path__, 'trainers.'):\n"
        "    importlib.import_module(module.name)\n"
        "print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "trainers.standalone" in loaded
    assert not loaded & {"ray", "optuna", "mlflow", "curriculum_search"}


@pytest.mark.parametrize("objective", ["cross_entropy", "ctc_glancing"])
def test_accumulating_gives_the_whole_batchs_gradient(dataset, objective):
    def gradient(parts):
        recipe = tiny_recipe({"curriculum.objective": objective, "training.accumulation": parts})
        training_spec = TrainingSpec.for_student(recipe)
        model = Transformer(recipe.model, len(dataset.vocabulary))
        runtime = Runtime(torch.device("cpu"), "fp32", compiled=False)
        batches = BatchLoader(dataset.corpus, training_spec).at(20, [4, "N"])
        Stepper(model, recipe.training, runtime, training_spec.objective).compute_gradients(batches)
        rows = max(len(batch.target) for batch in batches)
        return torch.cat([p.grad.flatten() for p in model.parameters()]), rows

    (whole, rows), (accumulated, fewer_rows) = gradient(1), gradient(3)
    torch.testing.assert_close(accumulated, whole)
    assert fewer_rows == -(-rows // 3) and whole.abs().max() > 0.01


def test_the_encoder_and_the_decoder_have_their_own_depths(dataset, store):
    deep = {"model.layers": 3, "model.decoder_layers": 1, "curriculum.start_from_teacher": True}
    recipe = tiny_recipe(deep | NO_TEACHER)
    model = Transformer(recipe.model, 50)
    assert (len(model.encoder), len(model.decoder), recipe.teacher.model.depths) == (3, 1, (3, 1))
    assert recipe.model.num_parameters(50) == sum(p.numel() for p in model.parameters())
    assert Pipeline(recipe, dataset, store).score()["bleu"] > 0
    own = tiny_recipe({"model.decoder_layers": 2, "teacher.model": {"layers": 3}})
    assert Recipe.model_validate(own.resolved()).teacher.model.depths == (3, 3)
    same = {"model.layers": 5, "model.encoder_layers": 1, "model.decoder_layers": 1}
    assert ArtefactGraph(tiny_recipe(same)).fingerprint == ArtefactGraph(tiny_recipe()).fingerprint
