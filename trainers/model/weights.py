"""Trained weights, read without running anything that is in the file."""

from pathlib import Path

import torch
from safetensors.torch import load_file

from trainers.model.config import ModelConfig
from trainers.model.transformer import Transformer


def load_transformer(path: Path, config: ModelConfig, device: torch.device) -> Transformer:
    weights = load_file(path)
    model = Transformer(config, vocab_size=len(weights["embedding.weight"]))
    model.load_weights(weights)
    return model.to(device)
