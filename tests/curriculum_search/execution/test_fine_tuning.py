"""Searches and recipes that go on from a model folder, through `start_from`."""

import random
from functools import cache
from itertools import islice
from pathlib import Path

import pytest

from curriculum_search.export import export_recipe
from curriculum_search.policy.baselines import paper_method
from curriculum_search.space.corpus import check_text, check_texts
from curriculum_search.space.space import Space
from curriculum_search.space.spec import StudySpec
from curriculum_search.study.trial import PAPER_METHOD
from curriculum_search.verdict.verdict import compute_verdict
from tests.support import NO_TEACHER, PLAIN_SEARCH, small_corpus, tiny_file, write_table
from trainers.config.file import with_value
from trainers.config.yaml import write_yaml
from trainers.data.dataset import prepare
from trainers.data.demo import demo_pairs
from trainers.errors import InputError
from trainers.pipeline.pipeline import Pipeline
from trainers.progress import ignore_progress
from trainers.standalone import train_standalone
from trainers.store import open_store
from trainers.training.distributed import SINGLE_PROCESS

PLAIN_LAYERS = {"model.rotary": False, "model.qk_norm": False}
STARTS = {
    "ctc": {
        "curriculum.objective": "ctc",
        "curriculum.upsample": 1.75,
        "model.layers": 2,
        "decoding.npd": 1,
    },
    "dag without a teacher": {"curriculum.objective": "dag"} | NO_TEACHER,
    "plain layers": PLAIN_LAYERS | {"curriculum.start_from_teacher": True, "teacher.steps": 20},
    "autoregressive": {"decoding.k": 1, "model.length_predictor": True},
}
FOLDERS = STARTS | {"autoregressive without a teacher": {"decoding.k": 1} | NO_TEACHER}
RATES = {"training.learning_rate": {"choice": [0.01, 0.003]}}
PLAIN_BASELINE = {"model": {"qk_norm": False}, "training": {"label_smoothing": 0.0}}
NPD_BASELINE = {"search.baselines": {"rescored": {"decoding": {"npd": 3}}}}


def train(space, out, store):
    recipe, text = space.fixed_recipe(), check_text(space)
    return train_standalone(recipe, space.metric, text, out, store, ignore_progress, SINGLE_PROCESS)


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    """A function from a name in FOLDERS to its model folder. All have one vocabulary."""
    root = tmp_path_factory.mktemp("starts")
    short = {"teacher.steps": 3, "teacher.beam": 1, "curriculum": {"total_steps": 3}}
    short["data"] = small_corpus(root / "data", train=300, valid=4)

    @cache
    def folder(name):
        path = tiny_file(root, short | FOLDERS[name])
        train(Space.load(str(path), root / "data"), root / name, open_store(root / "store"))
        return str(root / name)

    return folder


def tuning_file(folder, start_from, changes=None, name="tune.yaml"):
    values = {
        "data": small_corpus(folder, train=24, valid=4) | {"drop_overlap": False},
        "start_from": start_from,
        "training": {"batch_tokens": 64, "warmup_steps": 1},
        "teacher": {"steps": 2, "beam": 1},
        "curriculum": {"total_steps": 3, "ks": [2]},
        "search": {"trials": 2, "scales": [1], "confirm_seeds": 2, "min_teacher_bleu": 0},
    }
    for key, value in (changes or {}).items():
        values = with_value(values, key, value)
    write_yaml(folder / name, values)
    return str(folder / name)


def tuning_space(folder, start_from, changes=None):
    return Space.load(tuning_file(folder, start_from, changes))


def assert_retrains(study, trials, folder):
    """Each trial's export gives the trial's weights, in a store that has none of the study's."""
    store = open_store(folder / "retraining")
    for trial in trials:
        recipe, out = folder / f"{trial.number}.yaml", folder / f"model-{trial.number}"
        recipe.write_text(export_recipe(study, trial), encoding="utf-8")
        result = train(Space.load(str(recipe)), out, store)
        weights = study.graph(trial).final_weights.file(study.workspace(trial))
        assert (out / "student.safetensors").read_bytes() == weights.read_bytes()
        assert result["valid_bleu"] == trial.valid_bleu


def generated_case(seed, start):
    """A folder to start from, and a space's changes: one option on each axis."""
    generator = random.Random(seed)
    names = [*STARTS]
    teachers = [
        {},
        NO_TEACHER,
        {"training.distillation": {"choice": [False, True]}, "decoding.npd": 1},
        {"training.distillation": False, "decoding.npd": {"choice": [1, 3]}},
        {"teacher.path": "plain layers"},
    ]
    objectives = [
        {},
        {"curriculum.objective": "refinement", "decoding.iterations": 2},
        {"curriculum.objective": {"choice": ["cross_entropy", "ctc_glancing", "dag"]}},
    ]
    final_ks = [{}, {"decoding.k": 2}, {"decoding.k": {"choice": [2, "N"]}}]
    layers = [
        *({}, {}, {}),
        {"model.decoder_layers": {"choice": [1, 2]}},
        {"model.rotary": {"choice": [True, False]}},
        {"curriculum.start_from_teacher": {"choice": [False, True]}},
    ]
    baselines = [
        *({}, {}),
        {"search.baselines": False},
        NPD_BASELINE,
        {"search.baselines": {"built_in": False, "plain": PLAIN_BASELINE}},
    ]
    changes = dict(RATES)
    for options in (teachers, objectives, final_ks, layers, baselines):
        changes |= generator.choice(options)
    if "teacher.path" in changes:
        changes["teacher.path"] = start(changes["teacher.path"])
    return start(names[seed % len(names)]), changes


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 20))]
)
def test_a_space_is_refused_or_ends_with_a_verdict_whose_trials_retrain(
    seed, start, run_study, tmp_path
):
    space = tuning_space(tmp_path, *generated_case(seed, start))
    try:
        check_text(space)
    except InputError as error:
        assert "its weights do not fit" in str(error) or "has no teacher of ours" in str(error)
        return
    study = run_study(space)
    assert {trial.state for trial in study.trials} == {"complete"}
    assert compute_verdict(study).left_out == []
    # The runs on fresh seeds differ from their trials in seed alone, so the last stands for all.
    assert_retrains(study, [*study.with_role("search", "baseline"), study.trials[-1]], tmp_path)


def test_a_search_without_a_teacher_ends_with_a_verdict(start, run_study, tmp_path):
    changes = NO_TEACHER | RATES
    study = run_study(tuning_space(tmp_path, start("ctc"), changes))
    paper, _ = compute_verdict(study).over_paper
    assert paper.baseline == PAPER_METHOD and not paper.recipe.needs_teacher
    assert set(study.dataset.initial_weight_digests) == {"student"}


def test_an_older_study_that_lacks_its_teacher_stops_with_a_remedy(
    start, run_study, tmp_path, monkeypatch
):
    """The last release stored no teacher unless the typical sample needed it."""
    text = check_text(tuning_space(tmp_path, start("ctc"), NO_TEACHER))
    space = tuning_space(tmp_path, start("ctc"), NO_TEACHER | RATES | NPD_BASELINE)
    monkeypatch.setattr("tests.studies.check_texts", lambda _: [text])
    assert "begun without the teacher of start_from" in run_study(space).driver.fatal_error


@pytest.mark.parametrize(("name", "is_rotary"), [("ctc", True), ("plain layers", False)])
def test_the_papers_method_keeps_the_folders_layers(name, is_rotary, start, tmp_path):
    recipe = paper_method(tuning_space(tmp_path, start(name)).typical, 8).recipe
    assert (recipe.model.rotary, recipe.model.qk_norm) == (is_rotary, is_rotary)
    assert (recipe.curriculum.objective, recipe.candidates) == ("cross_entropy", 9)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("ctc", {"model.encoder_layers": {"choice": [2, 1, 3]}}, "encoder_layers is 2, not 1"),
        ("ctc", {"model.decoder_layers": {"choice": [1, 3]}}, "decoder_layers is 2, not 3"),
        ("ctc", {"model.rotary": {"choice": [True, False]}}, "rotary is true, not false"),
        ("ctc", {"search.baselines": {"wide": {"model": {"heads": 4}}}}, "heads is 2, not 4"),
        (
            "ctc",
            {"search.baselines": {"deep": {"teacher": {"model": {"layers": 3}}}}},
            r"teacher\.model\.encoder_layers is 2, not 3",
        ),
        ("dag without a teacher", NO_TEACHER | NPD_BASELINE, "has no teacher of ours"),
        ("ctc", {"data.source": "yy", "data.target": "xx"}, "translates xx into yy, and not yy"),
    ],
)
def test_what_does_not_fit_the_folder_is_refused_up_front(name, changes, message, start, tmp_path):
    with pytest.raises(InputError, match=message):
        check_text(tuning_space(tmp_path, start(name), RATES | changes))


def test_each_sample_that_starts_from_a_given_teacher_must_fit_it(start, tmp_path):
    changes = {"teacher.path": start("ctc"), "curriculum.start_from_teacher": True}
    space = Space.load(str(tiny_file(tmp_path, changes | {"model.layers": {"choice": [2, 1]}})))
    check_text(space)
    space = Space.load(
        str(tiny_file(tmp_path, changes | {"model.rotary": {"choice": [True, False]}}))
    )
    with pytest.raises(InputError, match="needs a teacher with the student's model"):
        check_text(space)


def test_an_autoregressive_model_without_a_teacher_can_be_one(start, tmp_path, store):
    folder = Path(start("autoregressive without a teacher"))
    curriculum = {"total_steps": 2, "start_from_teacher": True}
    student = tiny_file(tmp_path, {"teacher.path": str(folder), "curriculum": curriculum})
    train(Space.load(str(student)), tmp_path / "student", store)
    weights = (tmp_path / "student" / "teacher.safetensors").read_bytes()
    assert weights == (folder / "student.safetensors").read_bytes()


def test_a_parallel_model_cannot_be_a_teacher(start, tmp_path):
    path = tiny_file(tmp_path, {"teacher.path": start("dag without a teacher")})
    with pytest.raises(InputError, match="its model is not autoregressive"):
        check_text(Space.load(str(path)))


def test_another_language_pair_draws_a_warning(start, tmp_path, caplog):
    changes = {"data": {"source": "zz", "target": "yy", "train": "zz.tsv"}}
    write_table(tmp_path / "zz.tsv", islice(demo_pairs("train"), 300))
    check_text(tuning_space(tmp_path, start("ctc"), changes))
    assert "translates xx into yy, and not zz into yy" in caplog.text


def test_a_trial_without_a_teacher_retrains_from_a_study_with_one(start, run_study, tmp_path):
    changes = PLAIN_SEARCH | {"training.distillation": {"choice": [False, True]}}
    study = run_study(tuning_space(tmp_path, start("ctc"), changes))
    assert {trial.recipe.needs_teacher for trial in study.trials} == {False, True}
    assert_retrains(study, study.trials, tmp_path)


def test_a_teacher_that_was_given_to_the_folder_is_tuned_at_its_own_size(start, tmp_path, store):
    student = tiny_file(tmp_path, {"teacher.path": start("ctc"), "curriculum": {"total_steps": 2}})
    train(Space.load(str(student)), tmp_path / "one-layer", store)
    space = tuning_space(tmp_path, str(tmp_path / "one-layer"))
    assert set(prepare(check_text(space), store).initial_weight_digests) == {"student", "teacher"}
    assert space.fixed_recipe().teacher.model.depths == (2, 2)


def test_each_compared_recipe_is_checked_against_the_folder(start, tmp_path, store):
    def texts(*recipes):
        files = [
            tuning_file(tmp_path, start("ctc"), changes, f"{number}.yaml")
            for number, changes in enumerate(recipes)
        ]
        return check_texts(StudySpec.load_comparison(files, 2, None, []))

    assert "teacher" in prepare(texts(NO_TEACHER, {})[1], store).initial_weight_digests
    assert len({text.key for text in texts({}, NO_TEACHER)}) == 1
    with pytest.raises(InputError, match=r"1\.yaml: .*rotary is true, not false"):
        texts({}, {"model.rotary": False})


@pytest.mark.parametrize(
    ("source_copies", "target_copies", "upsample"),
    [(2, 1, "the folder's"), (1, 3, "auto")],
)
def test_an_inherited_upsample_grows_with_the_new_corpus(
    source_copies, target_copies, upsample, start, tmp_path, store
):
    pairs = islice(demo_pairs("train"), 300)
    rows = [(" ".join([s] * source_copies), " ".join([t] * target_copies)) for s, t in pairs]
    changes = {"data.train": str(write_table(tmp_path / "new.tsv", rows))}

    def sized(changes):
        space = tuning_space(tmp_path, start("ctc"), changes)
        dataset = prepare(check_text(space), store)
        in_search = space.with_corpus_defaults(dataset.length_ratio_p99).typical.recipe.resolved()
        assert (
            Pipeline(space.fixed_recipe(), dataset, store).graph.original_recipe.resolved()
            == in_search
        )
        return in_search["curriculum"]["upsample"]

    stored = Space.load(f"{start('ctc')}/recipe.yaml").fixed_recipe().resolved()
    expected = {
        "the folder's": stored["curriculum"]["upsample"],
        "auto": sized(changes | {"curriculum.upsample": "auto"}),
    }
    assert expected["auto"] != expected["the folder's"]
    assert sized(changes) == expected[upsample]
    assert (
        sized(changes | {"curriculum.upsample": expected["the folder's"]})
        == expected["the folder's"]
    )
