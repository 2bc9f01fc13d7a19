"""What earlier code stored still opens, and gives what it gave.

Each archive in tests/fixtures/ was written by the code of its day, from a toy corpus: a space, its
study, a trial's export and model folder, and what `report` and `translate` printed.
"""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file

from curriculum_search import load_model
from curriculum_search.cluster.capacity import Workers
from curriculum_search.execution.driver import Driver
from curriculum_search.runner.request import StudyRequest
from curriculum_search.runner.resolver import Corpora, Resolver
from curriculum_search.space.spec import StudySpec
from curriculum_search.study.description import describe_study
from curriculum_search.study.study import Study
from curriculum_search.study.upgrade import _student_keys
from curriculum_search.verdict.verdict import compute_verdict
from tests.support import FIXTURES, cli, cli_json
from trainers.model_files import recipe_version

ARCHIVES = sorted(FIXTURES.glob("*.tar.xz"))
LAST_OF_FORMAT_3 = FIXTURES / "format-3-defaults.tar.xz"
"""It also has a converted model, a comparison, a study of the starter and a `train` folder."""
FORMAT_4 = FIXTURES / "format-4.tar.xz"
"""It also has a converted model, and a copy of its study that was stopped in mid-search."""


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def stored(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path, filter="data")
    return tmp_path


def test_a_model_folder_translates_as_it_did(stored):
    sources, translations = (
        (stored / name).read_text().splitlines() for name in ("valid.xx", "translations.yy")
    )
    # Each was made with `dedup`, which under CTC now has to be asked for.
    model = load_model(stored / "model", trust_plugins=True)
    # A line that was once given no words now gets its source.
    expected = [text or source for text, source in zip(translations, sources, strict=True)]
    assert model.translate(sources, dedup=True) == expected


def test_a_study_reports_what_it_did(stored):
    before = json.loads((stored / "report.json").read_text())
    for result in before.get("test", []):
        result.pop("sentence", None)
        for lead in result["leads"]:
            del lead["p"]  # which left out seed noise
    (before.get("verdict") or {}).pop("sentence", None)  # whose words are not stored
    for trial in (*before["trials"], before["best"]):
        trial.pop("name", None)  # nor are these
    assert within(before, cli_json("report", "study", cwd=stored)) == before


def test_a_study_is_still_that_of_its_file(stored):
    moved_here(stored)
    resolver = resuming(stored)
    assert resolver.previous.has_settings_of(resolver.spec)
    assert resolver.corpora().dataset_keys == resolver.previous.datasets


def test_a_study_of_a_file_keeps_its_corpus_when_that_reads_differently(tmp_path):
    shutil.unpack_archive(LAST_OF_FORMAT_3, tmp_path, filter="data")
    moved_here(tmp_path)
    (tmp_path / "train.xx").write_text("ta\n")
    resolver = resuming(tmp_path)
    assert resolver.corpora() == Corpora([resolver.previous.dataset], {})


def resuming(folder):
    return Resolver(StudyRequest(str(folder / "space.yaml"), out=folder / "study"))


def within(before, now):
    """`now`, without the fields that are newer than `before`."""
    if isinstance(before, dict):
        return {key: within(before[key], now[key]) for key in before}
    if isinstance(before, list):
        return [within(*pair) for pair in zip(before, now, strict=True)]
    return pytest.approx(now, abs=1e-12) if isinstance(now, float) else now


@pytest.mark.parametrize("stored", [FIXTURES / "format-1.tar.xz"], indirect=True, ids=["format-1"])
@pytest.mark.slow
def test_a_study_extended_by_one_trial_trains_only_that_trial(stored):
    (before,) = json.loads((stored / "report.json").read_text())["trials"]
    del before["name"]  # whose words are not stored
    models = set(stored.glob("study/store/models/*"))
    report = cli_json("run", "space.yaml", "--out", "study", "--trials", 2, cwd=stored)
    first, second = report["trials"]
    assert {key: first[key] for key in before} == before
    assert second["state"] == "complete"
    assert second["steps_trained"] == second["steps"] - 10  # the stored AT phase is found
    assert len(set(stored.glob("study/store/models/*")) - models) == 1


@pytest.mark.parametrize(
    "stored", [FIXTURES / "format-1-objectives.tar.xz"], indirect=True, ids=["verdict"]
)
def test_a_finished_study_keeps_its_verdict_and_gets_no_more_runs(stored):
    study = Study.open(stored / "study")
    space = resuming(stored).spec.space
    assert (
        describe_study(StudySpec(space), [study.dataset.key], study.out, None).id
        == study.description.id
    )
    with study.store.lease() as held:
        assert Driver(StudySpec(space), study, held, Workers(1, 1, 0), print).next_job() is None
    assert len(study.trials) == 7 and len(compute_verdict(study).leads) == 1


def test_a_recipe_finds_its_model_and_scores_in_the_store(stored):
    kept = set(stored.glob("study/store/[ms]*/*"))
    before = json.loads((stored / "model" / "result.json").read_text())
    paths = (f"--set=data.{split}={split}" for split in ("train", "valid", "test"))
    result = cli_json(
        "train", "best.yaml", *paths, "--out=model", "--store=study/store", cwd=stored
    )
    made = [path.parent.name for path in set(stored.glob("study/store/[ms]*/*")) - kept]
    # The weights are found. Only the scores of an older decoder are computed again.
    assert set(made) == {"scores"}
    assert result["valid_bleu"] == pytest.approx(before["valid_bleu"], abs=1)


@pytest.mark.parametrize(
    "stored", [FIXTURES / "format-1-objectives.tar.xz"], indirect=True, ids=["ctc"]
)
def test_a_study_keeps_the_test_scores_that_an_older_decoder_gave(stored):
    study = Study.open(stored / "study")
    trial = next(t for t in study.trials if t.recipe.curriculum.objective.startswith("ctc"))
    first_version = [*_student_keys(study.graph(trial), study.workspace(trial), "test")][-1]
    study.store.remove(first_version)
    study.store.record(first_version, lambda: {"bleu": 7.0})
    study = Study.open(stored / "study")
    assert study.test_scores(study.trials[trial.number], "test") == {"bleu": 7.0}


last_of_format_3 = pytest.mark.parametrize("stored", [LAST_OF_FORMAT_3], indirect=True, ids=["3"])


def moved_here(stored):
    """Descriptions hold absolute paths, which are those of where the archive was made."""
    for path in stored.glob("*/study.json"):
        path.write_text(path.read_text().replace("/corpus", str(stored)))


@last_of_format_3
def test_an_export_trains_the_same_weights(stored):
    """Its corpus has decomposed accents and validation sources, and it has dag's old `upsample`."""
    paths = (f"--set=data.{split}={split}" for split in ("train", "valid", "test"))
    cli_json("train", "best.yaml", *paths, "--out=again", cwd=stored)
    # A teacher's name covers all that it is trained on, and a student's the teacher's very bits.
    names = [{p.name for p in stored.glob(f"{out}/store/models/*")} for out in ("again", "study")]
    assert names[0] & names[1]
    again, before = (load_file(stored / out / "teacher.safetensors") for out in ("again", "model"))
    torch.testing.assert_close(again, before, atol=0.05, rtol=0)  # processors round differently


@last_of_format_3
def test_an_export_finds_its_corpus_in_the_store_when_the_files_have_changed(stored):
    (stored / "train.xx").write_text((stored / "train.xx").read_text().upper())
    train = "train", "best.yaml", *(f"--set=data.{s}={s}" for s in ("train", "valid", "test"))
    assert "data.digests=null" in cli(*train, "--out=new", status=2, cwd=stored).stderr
    assert "the store has it" in cli(*train, "--out=new", "--store=study/store", cwd=stored).stderr
    assert (
        len({(stored / out / "student.safetensors").read_bytes() for out in ("new", "model")}) == 1
    )


@last_of_format_3
@pytest.mark.parametrize("is_finished", [True, False])
def test_a_train_folder_goes_on_in_the_format_that_it_was_begun_in(stored, is_finished):
    weights = (stored / "trained/student.safetensors").read_bytes()
    for path in [] if is_finished else stored.glob("trained/[!.]*"):
        path.unlink()
    cli("train", "one.yaml", "--out=trained", "--store=study/store", cwd=stored)
    assert (stored / "trained/student.safetensors").read_bytes() == weights
    assert recipe_version(stored / "trained") == 1


@pytest.mark.parametrize("stored", [LAST_OF_FORMAT_3, FORMAT_4], indirect=True, ids=["1", "2"])
def test_a_converted_folder_translates_as_it_did(stored):
    sources = (stored / "valid.xx").read_text().splitlines()
    found, original = (
        load_model(stored / name).translate(sources) for name in ("converted", "model")
    )
    assert found == original and any(found)


@last_of_format_3
@pytest.mark.slow
def test_a_comparison_keeps_its_seeds_and_its_defaults(stored):
    moved_here(stored)
    before = json.loads((stored / "comparison.json").read_text())
    now = cli_json("compare", "one.yaml", "other.yaml", "--seeds=3", "--out=comparison", cwd=stored)
    assert [own["scores"][:2] for own in now["recipes"]] == [r["scores"] for r in before["recipes"]]
    trials = Study.open(stored / "comparison").trials
    assert sorted(t.recipe.training.seed for t in trials if t.compared == "one") == [1, 2, 3]
    assert {t.sample.training_spec.objective.upsample for t in trials if t.compared == "one"} == {2}


@last_of_format_3
@pytest.mark.slow
def test_a_study_of_the_starter_resumes_with_its_own_space_and_corpus(stored):
    """The starter has changed since, and one row of the corpus was cut wrongly then."""
    moved_here(stored)
    (before,) = json.loads((stored / "starter.json").read_text())["trials"]
    del before["name"]  # whose words are not stored
    command = "run", "--train=miscut.tsv", "--source=xx", "--target=yy", "--out=starter"
    ran = cli(*command, "--trials=2", "--json", cwd=stored)
    first, *later = json.loads(ran.stdout)["trials"]
    assert "the corpus in its store" in ran.stderr and within(before, first) == before
    assert later and all(trial["state"] == "complete" for trial in later)
    assert "differs in" in cli(*command, "--set=model.heads=2", status=2, cwd=stored).stderr


format_4 = pytest.mark.parametrize("stored", [FORMAT_4], indirect=True, ids=["4"])


@format_4
@pytest.mark.slow
def test_a_study_stopped_in_mid_search_resumes_to_a_verdict(stored):
    moved_here(stored)
    finished = json.loads((stored / "report.json").read_text())["trials"]
    stopped = cli_json("report", "stopped", cwd=stored)
    assert len(stopped["trials"]) == 2 and stopped["verdict"] is None

    resumed = cli_json("run", "space.yaml", "--out=stopped", cwd=stored)
    for before, now in zip(stopped["trials"], resumed["trials"][:2], strict=True):
        assert (now["params"], now["valid_bleu"]) == (before["params"], before["valid_bleu"])
    assert resumed["verdict"]["over_paper"]
    # The baselines follow from the two stored scores. Later choices may differ by processor.
    for before, now in zip(finished[2:5], resumed["trials"][2:5], strict=True):
        assert (now["baseline"], now["params"]) == (before["baseline"], before["params"])
