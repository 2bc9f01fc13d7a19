"""`compare`, on the real driver and trainer."""

import pytest

from curriculum_search.export import export_recipe, trial_to_export
from curriculum_search.plan import unequal_cost_warning
from curriculum_search.report.findings import Findings
from curriculum_search.report.page import render_page
from curriculum_search.space.corpus import check_texts
from curriculum_search.space.spec import StudySpec
from curriculum_search.study.study import Study
from tests.support import NO_TEACHER, plugins, score_on_test, small_corpus, tiny_file
from trainers.errors import InputError

LEARNS = {"curriculum.total_steps": 120}


def comparison(folder, seeds=2, **recipes):
    files = [tiny_file(folder, NO_TEACHER | own, f"{name}.yaml") for name, own in recipes.items()]
    return StudySpec.load_comparison([*map(str, files)], seeds, None, [])


def test_a_copy_leads_by_nothing_and_is_trained_once(run_study, tmp_path):
    study = run_study(comparison(tmp_path, a=LEARNS, copy=LEARNS))
    found = Findings(Study.open(study.out)).as_json()
    (lead,), (first, copy) = found["leads"], found["recipes"]
    assert (lead["name"], lead["bleu"], lead["low"], lead["high"]) == ("copy", 0, 0, 0)
    assert not lead["clear"] and "copy scores exactly the same" in found["verdict"]["sentence"]
    assert first["scores"] == copy["scores"] and len(set(first["scores"])) == 2
    assert found["steps_trained"] == 2 * 120


def test_it_shares_steps_resumes_and_takes_more_seeds(run_study, tmp_path):
    recipes = {"a": {"training.seed": 7}, "b": {"curriculum.window": 1}}
    assert not Findings(run_study(comparison(tmp_path, **recipes), jobs=1)).verdict
    study = run_study(comparison(tmp_path, seeds=3, **recipes), workers=1)
    seeds = [[r.recipe.training.seed for r in own] for own in Findings(study).contenders.values()]
    assert seeds == [[1007, 1008, 1009]] * 2  # a search chose on seed 7 and the next few
    assert sum(trial.steps_trained for trial in study.trials) <= 3 * (40 + 30)


def test_recipes_may_differ_in_corpus_vocabulary_and_plugins(run_study, tmp_path):
    small_corpus(tmp_path / "more", train=500)
    other = {"data.train": "more/train", "data.vocab_size": 540, "curriculum.pacing": "cosine"}
    ran = run_study(comparison(tmp_path, a={}, b=other | plugins(tmp_path, "cosine")))
    study = Study.open(ran.out)
    assert [len(study.dataset_of(trial).vocabulary) for trial in study.trials[:2]] == [560, 540]
    assert "more/train" in export_recipe(study, trial_to_export(study, 1))
    score_on_test(Findings(ran))
    findings = Findings(Study.open(ran.out))
    assert [gap.trial.baseline for gap in findings.test_results[0].paired_leads] == ["b"]
    assert "lead over a" in render_page(findings)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data.valid": "test"}, "b.yaml.*a.yaml has another validation text"),
        ({"data.bleu_tokenizer": "char"}, "b.yaml.*would not compare"),
        ({"search.metric": "chrf"}, "b.yaml.*search.metric"),
        ({"curriculum.window": {"min": 1, "max": 2}}, "b.yaml.*this is a range"),
    ],
)
def test_what_would_not_compare_is_refused(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        check_texts(comparison(tmp_path, a={}, b=change))


def test_unequal_costs_are_listed(tmp_path):
    larger = {"curriculum.total_steps": 1200, "training.batch_tokens": 256}
    spec = comparison(tmp_path, a={}, b=larger, c={"model.d_hidden": 64})
    assert unequal_cost_warning(spec, [560] * 3).splitlines()[1:] == [
        "  steps: 40 for a and c; 1,200 for b",
        "  parameters: 14,432 for a and b; 16,544 for c",
        "  batch tokens: 128 for a and c; 256 for b",
    ]


def test_another_schedule_costs_the_same_and_another_vocabulary_does_not(tmp_path):
    stages = [{"share": 0.5, "ks": [1]}, {"ks": ["N"]}]
    spec = comparison(tmp_path, a={}, b={"curriculum.stages": stages, "model.qk_norm": False})
    assert unequal_cost_warning(spec, [560, 560]) is None
    assert "parameters" in unequal_cost_warning(spec, [560, 700])
    assert unequal_cost_warning(StudySpec(spec.space), [560]) is None


def test_files_of_one_name_are_told_apart(tmp_path):
    one, other = (str(tiny_file(tmp_path / folder)) for folder in ("x", "y"))
    names = StudySpec.load_comparison([one, other, other], 2, None, []).compared
    assert list(names) == [one, f"{other} (2)", f"{other} (3)"]
