"""From a corpus to a study with no YAML, and with what users already have."""

import json
import pickle
import shutil
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import sentencepiece

import curriculum_search
from curriculum_search.space.corpus import check_text
from curriculum_search.space.space import Space
from curriculum_search.space.starter import Starter, command_line_settings
from tests.support import (
    PLAIN_SEARCH,
    auxiliary_corpora,
    cli,
    cli_json,
    data_in,
    tiny_file,
    write_table,
)
from trainers.config.recipe import Recipe
from trainers.data.corpus import SOURCE, TARGET
from trainers.data.dataset import prepare
from trainers.data.demo import demo_pairs
from trainers.data.loading import load_text
from trainers.data.vocabulary import EOS, PAD, UNK
from trainers.errors import InputError
from trainers.inputs import read_recipe_corpora
from trainers.pipeline.artefact import Workspace

TOY = list(islice(demo_pairs("train"), 400))


class Trap:
    def __init__(self, mark):
        self.mark = mark

    def __reduce__(self):
        return Path.touch, (self.mark,)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("given")
    changes = {"teacher.model.d_model": 24, "teacher.steps": 100}
    cli("train", tiny_file(folder, changes), "--out", folder / "model")
    return folder / "model"


@pytest.mark.slow
def test_init_writes_the_space_that_run_picks(tmp_path):
    write_table(tmp_path / "mes données.tsv", TOY)
    flags = ["--train", "mes données.tsv", "--source", "no", "--target", "yy"]
    small = {"curriculum.total_steps": 16, "model.d_model": 8, "search.trials": 1} | PLAIN_SEARCH
    small["search.min_teacher_bleu"] = 0
    flags += [f"--set={key}={value}" for key, value in small.items()]
    ran = cli("run", *flags, "--json", cwd=tmp_path)
    assert "380 pairs for training and 20 held out" in ran.stderr and "\n  no: ta " in ran.stderr
    assert "16 steps of 1,024 tokens" in ran.stderr

    cli("init", *flags, cwd=tmp_path)
    written = (tmp_path / "space.yaml").read_text()
    assert "  train: mes données.tsv\n" in written and written.count("# ") > 10
    assert "exists" in cli("init", *flags, cwd=tmp_path, status=2).stderr
    again = cli_json("run", "space.yaml", "--out", "studies/no-yy", cwd=tmp_path)
    assert again == json.loads(ran.stdout)

    table = curriculum_search.open_study(tmp_path / "studies" / "no-yy")
    assert table.loc[0, "valid_bleu"] == again["best"]["valid_bleu"] and table.loc[0, "best"]
    assert "curriculum.objective" in table and "no verdict" in table.attrs["verdict"]


def test_a_folder_with_inits_space_and_its_auxiliary_corpora_can_be_moved(tmp_path):
    corpora = auxiliary_corpora(before := tmp_path / "before")
    write_table(before / "own.tsv", TOY)
    flags = "--train=own.tsv", "--source=xx", "--target=yy"
    cli("init", *flags, f"--set=pretrain.corpora={json.dumps(corpora)}", cwd=before)
    after = before.rename(tmp_path / "after")
    moved = check_text(Space.load(str(after / "space.yaml")))
    assert len(moved.auxiliary) == 2


@pytest.mark.parametrize("gpu", [False, True])
@pytest.mark.parametrize(
    ("pairs", "tokenizer"),
    [
        (TOY[:3], "13a"),
        ([(source, f"{target} .") for source, target in TOY], "none"),
        (
            [(f"w {n}", "".join(chr(0x4E00 + 9 * n + i) for i in range(9))) for n in range(600)],
            "zh",
        ),
        ([(source, "ཀ་ཁ་" * len(target)) for source, target in TOY], "char"),
    ],
    ids=["tiny", "tokenised", "many characters", "Tibetan"],
)
def test_the_picked_space_suits_the_corpus_and_the_hardware(tmp_path, store, pairs, tokenizer, gpu):
    write_table(tmp_path / "a.tsv", pairs)
    asked = command_line_settings({"source": "xx", "target": "yy", "train": "a.tsv"}, tmp_path, [])
    space = Starter.read(asked, gpu).space()
    assert prepare(check_text(space), store).bleu_tokenizer == tokenizer
    assert space.typical.recipe.model.d_model == (256 if gpu else 128)


@pytest.mark.slow
def test_a_given_teacher_is_used_as_it_is_through_the_python_api(model, tmp_path, capsys):
    changes = PLAIN_SEARCH | {"teacher.path": model, "data.vocab_size": 9, "search.workers": 1}
    table = curriculum_search.run_study(
        tiny_file(tmp_path), out=tmp_path / "out", overrides=changes
    )
    assert list(table["state"]) == ["complete"] and "Trial 0" in capsys.readouterr().err
    assert len(list(tmp_path.glob("out/store/models/*"))) == 1  # only the student
    teacher_bleu = json.loads((model / "result.json").read_text())["teacher_bleu"]
    assert cli_json("report", tmp_path / "out")["teacher_bleu"] == teacher_bleu > 0

    cli("export", tmp_path / "out", "-o", tmp_path / "best.yaml")
    cli("train", tmp_path / "best.yaml", "--out", tmp_path / "new")
    sources = [source for source, _ in TOY[:5]]
    old, new = (curriculum_search.load_model(folder) for folder in (model, tmp_path / "new"))
    assert new.translate(sources, teacher=True) == old.translate(sources, teacher=True)
    assert new.translate(sources[0]) == new.translate(iter(sources))[0]
    with pytest.raises(curriculum_search.InputError, match="holds another study"):
        curriculum_search.run_study(tiny_file(tmp_path), out=tmp_path / "out")


def test_a_teacher_for_other_languages_is_refused(model, tmp_path):
    with pytest.raises(InputError, match=r"teacher\.path: .* translates xx into yy"):
        read_recipe_corpora(
            Recipe(data=data_in(tmp_path, source="yy", target="xx"), teacher={"path": model})
        )


def test_given_translations_stay_with_their_sources_and_need_no_teacher(tmp_path, store):
    rows = [*TOY[:7], ("", "an empty pair"), *TOY[7:]]
    lines = [" ".join(source.split()[::-1]) for source, _ in rows]
    (tmp_path / "theirs").write_text("\n".join(lines))
    data = {"train": str(write_table(tmp_path / "a.tsv", rows)), "distilled": "theirs"}
    data |= {"source": "xx", "target": "yy", "vocab_size": 500}
    space = Space.load(str(tiny_file(tmp_path, {"data": data, "decoding.npd": 1})))
    dataset = prepare(check_text(space), store)
    (corpus,) = space.typical.graph.student.corpora(Workspace(dataset, store))
    assert len(corpus) == len(dataset.corpus) == 380
    for pair in range(380):
        source, target = dataset.vocabulary.decode(
            corpus.sentence(pair, s) for s in (SOURCE, TARGET)
        )
        assert target.split() == source.split()[::-1]
    assert cli_json("train", space.file.path, "--out", tmp_path / "model")["teacher_bleu"] is None

    (tmp_path / "theirs").write_text("\n".join(lines[1:]))
    with pytest.raises(InputError, match=r"data\.distilled: .* 400 lines, but data.train has 401"):
        check_text(space)


def test_a_vocabulary_with_sentencepieces_own_ids_is_used(tmp_path, store):
    text = [side for pair in TOY for side in pair]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(text), model_prefix=tmp_path / "own", vocab_size=90, minloglevel=2
    )
    vocabulary = prepare(
        load_text(data_in(tmp_path, vocab=tmp_path / "own.model")), store
    ).vocabulary
    encoded = vocabulary.encode(text)
    assert len(vocabulary) == 91 and vocabulary.decode(encoded) == text
    assert not {PAD, UNK, EOS} & {token for tokens in encoded for token in tokens[:-1]}
    assert UNK in vocabulary.encode(["你"])[0]
    with pytest.raises(InputError, match=r"data\.vocab: .* not a SentencePiece model"):
        load_text(data_in(tmp_path, vocab=tmp_path / "own.vocab"))


@pytest.mark.parametrize(
    "name",
    ["student.safetensors", "teacher.safetensors", "vocabulary.model", "model.json", "recipe.yaml"],
)
def test_nothing_in_a_strangers_model_folder_is_run(model, tmp_path, name):
    folder, mark = shutil.copytree(model, tmp_path / "model"), tmp_path / "mark"
    yaml = f"data: !!python/object/apply:os.mkdir ['{mark}']".encode()
    (folder / name).write_bytes(yaml if name.endswith("yaml") else pickle.dumps(Trap(mark)))
    with pytest.raises(InputError, match=name):
        curriculum_search.load_model(folder).translate("ta")
    assert not mark.exists()


def test_nothing_in_a_strangers_store_is_run(model, tmp_path):
    store, mark = shutil.copytree(model / "store", tmp_path / "store"), tmp_path / "mark"
    train = "train", model.parent / "space.yaml", "--out", tmp_path / "new", "--store", store
    for weights in store.glob("models/*/*.safetensors"):
        weights.write_bytes(pickle.dumps(Trap(mark)))
    assert "is damaged" in cli(*train).stderr
    np.save(next(store.glob("datasets/*/offsets.npy")), np.array([Trap(mark)]))
    next(store.glob("datasets/*/checksums.json")).unlink()
    assert "offsets.npy is damaged" in cli(*train, status=2).stderr
    assert not mark.exists()
