"""`run_study` up to the start of Ray, and the ways in which a request gets to it."""

import subprocess
import sys
from dataclasses import replace
from itertools import islice
from unittest.mock import Mock

import pytest
from sentencepiece import SentencePieceTrainer

from curriculum_search import runner
from curriculum_search.cli.progress import TerminalReporter
from curriculum_search.cli.studies import init
from curriculum_search.runner.request import INBOX, StudyRequest, Upload
from curriculum_search.runner.resolver import Resolver, build_artefacts
from curriculum_search.space.corpus import read_text
from curriculum_search.space.space import Space
from curriculum_search.study.description import StudyDescription
from curriculum_search.timing import Timing
from tests.support import tiny_file, write_table
from trainers.data import dataset, loading
from trainers.data.demo import demo_pairs
from trainers.errors import InputError
from trainers.progress import ignore_progress
from trainers.store import open_store

CORPUS = {"source": "xx", "target": "yy", "train": "toy.tsv"}
FEW_SAMPLES = [
    f"curriculum.{assignment}"
    for assignment in ("total_steps=80", "at_share=0", "sat_share=0", "objective=ctc")
]
"""The starter's whole space takes seconds to list."""
LAPTOP = Timing("cpu", 2, 0.2, 0.1, 29_000, 450_000, 16_000, 0)


class ReachedRay(Exception):
    pass


@pytest.fixture(autouse=True)
def _corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_table(tmp_path / "toy.tsv", list(islice(demo_pairs("train"), 400)))
    monkeypatch.setattr(runner, "connected", Mock(side_effect=ReachedRay))


@pytest.fixture
def call_counts(monkeypatch):
    """Return a function that gives the passes, vocabulary trainings and encodings so far."""
    spies = []
    for owner, name in [
        (loading, "read_split"),
        (SentencePieceTrainer, "train"),
        (dataset, "write_corpus"),
    ]:
        spies.append(Mock(wraps=getattr(owner, name)))
        monkeypatch.setattr(owner, name, spies[-1])
    return lambda: [spy.call_count for spy in spies]


def run_until_ray(request):
    with pytest.raises(ReachedRay):
        runner.run_study(request, TerminalReporter())
    return StudyDescription.find(request.folder)


@pytest.mark.parametrize("hours", [None, 10])
def test_a_corpus_is_read_and_encoded_once_with_one_vocabulary(call_counts, monkeypatch, hours):
    measure = Mock(return_value=LAPTOP)
    monkeypatch.setattr(Timing, "measure", measure)
    request = StudyRequest(corpus=CORPUS, overrides=FEW_SAMPLES, hours=hours)
    description = run_until_ray(request)
    assert call_counts() == [1, 1, 1]
    timed = [call.args[1:] for call in measure.call_args_list]
    store = str((request.folder / "store").resolve())
    assert timed == ([(store, description.dataset)] if hours else [])

    assert run_until_ray(request).id == description.id
    assert call_counts() == [2, 1, 1]  # to check that the files are unchanged


def test_init_reads_once_and_its_space_gives_the_dataset_of_run(call_counts, tmp_path):
    init(train=["toy.tsv"], source="xx", target="yy", overrides=FEW_SAMPLES)
    assert call_counts() == [1, 1, 0]
    afresh = dataset.prepare(read_text(Space.load("space.yaml")), open_store(tmp_path / "other"))
    request = StudyRequest(corpus=CORPUS, overrides=FEW_SAMPLES)
    key = run_until_ray(request).dataset
    stored = dataset.Dataset(open_store(request.folder / "store"), key)
    assert (stored.key, stored.vocabulary.model) == (afresh.key, afresh.vocabulary.model)


def test_hours_that_are_too_short_do_not_block_the_corrected_request(
    call_counts, monkeypatch, tmp_path
):
    monkeypatch.setattr(Timing, "measure", lambda *_: LAPTOP)
    request = StudyRequest(str(tiny_file(tmp_path)), hours=0.001)
    with pytest.raises(InputError, match="too short"):
        runner.run_study(request, TerminalReporter())
    run_until_ray(replace(request, hours=10))
    assert call_counts()[1:] == [1, 1]


def test_an_objective_that_the_corpus_refuses_does_not_block_another(tmp_path):
    pairs = islice(demo_pairs("train"), 400)
    write_table(
        tmp_path / "toy.tsv", [(source, " ".join([target] * 6)) for source, target in pairs]
    )
    space = tiny_file(tmp_path, {"data": CORPUS})
    overrides = ["curriculum.objective=ctc", "curriculum.upsample=2"]
    with pytest.raises(InputError, match="could not be learnt"):
        runner.run_study(StudyRequest(str(space), overrides=overrides), TerminalReporter())
    run_until_ray(StudyRequest(str(space), overrides=["curriculum.objective=cross_entropy"]))


@pytest.mark.parametrize("is_comparison", [False, True])
def test_a_head_runs_the_uploaded_study_without_its_files(tmp_path, is_comparison):
    space = str(tiny_file(tmp_path / "laptop"))
    resolver = Resolver(StudyRequest(space, recipes=[space, space] if is_comparison else []))
    corpora = resolver.corpora()
    build_artefacts(open_store(INBOX), corpora.builders, ignore_progress)
    (tmp_path / "laptop").rename(tmp_path / "closed")
    upload = Upload.from_spec(resolver.spec, corpora.dataset_keys, list(corpora.builders))
    sent = StudyRequest(upload=upload, out=tmp_path / "out", typed_command="one")
    description = run_until_ray(StudyRequest.from_json(sent.to_json()))
    assert (
        description.has_settings_of(resolver.spec) and description.datasets == corpora.dataset_keys
    )
    assert replace(sent, typed_command="another").fingerprint == sent.fingerprint
    assert replace(sent, upload=replace(upload, seeds=9)).fingerprint != sent.fingerprint


def test_a_script_without_a_main_guard_gets_the_childs_error_and_loads_no_ray(tmp_path):
    (tmp_path / "script.py").write_text(
        "import sys, curriculum_search\n"
        "try:\n"
        "    curriculum_search.run_study(out='out', overrides={'model.layer': 1})\n"
        "except curriculum_search.InputError as error:\n"
        "    print(error, sys.modules.keys() & {'mlflow', 'ray', 'torch'})\n"
    )
    output = subprocess.check_output([sys.executable, "script.py"], text=True)
    assert output.count("Did you mean 'layers'") == 1 and output.endswith("set()\n")
