"""Captions, pictures and arrays, as users have them."""

import json
import re
import shutil
import struct
import unicodedata
from pathlib import Path

import numpy as np
import pyarrow
import pytest
import torch
from PIL import Image, ImageOps
from pyarrow import parquet
from safetensors.torch import save_file

from tests.pictures import arrays, drawn, feature_corpus, picture_corpus, tiny_convnext
from tests.support import tiny_recipe, write_table
from trainers.data.dataset import prepare
from trainers.data.sources.image_encoder import ImageEncoder
from trainers.data.sources.pictures import load_picture
from trainers.errors import InputError
from trainers.files import content_hash, file_sha256
from trainers.inputs import read_recipe_corpora


def read(data, **changes):
    return read_recipe_corpora(tiny_recipe({"data": data | changes}))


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


def as_spaced(data, folder):
    lines = [f"{name}#enc#{n % 2} {text}" for n, (name, text) in enumerate(rows(data, "train"))]
    (folder / "train.txt").write_text("\n".join(lines))
    yield "train", folder / "train.txt"
    lines = [f"{Path(name).stem}#0  {text}" for name, text in rows(data, "valid")]
    (folder / "valid.txt").write_text("\n".join(["image caption", "", *lines]))
    yield "valid", folder / "valid.txt"


def as_lists(data, folder):
    def grouped(split):
        captions = {}
        for name, text in rows(data, split):
            captions.setdefault(name, []).append(text)
        return captions.items()

    records = ({"file_name": name, "captions": texts} for name, texts in grouped("train"))
    (folder / "train.jsonl").write_text("\n".join(map(json.dumps, records)))
    yield "train", folder / "train.jsonl"
    records = [
        {"sentences": [{"raw": text} for text in texts], "sentids": [1, 2], "filename": name}
        for name, texts in grouped("valid")
    ]
    (folder / "valid.json").write_text(json.dumps(records))
    yield "valid", folder / "valid.json"
    names, texts = zip(*grouped("test"), strict=True)
    parquet.write_table(pyarrow.table({"caption": texts, "image": names}), folder / "test.parquet")
    yield "test", folder / "test.parquet"


def as_swapped(data, folder):
    yield "train", write_table(folder / "swapped.tsv", [row[::-1] for row in rows(data, "train")])
    records = [[text, Path(name).stem] for name, text in rows(data, "valid")]
    (folder / "swapped.json").write_text(json.dumps(records))
    yield "valid", folder / "swapped.json"


@pytest.mark.parametrize(
    "saved",
    [as_coco, as_karpathy, as_flickr, as_spreadsheet, as_records, as_spaced, as_lists, as_swapped],
)
def test_every_format_gives_the_same_corpus(pictures, tmp_path, saved):
    text = read(pictures, **dict(saved(pictures, tmp_path)))
    assert text.key == read(pictures).key
    assert text.splits["train"]["pairs"] == 96
    assert [len(own) for own in text.held_out["valid"]] == [3] * 8


def test_a_name_with_spaces_ends_at_its_suffix(pictures, tmp_path):
    drawn(100).save(tmp_path / "photos/my ball.png")
    (tmp_path / "one.txt").write_text("my ball.png a ball, as in 1.png")
    valid = read(pictures, valid=tmp_path / "one.txt").held_out["valid"]
    assert valid == [("my ball.png", "a ball, as in 1.png")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "gone.png#enc#0 a ball", r"lacks gone\.png\. "),
        ("a.txt", "48.png 0 a ball", "Use tabs"),
        ("a.txt", "48.png | a ball", "Use tabs"),
        ("a.tsv", "a ball\tgone.png", r"lacks gone\.png\. "),
        ("a.jsonl", '{"image": "48.png", "captions": [{}]}\n{}', "list of captions under 'capt"),
        ("a.jsonl", '{"image": "48.png"}', "only the keys image"),
    ],
)
def test_a_bad_caption_file_gets_the_right_advice(pictures, tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        read(pictures, valid=tmp_path / name)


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


def saved_and_loaded(picture, path, **options):
    picture.save(path, **options)
    return np.asarray(load_picture(str(path), 64))


def exif_with_resolution_as_text(orientation):
    tags = struct.pack("<HHII", 0x112, 3, 1, orientation) + struct.pack("<HHI4s", 282, 2, 3, b"72")
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_faulty_exif_does_not_stop_a_sound_picture(tmp_path, suffix):
    path = tmp_path / f"picture.{suffix}"
    plain = saved_and_loaded(drawn(0), path)
    turned = saved_and_loaded(drawn(0), path, exif=exif_with_resolution_as_text(6))
    assert np.array_equal(turned, np.rot90(plain, -1))
    assert np.array_equal(saved_and_loaded(drawn(0), path, exif=b"Exif" + bytes(18)), plain)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_each_orientation_is_applied_once(tmp_path, suffix, orientation):
    picture = drawn(0)
    exif = picture.getexif()
    exif[0x112] = orientation
    loaded = saved_and_loaded(drawn(0), tmp_path / f"picture.{suffix}", exif=exif)
    assert np.array_equal(loaded, ImageOps.exif_transpose(picture))


@pytest.mark.parametrize(
    ("dtype", "white"), [("f4", 1), ("f4", 255), ("f4", 65_535), ("i4", 255), ("i4", 65_535)]
)
def test_a_deep_tiff_is_scaled_to_8_bits(tmp_path, dtype, white):
    greys = np.array([[0, 76, 215]])
    picture = Image.fromarray((greys * white / 255).astype(dtype))
    assert np.array_equal(saved_and_loaded(picture, tmp_path / "deep.tif")[..., 0], greys)


@pytest.mark.parametrize("sample", [-1, 1.5, 1e-4, 4095, 1e6, np.nan])
def test_a_deep_tiff_of_no_usual_range_is_named(tmp_path, sample):
    with pytest.raises(InputError, match=r"deep\.tif has samples from"):
        saved_and_loaded(Image.fromarray(np.float32([[0, sample]])), tmp_path / "deep.tif")


def test_stored_features_of_a_clipped_tiff_are_not_reused(pictures, tmp_path):
    path = tmp_path / "photos/deep.tif"
    Image.fromarray(np.float32([[0, 1]])).save(path)
    valid = write_table(tmp_path / "deep.tsv", [("deep.tif", "a ball")])
    keys = read(pictures, valid=valid).features
    assert first_features_key(pictures, [path]) not in keys


def first_features_key(data, paths):
    """The key that stores have for features from cropping processors and clipped samples."""
    encoder = content_hash(
        {path.name: file_sha256(path) for path in Path(data["image_encoder"]).iterdir()}
    )
    return (
        f"features/{content_hash(1, encoder, [(path.name, file_sha256(path)) for path in paths])}"
    )


def test_only_a_cropping_encoder_has_new_keys_and_an_export_keeps_its_own(pictures, tmp_path):
    paths = [tmp_path / f"photos/{number}.png" for number in range(48)]
    assert first_features_key(pictures, paths) in read(pictures).features

    pictures["image_encoder"] = tiny_convnext(tmp_path / "convnext")
    text = read(pictures)
    cropped_key = first_features_key(pictures, paths)
    assert cropped_key not in text.features
    assert read(pictures, digests=text.digests).key == text.key
    digests = {"train": content_hash(text.splits["train"]["digest"], cropped_key)}
    assert cropped_key in read(pictures, digests=digests).features
    with pytest.raises(InputError, match=r"data\.train: this is not what"):
        read(pictures, digests={"valid": text.digests["valid"], "train": "0"})


def test_features_are_computed_once_for_each_split_and_follow_the_pictures(pictures, store):
    first = prepare(read(pictures, test=None), store)
    other = prepare(read(pictures, vocab_size=310), store)
    assert first.key != other.key and len(store.names("features")) == 3
    assert prepare(read(pictures), store).training_fingerprint == first.training_fingerprint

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
    batch = dataset.source.batch(ids, dataset.source.positions(ids))
    assert np.array_equal(batch.copy_mask, ids != 0)
    for (name, _), found, mask, copy_indices, _ in zip(
        rows(features, "train"), *batch, strict=True
    ):
        count = len(tensors[name])
        assert np.allclose(found[:count], tensors[name], atol=0.01) and not found[count:].any()
        assert mask[:count].all() and not mask[count:].any()
        assert copy_indices.min() >= 0 and copy_indices.max() == count - 1


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.ones((3, 11)), "others have a width of 12"),
        (np.ones((3, 4, 12)), "Save numbers of shape"),
        (np.full((3, 12), np.nan), "has NaN"),
        (np.full((3, 12), 1e6), "beyond"),
        (np.full((3, 12), -1e-9), "too small for fp16"),
        (np.ones((5000, 12)), "over the limit of 4,096"),
        (np.array([[{}] * 12]), "cannot be read"),
    ],
)
def test_a_bad_array_is_named(features, array, message):
    np.savez(features["features"], **arrays() | {"5": array})
    with pytest.raises(InputError, match=f"features.npz/5 .*{message}"):
        read(features)


def test_zeros_and_tiny_values_beside_larger_ones_are_accepted(features):
    changed = {"5": np.zeros((3, 12)), "6": np.eye(12) + 1e-12}
    np.savez(features["features"], **arrays() | changed)
    assert read(features).splits["train"]["pairs"] == 96


def sees_border(encoder):
    plain = Image.new("RGB", (300, 300))
    return not np.array_equal(*encoder([plain, ImageOps.expand(ImageOps.crop(plain, 2), 2, "red")]))


@pytest.mark.parametrize("processor", ["ConvNext", "Bit", "PoolFormer"])
def test_an_encoder_sees_the_whole_picture(tmp_path, processor):
    import transformers

    tiny_convnext(tmp_path)
    sizes = {"size": {"shortest_edge": 64}}
    if processor != "ConvNext":
        side = 56 if processor == "Bit" else 64
        sizes["crop_size"] = {"height": side, "width": side}
    getattr(transformers, f"{processor}ImageProcessorPil")(**sizes).save_pretrained(tmp_path)
    whole, cropping = ImageEncoder(tmp_path), ImageEncoder(tmp_path, allow_crop=True)
    assert sees_border(whole) and not sees_border(cropping)
    assert whole.shape == cropping.shape and whole.digest != cropping.digest


@pytest.mark.downloads
@pytest.mark.parametrize(
    ("name", "shape"), [("facebook/dinov2-small", (257, 384)), ("microsoft/resnet-50", (49, 2048))]
)
def test_a_real_encoder_sees_the_whole_picture(name, shape):
    encoder = ImageEncoder(Path(name))
    assert sees_border(encoder) and encoder.shape == shape
    assert not sees_border(ImageEncoder(Path(name), allow_crop=True))


def test_a_transformers_folder_is_an_encoder_too(tmp_path):
    import transformers

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32}
    transformers.ViTModel(transformers.ViTConfig(**sizes)).save_pretrained(tmp_path)
    transformers.ViTImageProcessorPil(size={"height": 32, "width": 32}).save_pretrained(tmp_path)
    assert ImageEncoder(tmp_path).shape == (5, 8)
    assert ImageEncoder(tmp_path).digest == ImageEncoder(tmp_path, allow_crop=True).digest


def test_an_encoder_may_lack_its_pooler_but_no_weights_that_are_used(tmp_path):
    import transformers

    config = transformers.ViTConfig(
        hidden_size=8, num_hidden_layers=1, num_attention_heads=2, image_size=32
    )
    transformers.ViTForImageClassification(config).save_pretrained(tmp_path)
    transformers.ViTImageProcessorPil(size={"height": 32, "width": 32}).save_pretrained(tmp_path)
    assert ImageEncoder(tmp_path).shape == (5, 8)
    config.num_hidden_layers = 2
    config.save_pretrained(tmp_path)
    with pytest.raises(InputError, match="lacks the weights"):
        _ = ImageEncoder(tmp_path).shape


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
    assert abs(unrelated.expected_length(40) - unrelated.expected_length(1)) <= 2

    lengths = {name: len(own) for name, own in arrays().items()}
    spoken = [(name, f"{text} {'ball ' * lengths[name]}") for name, text in rows(features, "train")]
    write_table(Path(features["train"]), spoken)
    speech = prepare(read(features), store).vectors
    assert abs(speech.expected_length(40) - speech.expected_length(1) - 39) <= 2
