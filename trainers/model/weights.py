"""Trained weights, read without running anything that is in the file."""

from pathlib import Path

import torch
from safetensors.torch import load_file

from trainers.model.config import PROJECTION, ModelConfig
from trainers.model.transformer import Transformer
from trainers.model.vectors import new_transformer


def load_transformer(path: Path, config: ModelConfig, device: torch.device) -> Transformer:
    weights = load_file(path)
    width = weights.get(f"{PROJECTION}weight", torch.empty(0, 0)).size(1)
    model = new_transformer(config, len(weights["embedding.weight"]), width)
    model.load_weights(weights)
    return model.to(device)
