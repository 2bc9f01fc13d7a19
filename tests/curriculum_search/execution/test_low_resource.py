import pytest

from curriculum_search.export import export_recipe
from curriculum_search.plan import plan
from curriculum_search.report.findings import Findings
from curriculum_search.report.tables import score_columns
from curriculum_search.study.display import trial_name
from curriculum_search.study.study import Study
from tests.support import PLAIN_SEARCH, low_resource, space_of, tiny_space
from trainers.errors import InputError

METHODS = {"pretrain.method": {"choice": ["none", "multitask", "meta"]}, "search.sampler": "grid"}
CORPORA = "corpora: [{source: de, target: en, train: t}]"


def test_only_the_values_that_a_method_uses_are_sampled(tmp_path):
    ranges = {
        "training.tune": {"choice": ["all", "encoder"]},
        "pretrain.inner_rate": {"choice": [0.1, 0.2]},
        "pretrain.steps": {"choice": [10, 20]},
    }
    space = tiny_space(tmp_path, low_resource(tmp_path) | ranges | METHODS | {"search.trials": 99})
    assert {
        s.params["pretrain.method"]: set(s.params) - {"pretrain.method"}
        for s in space.distinct_samples
    } == {
        "none": set(),
        "multitask": {"training.tune", "pretrain.steps"},
        "meta": set(ranges),
    }
    planned = plan(space)
    assert (planned["size"], planned["teachers"], planned["pretrain_batches"]) == (13, 7, 90)


def test_tune_with_nothing_to_tune_is_warned_of(tmp_path):
    (warning,) = plan(space_of(tmp_path, "data: demo\ntraining: {tune: encoder}"))["warnings"]
    assert "training.tune has no effect" in warning


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("{method: meta}", "pretrain.corpora: this key is missing"),
        ("{corpora: []}", "pretrain.corpora: .* not be empty"),
        ("{corpora: {choice: [[], []]}}", "pretrain.corpora: give the whole list"),
        ("{corpora: [{source: de, target: en, trian: t}]}", "corpora.0.trian: .* mean 'train'"),
        ("{corpora: [{source: de, target: de, train: t}]}", "corpora.0: source and target"),
        (f"{{{CORPORA}, method: maml}}", "should be 'none', 'multitask' or 'meta'"),
        (f"{{{CORPORA}, method: meta, steps: 3, inner_steps: 3}}", "one update takes 4"),
        (f"{{{CORPORA}, inner_rate: {{min: 0, max: 1}}}}", "pretrain.inner_rate: found 0"),
        ("[1]", "pretrain: found .* a section of keys"),
    ],
)
def test_a_bad_section_is_explained(tmp_path, section, message):
    with pytest.raises(InputError, match=message):
        space_of(tmp_path, f"data: demo\npretrain: {section}\n")


@pytest.mark.slow
def test_a_search_makes_each_pretraining_once_and_reports_each_teacher(search, tmp_path):
    changes = METHODS | {"training.tune": {"choice": ["all", "embeddings"]}, "teacher.steps": 80}
    study = search(low_resource(tmp_path) | PLAIN_SEARCH | changes)
    assert [trial.state for trial in study.trials] == ["complete"] * 5
    assert len(study.store.names("models")) == 2 + 3 + 5  # pre-trainings, teachers, students
    assert sum(trial.setup_seconds for trial in study.trials) == 24 + 12 + 3 * 80

    findings = Findings(reopened := Study.open(study.out))
    assert [t.recipe.pretrain for t in reopened.trials] == [t.recipe.pretrain for t in study.trials]
    assert len(set(score_columns(findings)["teacher BLEU"].values())) == 3
    assert list(findings.varying_costs) == ["pre-training batches"]
    assert trial_name(study.trials[4]).endswith("pretrain meta · tune embeddings")
    assert str(tmp_path / "aa.tsv") in export_recipe(reopened, reopened.trials[4])


def test_a_study_goes_on_after_its_auxiliary_corpora_have_moved(search, tmp_path):
    changes = low_resource(tmp_path) | PLAIN_SEARCH | METHODS
    search(changes | {"search.trials": 1})
    (tmp_path / "aa.tsv").rename(tmp_path / "moved.tsv")
    changes["pretrain"]["corpora"][0]["train"] = "moved.tsv"
    study = search(changes | {"search.trials": 2})
    assert "moved.tsv" in export_recipe(study, study.trials[0])


def test_a_pretraining_that_diverges_is_tried_once_and_fails_only_its_trials(search, tmp_path):
    changes = low_resource(tmp_path) | PLAIN_SEARCH | {"pretrain.method": "meta"}
    changes |= {"pretrain.inner_rate": {"choice": [1e30, 0.1]}, "search.sampler": "grid"}
    study = search(changes | {"curriculum.window": {"choice": [1, 2]}}, workers=1)
    assert [trial.state for trial in study.trials] == ["failed"] * 2 + ["complete"] * 2
    assert all("Lower pretrain.learning_rate" in trial.error for trial in study.trials[:2])
    assert study.driver.fatal_error is None
    assert Findings(study).as_json()["trials"][0]["teacher_bleu"] is None


def test_a_budget_keeps_enough_for_a_new_trials_pretraining(search, tmp_path):
    changes = low_resource(tmp_path) | PLAIN_SEARCH | {"search.device_hours": 200 / 3600}
    study = search(changes | {"pretrain.temperature": {"min": 1, "max": 5}}, workers=1)
    assert [(trial.state, trial.seconds) for trial in study.trials] == [("complete", 24 + 40 + 40)]


def test_a_pretraining_that_nothing_starts_from_is_warned_of(tmp_path):
    rest = "teacher: {path: model}\ncurriculum: {start_from_teacher: true}"
    (warning,) = plan(space_of(tmp_path, f"data: demo\npretrain: {{{CORPORA}}}\n{rest}"))[
        "warnings"
    ]
    assert "Nothing starts from pre-training" in warning
