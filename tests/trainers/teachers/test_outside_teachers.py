"""What a teacher from outside is told of the languages, and the check of what it writes."""

import json
from itertools import islice

import pytest
import sentencepiece
import torch

from tests.support import tiny_recipe
from trainers.data.dataset import prepare
from trainers.data.demo import demo_pairs
from trainers.data.language_codes import closest_code
from trainers.decoding.methods import Beam
from trainers.errors import InputError, TrainingError
from trainers.files import content_hash, file_sha256
from trainers.inputs import read_recipe_corpora
from trainers.model_folder import ModelFolder
from trainers.pipeline.builders import diagnose_translations
from trainers.pipeline.evaluation import teacher_translator
from trainers.pipeline.pipeline import Pipeline
from trainers.standalone import write_folder
from trainers.teachers.hugging_face import HuggingFaceTranslator
from trainers.teachers.hugging_face_files import HuggingFaceFiles

NLLB = ["deu_Latn", "zho_Hans", "zho_Hant", "arb_Arab", "ary_Arab", "nob_Latn", "srp_Cyrl"]
NLLB += ["ace_Arab", "aka_Latn", "twi_Latn", "pbt_Arab", "quy_Latn", "fuv_Latn", "taq_Latn"]
NLLB += ["taq_Tfng", "pes_Arab", "prs_Arab", "azj_Latn", "azb_Arab", "kmr_Latn", "ckb_Arab"]
NLLB += ["hrv_Latn"]
THINGS = [("dog", "Hund"), ("man", "Mann"), ("boy", "Junge"), ("teacher", "Lehrer")]
PLACES = [("garden", "Garten"), ("forest", "Wald"), ("snow", "Schnee")]
ENGLISH = [f"The {a} is running through the {b}." for a, _ in THINGS for b, _ in PLACES]
GERMAN = [f"Der {a} läuft schnell durch den {b}." for _, a in THINGS for _, b in PLACES]


@pytest.mark.parametrize(
    ("language", "codes", "expected"),
    [
        *(("de", NLLB, "deu_Latn"), ("de-AT", NLLB, "deu_Latn"), ("ar", NLLB, "arb_Arab")),
        *(("zh", NLLB, "zho_Hans"), ("zh-TW", NLLB, "zho_Hant"), ("zh_Hant", NLLB, "zho_Hant")),
        *(("no", NLLB, "nob_Latn"), ("twi", NLLB, "twi_Latn"), ("ace", NLLB, "ace_Arab")),
        *(("en", ["en_XX", "de_DE"], "en_XX"), ("deu_Latn", ["de", "en"], "de")),
        *(("pt-BR", ["pt", "pt_br"], "pt_br"), ("por", ["pt", "pt_br"], "pt")),
        *(("ps", NLLB, "pbt_Arab"), ("qu", NLLB, "quy_Latn"), ("ff", NLLB, "fuv_Latn")),
        *(("pus", NLLB, "pbt_Arab"), ("qu-PE", NLLB, "quy_Latn"), ("tmh", NLLB, "taq_Latn")),
        *(("ak", NLLB, "aka_Latn"), ("tw", NLLB, "twi_Latn"), ("sh-Cyrl", NLLB, "srp_Cyrl")),
        *(("fa", NLLB, "pes_Arab"), ("fa-AF", NLLB, "prs_Arab"), ("fa-AF", ["fa"], "fa")),
        *(("az", NLLB, "azj_Latn"), ("az-Arab", NLLB, "azb_Arab"), ("ku-Arab", NLLB, "ckb_Arab")),
        *(("pbt_Arab", ["ps", "en"], "ps"), ("nso", ["ns"], "ns"), ("ps", ["pbt", "pus"], "pus")),
    ],
)
def test_a_language_finds_the_models_code(language, codes, expected):
    assert closest_code(language, codes, "data.target") == expected


@pytest.mark.parametrize(
    ("language", "message"),
    [
        ("yy", "none of the model's 22"),
        ("quz", "none of the model's"),
        ("sr-Latn", "has srp_Cyrl"),
        ("ff-Adlm", "has fuv_Latn"),
        ("sh", "has hrv_Latn, srp_Cyrl"),
    ],
)
def test_a_language_that_it_lacks_or_has_twice_is_refused(language, message):
    with pytest.raises(InputError, match=message):
        closest_code(language, NLLB, "data.target")


def test_translations_that_are_empty_copied_or_in_another_language_are_told():
    others = ENGLISH[::-1]
    assert diagnose_translations(GERMAN[::-1], ENGLISH, GERMAN, "de") is None
    assert diagnose_translations(others, ENGLISH, GERMAN, "de") == "writes en, and not de"
    assert diagnose_translations(ENGLISH, ENGLISH, GERMAN, "de") == "copies its sources"
    assert "nothing" in diagnose_translations([" "] * 12, ENGLISH, GERMAN, "de")
    # A made-up code, references that the identifier takes for the same, and a task of copying.
    assert diagnose_translations(others, ENGLISH, GERMAN, "yy") is None
    assert diagnose_translations(GERMAN, ENGLISH, GERMAN[::-1], "gsw") is None
    assert diagnose_translations(ENGLISH, ENGLISH, ENGLISH, "en") is None


def save_model(folder, kind, tags=()):
    """Random weights, with the real classes. Like Marian's, its positions soon run out."""
    import transformers as hf

    folder.mkdir()
    with (spm := folder.parent / "pieces.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(ENGLISH + GERMAN),
            model_writer=file,
            vocab_size=45,
            minloglevel=2,
        )
    pieces = sentencepiece.SentencePieceProcessor(str(spm)).id_to_piece([*range(3, 45)])
    tokens = ["<s>", "<pad>", "</s>", "<unk>", *pieces, *tags]
    vocab = {token: number for number, token in enumerate(tokens)}
    (listed := folder.parent / "listed.json").write_text(json.dumps(vocab))
    files = str(spm), str(spm), str(listed)
    scored = [(token, -1.0) for token in tokens]
    family, tokenizer = {
        "nllb": lambda: ("M2M100", hf.NllbTokenizer(vocab, [])),
        "m2m100": lambda: ("M2M100", hf.M2M100Tokenizer(str(listed), str(spm))),
        "mbart50": lambda: ("MBart", hf.MBart50Tokenizer(scored)),
        "mbart": lambda: ("MBart", hf.MBartTokenizer(scored)),
        "marian": lambda: ("Marian", hf.MarianTokenizer(*files)),
        "separate": lambda: ("Marian", hf.MarianTokenizer(*files, files[2], separate_vocabs=True)),
    }[kind]()
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    config = getattr(hf, f"{family}Config")(
        **{f"{side}_{k}": v for side in ("encoder", "decoder") for k, v in sizes.items()},
        **{"pad_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 2},
        vocab_size=160 if kind == "m2m100" else len(tokenizer),
        d_model=16,
        max_position_embeddings=64,
    )
    torch.manual_seed(0)
    model = hf.AutoModelForSeq2SeqLM.from_config(config)
    model.generation_config.suppress_tokens = [2]  # it never ends a sentence
    model.generation_config.forced_eos_token_id = None
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def spied_on(teacher):
    """The tokens that its encoder and its decoder are given, call by call."""
    seen = {"encoder": [], "decoder": []}
    for side, calls in seen.items():

        def note(_, __, given, calls=calls):
            calls.append(teacher._tokenizer.convert_ids_to_tokens(given["input_ids"][0].tolist()))

        getattr(teacher._model, f"get_{side}")().register_forward_pre_hook(note, with_kwargs=True)
    return seen


def teacher_in(folder, dataset, prompt=None):
    settings = dataset.vocabulary, 256, torch.device("cpu")
    return HuggingFaceTranslator(folder, prompt, ("de", "fr"), *settings)


@pytest.mark.downloads
@pytest.mark.parametrize(
    ("kind", "source", "target", "place"),
    [
        ("nllb", "deu_Latn", "fra_Latn", 1),
        ("m2m100", "__de__", "__fr__", 1),
        ("mbart50", "de_DE", "fr_XX", 1),
        ("mbart", "de_DE", "fr_XX", 0),
    ],
)
def test_both_codes_are_given_in_writing_and_in_scoring(
    tmp_path, dataset, kind, source, target, place
):
    teacher = teacher_in(folder := save_model(tmp_path / "model", kind), dataset)
    seen = spied_on(teacher)
    (written,) = teacher.translate(["Der Hund"], Beam(2))
    assert source in seen["encoder"][0] and seen["decoder"][place] == [target]
    assert target not in written
    tokens = dataset.vocabulary.encode(["Der Hund"])
    (score,) = teacher.rescore(tokens, [tokens[0][:-1]])
    assert source in seen["encoder"][-1] and seen["decoder"][-1][place] == target

    pair = teacher._tokenizer("Der Hund", text_target="Der Hund", return_tensors="pt")
    each = teacher._model(**pair).logits[0].log_softmax(1).gather(1, pair.labels.T)
    assert score == pytest.approx((each[1:] if place else each[:-1]).mean().item(), abs=1e-4)

    digests = {HuggingFaceFiles.find(folder, None, ("de", to)).digest for to in ("fr", "fra", "en")}
    assert len(digests) == 2
    with pytest.raises(InputError, match=r"data\.source is xx"):
        HuggingFaceFiles.find(folder, None, ("xx", "fr"))


@pytest.mark.downloads
def test_marian_gets_the_targets_tag_unless_the_prompt_has_one(tmp_path, dataset):
    folder = save_model(tmp_path / "model", "marian", [">>fra<<", ">>ita<<"])
    for prompt, tag in ((None, ">>fra<<"), (">>ita<<", ">>ita<<")):
        seen = spied_on(teacher := teacher_in(folder, dataset, prompt))
        teacher.translate(["Der Hund"], Beam(1))
        assert [token for token in seen["encoder"][0] if ">>" in token] == [tag]


@pytest.mark.downloads
@pytest.mark.parametrize("kind", ["marian", "separate"])
def test_a_copy_of_marian_keeps_within_its_positions_and_keeps_its_name(tmp_path, dataset, kind):
    found = HuggingFaceFiles.find(save_model(tmp_path / "model", kind), None, ("de", "fr"))
    assert found.digest == content_hash(
        {path.name: file_sha256(path) for path in found.files}, None
    )
    (copy := tmp_path / "copy").mkdir()
    for path in found.files:
        path.rename(copy / path.name)
    seen = spied_on(teacher := teacher_in(copy, dataset))
    long = dataset.vocabulary.encode([" ".join(GERMAN)])
    teacher.translate_tokens(long, Beam(1))
    assert len(seen["encoder"][0]) == 64 and len(seen["decoder"]) == 63
    assert teacher.rescore(long, long)[0] < 0


@pytest.mark.downloads
def test_a_recipes_languages_reach_its_teacher_its_check_and_its_model_folder(
    tmp_path, store, monkeypatch
):
    for language, lines in zip(
        ("de", "fr"), zip(*islice(demo_pairs("train"), 300), strict=True), strict=True
    ):
        (tmp_path / f"train.{language}").write_text("\n".join(lines[:280]) + "\n")
        (tmp_path / f"valid.{language}").write_text("\n".join(lines[280:]) + "\n")
    data = {"source": "de", "target": "fr", "vocab_size": 500}
    data |= {split: tmp_path / split for split in ("train", "valid")}
    changes = {"data": data, "teacher.path": save_model(tmp_path / "nllb", "nllb")}
    recipe = tiny_recipe(changes | {"training.distillation": False})
    pipeline = Pipeline(recipe, dataset := prepare(read_recipe_corpora(recipe), store), store)
    pipeline.make(pipeline.graph.final_weights)
    write_folder(tmp_path / "out", pipeline.graph, pipeline.workspace, {}, [])
    for teacher in (
        teacher_translator(pipeline.graph.teacher, pipeline.workspace),
        ModelFolder(tmp_path / "out").translator(Beam(1)),
    ):
        seen = spied_on(teacher)
        teacher.translate(["Der Hund"], Beam(1))
        assert (seen["encoder"][0][0], seen["decoder"][1]) == ("deu_Latn", ["fra_Latn"])

    monkeypatch.setattr(
        HuggingFaceTranslator, "_decode", lambda _, lines, __: [s[:-1] for s in lines]
    )
    with pytest.raises(TrainingError, match=r"copies its sources.*translates de into fr"):
        Pipeline(tiny_recipe(changes), dataset, store).score()
    assert not store.names("distilled-parts")
