"""Users' own pacing functions, objectives and metrics, in one process."""

from copy import deepcopy

import pytest
from sacrebleu import corpus_chrf

from curriculum_search.plan import plan
from curriculum_search.report.findings import Findings
from curriculum_search.report.page import write_page
from curriculum_search.study.study import Study
from tests.support import NO_TEACHER, PLAIN_SEARCH, plugins, tiny_space
from trainers.config.file import RecipeFile
from trainers.config.yaml import dump_yaml
from trainers.errors import InputError, PluginError
from trainers.pipeline.pipeline import Pipeline

GRID = NO_TEACHER | PLAIN_SEARCH | {"search.sampler": "grid"}
HEAD = "from curriculum_search import Metric, Objective, pacing\n"
PLAIN = f"""{HEAD}import torch.nn.functional as F

class Plain(Objective):
    name = "plain"
    weight: float = 1.0
    passes: int = 1  # refinement has a key of this name, with other limits

    def loss(self, context):
        logits = context.logits(context.decode(context.inputs))[context.loss_mask]
        target = context.target[context.loss_mask]
        return self.weight * F.cross_entropy(logits, target, reduction="sum", label_smoothing=0.1)
"""
SHORT = f"""{HEAD}
class Short(Metric):
    name = "short"

    def statistics(self, sources, translations, references):
        return [-len(line) for line in translations]
"""


def objective(*lines):
    body = "".join(f"    {line}\n" for line in lines)
    return f"{HEAD}class Mine(Objective):\n    name = 'mine'\n{body}"


@pytest.mark.slow
def test_an_autograd_loss_trains_as_the_fused_one_does(tmp_path, dataset, store):
    def losses(name):
        changes = plugins(tmp_path, plain=PLAIN) | NO_TEACHER | {"curriculum.objective": name}
        changes |= {"model.dropout": 0.0, "training.learning_rate": 0.002}
        curve = Pipeline(
            tiny_space(tmp_path, changes).fixed_recipe(), dataset, store
        ).advance_student(40)
        return [point["loss"] for point in curve]

    assert losses("plain") == pytest.approx(losses("cross_entropy"), abs=1e-3)


def test_its_settings_are_searched_only_with_it_and_checked(tmp_path):
    changes = plugins(tmp_path, plain=PLAIN) | {
        "curriculum.weight": {"min": 1, "max": 2, "step": 0.5}
    }
    changes |= {"curriculum.objective": {"choice": ["refinement", "plain"]}}
    samples = tiny_space(tmp_path, changes).distinct_samples
    assert [s.params.get("curriculum.weight") for s in samples] == [None, 1, 1.5, 2]
    assert [s.training_spec.objective.passes for s in samples] == [2, 1, 1, 1]
    with pytest.raises(
        InputError, match=r"curriculum\.weight: found 'x', but it should be a valid"
    ):
        tiny_space(tmp_path, changes | {"curriculum.weight": "x"})
    with pytest.raises(InputError, match="Did you mean 'weight'"):
        tiny_space(tmp_path, changes | {"curriculum.wieght": 1})
    with pytest.raises(InputError, match="found 'plain', but it should be 'cross_entropy'"):
        tiny_space(tmp_path, {"curriculum.objective": "plain"})  # no other space knows it


def test_its_source_is_in_the_names_of_what_it_trains_and_of_nothing_else(tmp_path):
    def student(source, name="plain", file="plain"):
        changes = plugins(tmp_path, **{file: source}) | {"curriculum.objective": name}
        return tiny_space(tmp_path, changes).typical.graph.student

    first, edited = student(PLAIN), PLAIN.replace("0.1", "0.2")
    assert first.shared_steps(student(edited)) == 18  # up to the first step that trains N
    assert (
        student("\ufeff" + PLAIN.replace("\n", "\r\n"), file="moved").fingerprint
        == first.fingerprint
    )
    assert student(edited, "ctc").fingerprint == student(PLAIN, "ctc").fingerprint


def test_settings_of_any_plain_type_reach_the_worker_and_the_report(search, tmp_path):
    settings = (
        "cap: int | None = 4",
        "sizes: list[int] = (1, 2)",
        "passes: float = 1",
        "shift: int = 0",
    )
    changes = plugins(tmp_path, mine=objective(*settings, LOSS)) | {"curriculum.objective": "mine"}
    changes |= {"curriculum.cap": None, "curriculum.shift": {"min": -1, "max": 0}}
    changes |= {"curriculum.passes": {"min": 0.5, "max": 1, "step": 1}}
    study = search(GRID | changes, jobs=5)
    assert [trial.state for trial in study.trials] == ["complete"] * 2
    reopened = deepcopy(Study.open(study.out).trials)
    assert [t.sample.fingerprint for t in reopened] == [t.sample.fingerprint for t in study.trials]
    assert type(stand_in := reopened[0].sample.training_spec.objective).__name__ == "StandIn"
    assert stand_in.model_dump() == {"cap": None, "sizes": [1, 2], "passes": 0.5, "shift": -1}


def test_an_edited_plugin_is_another_study(search, tmp_path):
    search(GRID | plugins(tmp_path, plain=PLAIN), jobs=0)
    with pytest.raises(InputError, match="this one differs in plugins"):
        search(GRID | plugins(tmp_path, plain=PLAIN.replace("0.1", "0.2")))


@pytest.mark.parametrize(
    "text", ["é\n\n\n", "\tx \n#", " a\n", "a\x0c\nb\u2028c\x85\n", "a\n---\n"]
)
def test_a_source_comes_back_from_yaml_as_it_was(text, tmp_path):
    values = {"plugins": [{"file": "a.py", "source": text}], "data": "demo"}
    assert RecipeFile.parse(dump_yaml(values).encode(), tmp_path).values == values


@pytest.mark.filterwarnings("ignore:Field name")
@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1\ndef f(:\n", r"mine\.py, line 2: SyntaxError"),
        ("\nimport nothing_here", r"mine\.py, line 2: ModuleNotFoundError"),
        ("raise SystemExit(0)", r"mine\.py, line 1: SystemExit"),
        ("x = 1", "defines nothing to use"),
        ("#" * 100_001, "over the limit of 100 kB"),
        (f"{HEAD}@pacing\ndef linear(stage): ...", "the name linear is taken"),
        (f"{HEAD}@pacing\ndef f(x): ...", "line 2: TypeError: a pacing function takes stage"),
        (objective(), "Mine has no `loss`"),
        (objective("window: int = 1"), "Mine.window is a key of `curriculum` already"),
        (objective("ratio: float"), "Mine.ratio has no default"),
        (objective("cost: float = 2"), "Mine.cost is annotated"),
        (objective().replace("name =", "name: str ="), "Mine.name is annotated"),
        (objective("ratio: float = float('inf')"), "Mine.ratio has a default that is not valid"),
        (f"{HEAD}class Mine(Metric): name = 'mine'", "Mine has no `statistics`"),
        (objective("uses = ('decoding.npd',)"), "Mine.uses should list"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_plugin_that_cannot_be_loaded_is_bad_input(tmp_path, source, message):
    with pytest.raises(InputError, match=message):
        tiny_space(tmp_path, plugins(tmp_path, mine=source))


@pytest.mark.parametrize(
    ("listed", "message"),
    [("a.py", "give a list of Python files"), (["a.py"], "No such file"), ([{}], "is missing")],
)
def test_a_bad_list_of_plugins(tmp_path, listed, message):
    with pytest.raises(InputError, match=message):
        tiny_space(tmp_path, {"plugins": listed})


LOSS = "def loss(self, c): c.add_cross_entropy(c.decode(c.inputs), c.target)"
FAULTS = {
    "raises": (objective("def loss(self, c):", "    return 1 / 0"), "line 5: ZeroDivisionError"),
    "misuses": (objective("def loss(self, c):", "    c.decode(None)"), "line 5: AttributeError"),
    "no loss": (objective("def loss(self, c): pass"), "line 4: loss should return a scalar"),
    "no file": (objective("def loss(self, c): open('/no/file')"), "line 4: FileNotFoundError"),
    "signature": (objective("def loss(c): pass"), "line 4: TypeError"),
    "backward": (
        objective("def loss(self, c):", "    return c.decode(c.inputs).exp().add_(1).sum()"),
        "line 4: RuntimeError",
    ),
    "layout": (objective(LOSS, "def layout(self, s, t): return 1"), "line 5: AttributeError"),
    "decoder": (objective(LOSS, "def decode(self, c): return []"), "line 5: decode should return"),
}


@pytest.mark.parametrize(("source", "error"), FAULTS.values(), ids=FAULTS)
def test_a_faulty_objective_fails_only_its_trials(search, tmp_path, source, error):
    changes = {
        "curriculum.objective": {"choice": ["mine", "ctc"]},
        "curriculum.window": {"min": 1, "max": 3},
    }
    study = search(GRID | plugins(tmp_path, mine=source) | changes | {"search.trials": 4})
    *own, other = study.trials
    assert len(own) >= 3 and all(f"{tmp_path / 'mine.py'}, {error}" in t.error for t in own)
    assert (other.state, study.driver.fatal_error) == ("complete", None)


@pytest.mark.parametrize(
    ("result", "error"),
    [("stage / 0", "line 4: ZeroDivisionError"), ("1 / stage", "line 2: bad gave 0.5 for stage 2")],
)
def test_a_faulty_pacing_fails_only_its_trials(search, tmp_path, result, error):
    changes = GRID | plugins(tmp_path, mine=f"{HEAD}@pacing\ndef bad(stage):\n    return {result}")
    study = search(changes | {"curriculum.pacing": {"choice": ["bad", "linear"]}})
    failed, other = Study.open(study.out).trials
    assert error in failed.error and (failed.steps_trained, other.state) == (0, "complete")
    assert error in write_page(Findings(Study.open(study.out))).read_text()
    with pytest.raises(PluginError, match=error):
        plan(tiny_space(tmp_path, changes | {"curriculum.pacing": "bad"}))


def test_a_faulty_metric_stops_the_study_after_three_trials(search, tmp_path):
    changes = GRID | plugins(tmp_path, mine=SHORT.replace("translations]", "translations[1:]]"))
    changes |= {
        "curriculum.objective": {"choice": ["cross_entropy", "ctc", "glancing", "refinement"]}
    }
    study = search(changes | {"search.metric": "short"}, workers=1)
    assert "mine.py, line 6: statistics should give finite numbers" in study.driver.fatal_error
    assert [trial.state for trial in study.trials].count("failed") == 3


def test_chrf_is_searched_and_bleu_stays_bleu(search):
    by_bleu, by_chrf = search(GRID), search(GRID | {"search.metric": "chrf"}, out="chrf")
    (first,), (trial,) = by_bleu.trials, by_chrf.trials
    assert trial.valid_bleu == first.valid_bleu == first.valid_score and not trial.steps_trained
    written = by_chrf.store.read_record(trial.scores)["translations"]
    chrf = corpus_chrf(written, list(zip(*by_chrf.dataset.held_out("valid")[1], strict=True))).score
    assert trial.valid_score == pytest.approx(chrf) and chrf > 0
    assert f"{chrf:.1f} chrF" in Findings(by_chrf).conclusion


def test_finalists_and_the_verdict_rest_on_a_plugins_metric(search, tmp_path):
    changes = GRID | plugins(tmp_path, mine=SHORT) | {"search.metric": "short"}
    changes |= {"decoding.length_ratio": {"choice": [2.0, 1.0, 0.3]}, "search.confirm_seeds": 3}
    study = search(changes | {"decoding.dedup": False}, workers=1)
    report = Findings(Study.open(study.out)).as_json()
    best, lead = report["best"], report["verdict"]["over_runner_up"]
    assert (report["metric"], best["params"]) == ("short", {"decoding.length_ratio": 0.3})
    other = report["trials"][lead["over"]]
    assert lead["score"] == pytest.approx(best["confirmed_score"] - other["confirmed_score"])
    assert lead["bleu"] == pytest.approx(best["confirmed_bleu"] - other["confirmed_bleu"])
    assert lead["low"] < lead["score"] < lead["high"]
