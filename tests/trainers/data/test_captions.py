"""Captions, pictures and arrays, as users have them."""

import json
import re
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from tests.pictures import arrays, drawn, feature_corpus, picture_corpus
from tests.support import tiny_recipe, write_table
from trainers.data.dataset import prepare
from trainers.data.sources.image_encoder import ImageEncoder
from trainers.data.sources.pictures import load_picture
from trainers.errors import InputError
from trainers.inputs import read_text


def read(data, **changes):
    return read_text(tiny_recipe({"data": data | changes}))


def rows(data, split):
    return [line.split("\t") for line in Path(data[split]).read_text().splitlines()]


@pytest.fixture
def pictures(tmp_path):
    return picture_corpus(tmp_path)


@pytest.fixture
def features(tmp_path):
    return feature_corpus(tmp_path)


def as_coco(data, folder):
    for split in ("train", "valid", "test"):
        names = [*dict.fromkeys(name for name, _ in rows(data, split))]
        annotations = [
            {"image_id": names.index(name), "caption": f"{caption} \n"}
            for name, caption in rows(data, split)
        ]
        images = [{"id": number, "file_name": name} for number, name in enumerate(names)]
        path = folder / f"{split}.json"
        path.write_text(json.dumps({"info": {}, "annotations": annotations, "images": images}))
        yield split, path


def as_karpathy(data, folder):
    images = {}
    for split, theirs in (("train", "restval"), ("valid", "val"), ("test", "test")):
        for name, caption in rows(data, split):
            image = images.setdefault(name, {"filename": name, "split": theirs, "sentences": []})
            image["sentences"].append({"raw": caption})
        yield split, folder / "dataset.json"
    (folder / "dataset.json").write_text(json.dumps({"images": [*images.values()]}))


def as_flickr(data, folder):
    lines = [("no-such.jpg#0", "A picture that is in no list .")]
    for split in ("train", "valid", "test"):
        lines += [(f"{name}#{n % 2}", text) for n, (name, text) in enumerate(rows(data, split))]
        write_table(folder / f"{split}.txt", dict.fromkeys((row[0],) for row in rows(data, split)))
        yield split, {"source": folder / f"{split}.txt", "target": folder / "token.txt"}
    write_table(folder / "token.txt", lines)


def as_spreadsheet(data, folder):
    lines = [f'"{text}";7;photos\\{name}' for name, text in rows(data, "train")]
    (folder / "train.csv").write_text(
        "\r\n".join(["\ufeffOur photos;;", "Caption;id;Image", *lines, ";;", ""])
    )
    yield "train", folder / "train.csv"


def as_records(data, folder):
    records = ({"text": text, "file_name": Path(name).stem} for name, text in rows(data, "train"))
    (folder / "metadata.jsonl").write_text("\n".join(map(json.dumps, records)))
    yield "train", folder / "metadata.jsonl"


@pytest.mark.parametrize("saved", [as_coco, as_karpathy, as_flickr, as_spreadsheet, as_records])
def test_every_format_gives_the_same_corpus(pictures, tmp_path, saved):
    text = read(pictures, **dict(saved(pictures, tmp_path)))
    assert text.key == read(pictures).key
    assert text.splits["train"]["pairs"] == 96
    assert [len(own) for own in text.held_out["valid"]] == [3] * 8


def test_a_zip_is_as_its_folder(pictures, tmp_path):
    archive = shutil.make_archive(tmp_path / "all", "zip", pictures["images"])
    assert read(pictures, images=archive).key == read(pictures).key


def test_a_name_is_found_however_its_accents_are_spelt_unless_two_fit(pictures, tmp_path):
    for folder, number in (("a", 100), ("b", 101)):
        (tmp_path / "photos" / folder).mkdir()
        drawn(number).save(tmp_path / "photos" / folder / unicodedata.normalize("NFD", "café.png"))
    valid = write_table(tmp_path / "one.tsv", [("b/café.png", "a ball")])
    assert read(pictures, valid=valid).held_out["valid"][0][0].startswith("b/caf")
    with pytest.raises(InputError, match="Name it in full"):
        read(pictures, valid=write_table(valid, [("café.png", "a ball")]))


def test_no_picture_is_in_two_splits_under_any_name(pictures, tmp_path):
    shutil.copy(tmp_path / "photos/48.png", tmp_path / "photos/0.png")
    assert read(pictures, drop_overlap=False).splits["train"]["dropped"] == {"in_valid_or_test": 2}
    shutil.copy(tmp_path / "photos/48.png", tmp_path / "photos/60.png")
    with pytest.raises(InputError, match=r"60\.png is in data\.valid too, as 48\.png"):
        read(pictures)


def test_a_picture_is_held_out_with_all_its_captions(features):
    text = read(features, valid=None)
    assert [len(own) for own in text.held_out["valid"]] == [3, 3]
    assert {name for name, _ in text.training()}.isdisjoint(n for n, *_ in text.held_out["valid"])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (Path.unlink, "lacks 5.png"),
        (lambda path: path.write_text("<html>"), "5.png is damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:80]), "5.png is damaged"),
        (lambda path: Image.new("1", (9000, 8000)).save(path), "5.png is over the limit of 64 m"),
        (lambda path: path.write_bytes(bytes(65 << 20)), "5.png is over the limit of 64 MB"),
    ],
)
def test_a_bad_picture_is_named(pictures, tmp_path, store, spoil, message):
    spoil(tmp_path / "photos/5.png")
    with pytest.raises(InputError, match=re.escape(message)):
        prepare(read(pictures), store)
    assert not store.names("features")


def test_a_picture_is_read_as_a_viewer_shows_it(tmp_path):
    def seen(picture, **options):
        picture.save(tmp_path / "picture.png", **options)
        return np.asarray(load_picture(str(tmp_path / "picture.png"), 64))

    (turned := Image.Exif())[0x0112] = 6
    assert (seen(drawn(0).transpose(Image.ROTATE_90), exif=turned) == np.asarray(drawn(0))).all()
    assert (seen(Image.new("RGBA", (4, 4))) == 255).all()
    assert (seen(Image.new("I;16", (4, 4), 100 * 256)) == 100).all()


def test_features_are_computed_once_for_each_split_and_follow_the_pictures(pictures, store):
    first = prepare(read(pictures, test=None), store)
    other = prepare(read(pictures, vocab_size=310), store)
    assert first.key != other.key and len(store.names("features")) == 3
    assert prepare(read(pictures), store).training_identity == first.training_identity

    drawn(200).save(Path(pictures["images"], "5.png"))
    changed = prepare(read(pictures, test=None), store)
    assert len(store.names("features")) == 4
    assert len({own.digest_with_vocabulary([own.corpus]) for own in (first, changed)}) == 2


@pytest.mark.parametrize("kind", ["npz", "safetensors"])
def test_each_pair_gets_its_own_vectors(features, tmp_path, store, kind):
    tensors = {name: torch.from_numpy(own).float() for name, own in arrays().items()}
    save_file(tensors, tmp_path / "features.safetensors")
    dataset = prepare(read(features, features=tmp_path / f"features.{kind}"), store)
    ids = dataset.corpus.padded(np.arange(96), 0, 64)
    copied, vectors = dataset.source.inputs(ids, dataset.source.positions(ids))
    for (name, _), own, found in zip(rows(features, "train"), copied, vectors, strict=True):
        count = len(tensors[name])
        assert np.allclose(found[:count], tensors[name], atol=0.01) and not found[count:].any()
        assert own.min() == -count and own.max() == 0


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.ones((3, 11)), "others have a width of 12"),
        (np.ones((3, 4, 12)), "Save numbers of shape"),
        (np.full((3, 12), np.nan), "has NaN"),
        (np.full((3, 12), 1e6), "beyond"),
        (np.ones((5000, 12)), "over the limit of 4,096"),
        (np.array([[{}] * 12]), "cannot be read"),
    ],
)
def test_a_bad_array_is_named(features, array, message):
    np.savez(features["features"], **arrays() | {"5": array})
    with pytest.raises(InputError, match=f"features.npz/5 .*{message}"):
        read(features)


def test_a_transformers_folder_is_an_encoder_too(tmp_path):
    import transformers

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32}
    transformers.ViTModel(transformers.ViTConfig(**sizes)).save_pretrained(tmp_path)
    transformers.ViTImageProcessorPil(size={"height": 32, "width": 32}).save_pretrained(tmp_path)
    assert ImageEncoder(tmp_path).shape == (5, 8)


@pytest.mark.downloads
def test_the_real_resnet_with_its_own_classifier_finds_a_dog(corpora):
    from safetensors.torch import load_file

    encoder = ImageEncoder(Path("timm/resnet18.a1_in1k"))
    picture = load_picture(f"{corpora}/flickr8k/images.zip/images/1009434119_febe49276a.jpg", 224)
    (vectors,) = encoder([picture])
    best = (load_file(encoder.files[1])["fc.weight"].numpy() @ vectors.mean(0)).argmax()
    assert vectors.shape == (49, 512) and 151 <= best <= 268  # ImageNet's breeds


def test_a_longer_source_is_expected_to_have_a_longer_target_only_if_it_does(features, store):
    unrelated = prepare(read(features), store).vectors
    assert abs(unrelated.usual_length(40) - unrelated.usual_length(1)) <= 2

    lengths = {name: len(own) for name, own in arrays().items()}
    spoken = [(name, f"{text} {'ball ' * lengths[name]}") for name, text in rows(features, "train")]
    write_table(Path(features["train"]), spoken)
    speech = prepare(read(features), store).vectors
    assert abs(speech.usual_length(40) - speech.usual_length(1) - 39) <= 2
