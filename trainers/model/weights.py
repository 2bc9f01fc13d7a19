"""Trained weights, read without running anything that is in the file."""

from pathlib import Path

from safetensors.torch import load_file

from trainers.model.transformer import Transformer
from trainers.recipe import Model
from trainers.runtime import default_device


def load_transformer(path: Path, size: Model) -> Transformer:
    weights = load_file(path)
    model = Transformer(size, vocab_size=len(weights["embedding.weight"]))
    model.load_state_dict(weights)
    return model.to(default_device())
