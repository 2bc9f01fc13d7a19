"""`clean` frees what is spare, and leaves what a running or a stopped run needs."""

import json
import shutil

import pytest

from curriculum_search.cli.maintenance import clean
from curriculum_search.space.corpus import check_text
from tests.support import NO_TEACHER, PLAIN_SEARCH, low_resource, tiny_recipe, tiny_space
from trainers.data.dataset import prepare
from trainers.pipeline import models
from trainers.pipeline.graph import ArtefactGraph
from trainers.pipeline.pipeline import Pipeline
from trainers.training import loop

GRID = PLAIN_SEARCH | NO_TEACHER | {"search.sampler": "grid"}
WINDOWS = GRID | {"curriculum.window": {"min": 1, "max": 3}}


def checkpoints(store):
    prefixes = store.names("checkpoints")
    return {name for prefix in prefixes for name in store.names(f"checkpoints/{prefix}")}


def train(recipe, dataset, store, stop=lambda progress: False):
    """The steps that were computed, by model."""
    steps = {}

    def watch(progress):
        if progress.steps_trained:
            steps[progress.task] = steps.get(progress.task, 0) + progress.steps_trained
        if stop(progress):
            raise KeyboardInterrupt(progress)

    pipeline = Pipeline(recipe, dataset, store, watch)
    pipeline.make(*pipeline.graph.prerequisites, pipeline.graph.final_weights)
    return steps


def stop_at(task, step, *run):
    """The progress at which it stopped."""
    with pytest.raises(KeyboardInterrupt) as stopped:
        train(*run, lambda progress: progress.task == task and progress.done >= step)
    return stopped.value.args[0]


@pytest.fixture(autouse=True)
def _every_step_is_reported(monkeypatch):
    monkeypatch.setattr(loop, "PROGRESS_SECONDS", -1)


def test_each_model_of_a_stopped_train_resumes_after_clean(tmp_path, store, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", -1)
    space = tiny_space(tmp_path, low_resource(tmp_path) | {"training.distillation": False})
    run = space.fixed_recipe(), prepare(check_text(space), store), store
    graph = ArtefactGraph(space.fixed_recipe())
    for model in (graph.teacher.start, graph.teacher, graph.student):
        stop_at(model.name, 21, *run)
        clean(store.address)
        assert stop_at(model.name, 0, *run).done == 20
    train(*run)
    assert checkpoints(store)
    clean(store.address)
    assert not checkpoints(store) and store.names("models")


def test_all_frees_a_stopped_runs_checkpoints_too(dataset, store, capsys):
    stop_at("student", 12, tiny_recipe(NO_TEACHER), dataset, store)
    clean(store.address, as_json=True)
    clean(store.address, everything=True, as_json=True)
    default, asked = map(json.loads, capsys.readouterr().out.splitlines())
    assert default["freed_bytes"] == asked["resume_bytes"] == 0
    assert default["resume_bytes"] == asked["freed_bytes"] > 0 and not checkpoints(store)


def test_a_finished_runs_checkpoint_stays_for_the_stopped_one_that_began_there(dataset, store):
    train(tiny_recipe(NO_TEACHER | {"curriculum.window": 1}), dataset, store)
    stop_at("student", 11, recipe := tiny_recipe(NO_TEACHER), dataset, store)
    clean(store.address)
    assert len(checkpoints(store)) == 1 and train(recipe, dataset, store) == {"student": 30}


def test_the_checkpoints_to_average_stay_until_they_are_averaged(dataset, store):
    stop_at(
        "average", 0, recipe := tiny_recipe(NO_TEACHER | {"decoding.average": 3}), dataset, store
    )
    clean(store.address)
    assert train(recipe, dataset, store) == {}
    clean(store.address)
    assert not checkpoints(store)


def test_distilled_parts_stay_until_they_are_joined(tmp_path, store, monkeypatch):
    monkeypatch.setattr(models, "PAIRS_PER_PART", 200)
    space = tiny_space(tmp_path, {"teacher": {"steps": 5, "beam": 1}})
    run = space.fixed_recipe(), prepare(check_text(space), store), store
    stop_at("distil 2/2", 0, *run)
    clean(store.address)
    assert len(store.names("distilled-parts")) == 1
    stop_at("student", 0, *run)
    clean(store.address)
    assert store.names("distilled") and not store.names("distilled-parts")


def test_checkpoints_from_before_there_were_claims_stay(dataset, store):
    stop_at("student", 19, tiny_recipe(NO_TEACHER), dataset, store)
    shutil.rmtree(store.root / "claims")
    old = checkpoints(store)
    train(tiny_recipe(NO_TEACHER | {"curriculum.window": 1}), dataset, store)
    clean(store.address)
    assert old and old <= checkpoints(store)


def test_a_stopped_study_keeps_its_checkpoints_when_another_in_its_store_is_cleaned(search):
    other = search(WINDOWS | {"training.seed": 5, "search.trials": 1}, out="other")
    stopped = search(WINDOWS, workers=1, jobs=1)
    before = checkpoints(stopped.store)
    clean(str(other.out))
    assert before and checkpoints(stopped.store) == before
    assert [trial.steps_trained for trial in search(WINDOWS, workers=1).trials] == [40, 30, 30]


def test_a_study_leaves_the_checkpoint_of_a_stopped_train(search, tmp_path, store):
    space = tiny_space(tmp_path, NO_TEACHER | {"curriculum.window": 4})
    run = space.fixed_recipe(), prepare(check_text(space), store), store
    stop_at("student", 11, *run)
    search(WINDOWS)
    assert train(*run) == {"student": 30}


def test_a_finished_studys_checkpoints_go_unless_a_running_one_holds_them(search):
    store = search(WINDOWS | {"search.trials": 2}).store
    before, models = checkpoints(store), store.names("models")
    with store.lease() as held:
        held.hold(f"checkpoints/{store.names('checkpoints')[0]}")
        clean(store.address, everything=True)
    assert before and checkpoints(store) == before
    clean(store.address)
    assert not checkpoints(store) and store.names("models") == models
