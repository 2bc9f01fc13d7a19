"""The space that a command stands for: sized by --hours, or as its study began."""

from dataclasses import asdict, replace
from itertools import islice

import pytest

from curriculum_search.runner.request import StudyRequest
from curriculum_search.runner.resolver import Resolver, scale_overrides
from curriculum_search.space.reading import READY_MADE_DIR
from curriculum_search.space.space import Space
from curriculum_search.space.spec import StudySpec
from curriculum_search.space.starter import Starter, command_line_settings
from curriculum_search.study.description import DESCRIPTION_FILE, describe_study
from curriculum_search.timing import Timing, max_steps_within, max_trials_within
from tests.support import tiny_file, write_table
from trainers.data.demo import demo_pairs
from trainers.errors import InputError
from trainers.files import write_json

DATA = {"source": "xx", "target": "yy", "train": "toy.tsv"}
LAPTOP = Timing("cpu", 2, 0.2, 0.1, 29_000, 450_000, 16_000, 0)
SMALL = ["model.d_model=8", "model.d_hidden=8", "training.batch_tokens=64"]


@pytest.fixture(autouse=True)
def _corpus(tmp_path):
    write_table(tmp_path / "toy.tsv", list(islice(demo_pairs("train"), 400)))


def resolved(out, overrides=(), **fields):
    return Resolver(StudyRequest(out=out, overrides=list(overrides), **fields)).spec.space


def begin(space, out, **fields):
    description = describe_study(StudySpec(space), ["datasets/some"], out, None)
    out.mkdir(exist_ok=True)
    write_json(out / DESCRIPTION_FILE, asdict(description) | fields)


def test_a_study_resumes_from_its_own_definition_when_the_ready_made_space_has_changed(
    tmp_path, monkeypatch
):
    def demo(*changes):
        return resolved(tmp_path / "out", changes)

    begin(first := demo("model.heads=2"), tmp_path / "out")
    (tmp_path / "demo.yaml").write_text("data: demo\ncurriculum: {window: {min: 1, max: 4}}")
    monkeypatch.setattr("curriculum_search.space.reading.READY_MADE_DIR", tmp_path)
    again = demo("model.heads=2", "search.workers=1")
    assert again.definition() == first.definition() and again.search.workers == 1
    assert [s.fingerprint for s in again.distinct_samples] == [
        s.fingerprint for s in first.distinct_samples
    ]
    for changes in (["model.heads=2", "model.layers=3"], []):
        with pytest.raises(InputError, match="holds another study"):
            describe_study(StudySpec(demo(*changes)), ["datasets/some"], tmp_path / "out", None)


def test_a_study_keeps_the_tokenizer_that_it_began_with(tmp_path):
    write_table(tmp_path / "toy.tsv", [(f"A word {n}", "ཀ་ཁ་" * n) for n in range(1, 40)])

    def picked(*changes):
        return resolved(tmp_path / "out", changes, corpus=DATA, data=tmp_path)

    assert picked().typical.recipe.data.bleu_tokenizer == "char"
    begin(picked("data.bleu_tokenizer=13a"), tmp_path / "out", changes=[])  # as if by an old rule
    assert picked().typical.recipe.data.bleu_tokenizer == "13a"


@pytest.mark.parametrize("name", sorted(path.stem for path in READY_MADE_DIR.glob("*.yaml")))
def test_any_ready_made_space_can_be_shrunk(name):
    whole = Space.load(name)
    steps = whole.typical.training_spec.steps
    small = Space.load(name, None, scale_overrides(whole, scale := 80 / steps))
    assert small.typical.training_spec.steps == 80 and small.ranges.keys() == whole.ranges.keys()
    ours, theirs = small.typical.recipe, whole.typical.recipe
    assert ours.teacher.steps == round(theirs.teacher.steps * scale)
    assert ours.model.d_model == ours.teacher.model.d_model < theirs.model.d_model


def test_the_time_gives_the_most_trials_that_fit():
    space = Space.load("multi30k")
    trials = max_trials_within(space, LAPTOP, 7200)
    seconds = [
        LAPTOP.planned_seconds(space.with_search(trials=count)) for count in (trials, trials + 1)
    ]
    assert seconds[0] <= 7200 < seconds[1]
    assert max_trials_within(space, replace(LAPTOP, workers=4), 7200) > 2 * trials


@pytest.mark.slow
def test_a_starter_gives_up_trials_before_its_runs_get_very_short(tmp_path):
    starter = Starter.read(command_line_settings(DATA, tmp_path, []), gpu=False)
    steps = max_steps_within(starter, LAPTOP, 3600)
    seconds = [LAPTOP.planned_seconds(starter.resized(n, 20).space()) for n in (steps, steps + 40)]
    assert seconds[0] <= 3600 < seconds[1]
    steps = max_steps_within(starter, LAPTOP, 1200)
    few, all_of_them = (LAPTOP.planned_seconds(starter.resized(steps, n).space()) for n in (4, 20))
    assert few <= 1200 < all_of_them


@pytest.mark.slow
def test_a_study_keeps_the_size_that_its_hours_gave_it(tmp_path):
    def chosen(hours):
        return resolved(tmp_path / "out", SMALL, corpus=DATA, data=tmp_path, hours=hours)

    begin(first := chosen(100), tmp_path / "out")
    assert first.typical.training_spec.steps == 4000 and first.search.trials > 24
    again = chosen(0.001)
    assert (again.definition(), again.search) == (first.definition(), first.search)


@pytest.mark.parametrize(
    ("hours", "changes", "message"),
    [
        (0.001, [], "too short: the smallest study of space takes"),
        (1, ["search.trials=3"], "Leave one out"),
        (0, [], "above 0"),
        (float("nan"), [], "above 0"),
    ],
)
def test_hours_that_cannot_be_kept_are_refused(tmp_path, hours, changes, message):
    with pytest.raises(InputError, match=message):
        resolved(tmp_path / "o", changes, space=str(tiny_file(tmp_path)), hours=hours)


@pytest.mark.parametrize(
    ("changes", "is_set"),
    [
        (["search.trials=null"], False),
        (["search.trials=3", "search.trials = null"], False),
        (["search.trials=3", "search=null"], False),
        (["search.trials=null", "search.trials=3"], True),
        (["search={trials: 3}"], True),
        (["search={workers: 3}", "model.heads=2"], False),
    ],
)
def test_trials_count_as_set_only_if_they_end_with_a_value(changes, is_set):
    assert StudyRequest(overrides=changes).sets_trials == is_set


def test_hours_choose_the_trials_that_were_set_to_null(tmp_path, monkeypatch):
    monkeypatch.setattr(Timing, "measure", lambda *_: LAPTOP)
    unset, file = ["search.trials=null"], str(tiny_file(tmp_path, {"search.trials": 7}))
    assert resolved(tmp_path / "a", unset, space=file, hours=1).search.trials == 1
    starter = Starter.read(command_line_settings(DATA, tmp_path, unset), gpu=False)
    assert starter.resized(400, 37).space().search.trials == 37


def test_hours_size_the_rest_stage_and_leave_room_for_the_others(tmp_path):
    stages = "curriculum.stages=[{steps: 270, ks: [1]}, {share: 0.1, ks: [4]}, {ks: [N]}]"
    starter = Starter.read(command_line_settings(DATA, tmp_path, [stages]), gpu=False)
    steps = max_steps_within(starter, LAPTOP, 1)
    recipe = starter.resized(steps, 4).space().typical.recipe
    assert recipe.schedule.label == "1×270 → 4×32 → N×18"
