"""What the terminal says about schedules and about work in progress."""

import logging

import pytest

from curriculum_search.cli.progress import ProgressBars
from curriculum_search.export import export_recipe
from curriculum_search.report.findings import Findings
from curriculum_search.space.corpus import check_text
from curriculum_search.study.display import schedule_in_words, schedule_name
from tests.support import NO_TEACHER, PLAIN_SEARCH, tiny_space, wait_for
from trainers.config.curriculum import Curriculum
from trainers.data.dataset import prepare
from trainers.progress import Progress
from trainers.store import open_store

PHASES = {"at_steps": 30, "sat_steps": 90, "total_steps": 240, "ks": [2, 4, 8]}
MIXTURE = {"steps": 210, "ks": [1, "N"], "weights": [1, 9]}


@pytest.mark.parametrize(
    ("settings", "words", "name"),
    [
        (
            PHASES,
            "30 steps at k = 1, then 90 steps rising through k = 1, 2, 4, 8 and N (2 values of k "
            "in each batch), then 120 steps at k = N",
            "k=1 for 30 steps → k=2,4,8 for 90 (window 2, linear pacing) → k=N for 120",
        ),
        (
            PHASES | {"at_steps": 0, "window": 1, "pacing": [2, 0, 1]},
            "60 steps at k = 2, then 30 steps at k = 8, then 150 steps at k = N",
            "k=2,4,8 for 90 steps (window 1, pacing 2:0:1) → k=N for 150",
        ),
        (PHASES | {"decoding.k": 1}, "240 steps at k = 1", "k=1 for 240 steps"),
        (
            {"stages": [MIXTURE, {"steps": 1, "ks": [4], "targets": "original"}]},
            "210 steps at a mix of k = 1 (10%) and k = N (90%), then 1 step at k = 4 on the "
            "corpus's own targets",
            "10% k=1 + 90% k=N for 210 steps → k=4 on original targets for 1",
        ),
    ],
)
def test_a_schedule_is_described_in_words_and_named(settings, words, name):
    curriculum = Curriculum.model_validate(settings)
    assert (schedule_in_words(curriculum), schedule_name(curriculum)) == (words, name)


def test_first_pairs_are_shown_only_when_the_store_lacks_the_corpus(tmp_path, caplog):
    caplog.set_level(logging.INFO, "trainers")
    space = tiny_space(tmp_path)
    for _ in range(2):
        prepare(check_text(space), open_store(tmp_path / "store"))
        assert caplog.text.count("The first pair of train.xx") == 1


def test_work_is_announced_once_and_reported_without_a_terminal(capsys, monkeypatch):
    monkeypatch.setattr("curriculum_search.cli.progress.LOG_INTERVAL_SECONDS", 0.01)
    bars = ProgressBars("Reading the corpus")
    assert bars.status_line == "Reading the corpus"
    for step in (0, 10):
        bars.on_progress(Progress("teacher", step, 40))
    assert capsys.readouterr().err == "Training the teacher, an autoregressive model: 40 steps.\n"
    assert bars.status_line.startswith("teacher: 10/40")
    bars.on_progress(Progress("teacher", 40, 40))
    with bars:
        wait_for(lambda: "] Scoring on the validation set" in capsys.readouterr().err)


def test_the_initial_activity_returns_between_tasks():
    bars = ProgressBars("Scoring and timing")
    bars.on_progress(Progress("contenders", 0, 3))
    assert bars.status_line == "contenders: 0/3"
    bars.on_progress(Progress("contenders", 3, 3))
    assert bars.status_line == "Scoring and timing"


def test_an_export_and_the_step_count_describe_this_study(search):
    changes = {"training.learning_rate": {"choice": [0.01]}, "search.metric": "chrf"}
    study = search(PLAIN_SEARCH | NO_TEACHER | changes)
    (trial,) = study.trials
    assert f"# It scored {trial.valid_score:.2f} chrF there" in export_recipe(study, trial)
    trial.steps_trained = 50  # as when a crash loses steps
    assert Findings(study).steps_sentence == "The trials trained 50 steps in all."
    trial.steps_trained = 30
    assert Findings(study).steps_sentence.endswith("reused 10 more from checkpoints.")
