"""Pictures with captions that say what is in them, and an encoder of random weights."""

import json
import random
from itertools import product

import numpy as np
import torch
from PIL import Image, ImageDraw
from safetensors.torch import save_file

from tests.support import write_table

COLOURS, GROUNDS = ("red", "green", "blue", "yellow"), ("black", "white")
SCENES = [*product(COLOURS, GROUNDS)]
LEARNS = {"model.d_model": 32, "model.dropout": 0.0, "curriculum.start_from_teacher": True}
LEARNS |= {"training.cooldown": 0.7, "training.learning_rate": 0.01, "curriculum.total_steps": 80}
LEARNS |= {"teacher.steps": 100, "curriculum.at_steps": 0}
"""The changes with which the tiny recipe learns these captions."""
SIZES = {"train": 48, "valid": 8, "test": 8}


def captions(colour, ground):
    return f"a {colour} ball lies on {ground} cloth", f"one {colour} ball lies on {ground} cloth"


def drawn(number):
    (colour, ground), generator = SCENES[number % len(SCENES)], random.Random(number)
    picture = Image.new("RGB", (40, 32), ground)
    left, top = generator.randrange(12), generator.randrange(6)
    ImageDraw.Draw(picture).ellipse((left, top, left + 26, top + 24), colour)
    picture.putpixel((0, 0), (number, 0, 0))  # so that no two are the same
    return picture


def write_captions(folder, ending=""):
    """A TSV for each split, and the part of `data` that names them."""
    numbers = iter(range(sum(SIZES.values())))
    for split, size in SIZES.items():
        own = [next(numbers) for _ in range(size)]
        rows = [(f"{n}{ending}", text) for n in own for text in captions(*SCENES[n % len(SCENES)])]
        write_table(folder / f"{split}.tsv", rows)
    paths = {split: str(folder / f"{split}.tsv") for split in SIZES}
    return {"target": "en", "vocab_size": 315, **paths}


def picture_corpus(folder):
    (folder / "photos").mkdir(parents=True)
    for number in range(sum(SIZES.values())):
        drawn(number).save(folder / f"photos/{number}.png")
    own = {"images": str(folder / "photos"), "image_encoder": str(tiny_resnet(folder / "resnet"))}
    return {"source": "image", **own, **write_captions(folder, ".png")}


def arrays():
    """From 1 to 40 noisy vectors for each scene, as speech might have."""
    generator = np.random.default_rng(0)
    scenes = generator.normal(size=(len(SCENES), 12))
    return {
        str(n): scenes[n % len(SCENES)] + generator.normal(0, 0.1, (1 + n * 7 % 40, 12))
        for n in range(sum(SIZES.values()))
    }


def feature_corpus(folder):
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / "features.npz", **arrays())
    own = {"source": "features", "features": str(folder / "features.npz")}
    return own | write_captions(folder)


def tiny_convnext(folder):
    """Its processor crops as it resizes, like that of `microsoft/resnet-50`."""
    import transformers

    with torch.random.fork_rng():
        torch.manual_seed(0)
        config = transformers.ConvNextConfig(num_stages=1, hidden_sizes=[8], depths=[1])
        transformers.ConvNextModel(config).save_pretrained(folder)
    transformers.ConvNextImageProcessorPil(size={"shortest_edge": 16}).save_pretrained(folder)
    return folder


def tiny_resnet(folder):
    """As timm saves one."""
    generator, weights = torch.Generator().manual_seed(0), {}

    def add(conv, norm, before, size):
        drawn = torch.randn(16, before, size, size, generator=generator)
        weights[f"{conv}.weight"] = drawn / (size * before**0.5)
        for name, value in (("weight", 1), ("bias", 0), ("running_mean", 0), ("running_var", 1)):
            weights[f"{norm}.{name}"] = torch.full([16], float(value))

    add("conv1", "bn1", 3, 7)
    for stage, number in product((1, 2, 3, 4), (1, 2)):
        add(f"layer{stage}.0.conv{number}", f"layer{stage}.0.bn{number}", 16, 3)
        if stage > 1:
            add(f"layer{stage}.0.downsample.0", f"layer{stage}.0.downsample.1", 16, 1)
    folder.mkdir()
    save_file(weights, folder / "model.safetensors")
    seen = {"input_size": [3, 64, 64], "mean": [0.5] * 3, "std": [0.5] * 3}
    config = {"architecture": "resnet18", "pretrained_cfg": seen}
    (folder / "config.json").write_text(json.dumps(config))
    return folder
