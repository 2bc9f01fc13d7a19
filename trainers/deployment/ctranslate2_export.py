"""Exporting an autoregressive Transformer with portable layers to CTranslate2."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ctranslate2 import specs
from torch import Tensor, nn

from trainers.data.vocabulary import EOS, PAD, UNK
from trainers.model.layers import ROTARY_BASE, Attention
from trainers.model.transformer import START_TOKEN, Transformer

MAX_POSITIONS = 4096
"""The rows of the sinusoid table, in a model without rotary positions."""
SPECIAL_PIECES = {PAD: "<pad>", UNK: "<unk>", EOS: "</s>"}
"""Names for the special tokens that a user's SentencePiece model lacks."""


def export_ctranslate2(model: Transformer, pieces: Sequence[str], folder: Path, int8: bool) -> None:
    """Write model.bin, config.json and the vocabularies. `pieces` names each token id."""
    config = model.config
    options: dict[str, Any] = {"qk_norm": config.qk_norm}
    if config.rotary:
        options |= {"rotary_dim": 0, "rotary_interleave": False, "rotary_base": ROTARY_BASE}
    encoder_layers, decoder_layers = config.depths
    encoder = specs.TransformerEncoderSpec(encoder_layers, config.heads, **options)
    decoder = specs.TransformerDecoderSpec(decoder_layers, config.heads, **options)
    encoder.embeddings[0].weight = _array(model.embedding.weight)
    decoder.embeddings.weight = decoder.projection.weight = _array(model.output_embedding)
    _copy_stack(encoder, model.encoder, model.encoder_norm, model)
    _copy_stack(decoder, model.decoder, model.decoder_norm, model)

    names = [piece or SPECIAL_PIECES[token] for token, piece in enumerate(pieces)]
    spec = specs.TransformerSpec(encoder, decoder)
    spec.register_source_vocabulary(names)
    spec.register_target_vocabulary(names[: model.output_size])
    spec.config.unk_token = names[UNK]
    spec.config.eos_token = names[EOS]
    spec.config.bos_token = spec.config.decoder_start_token = names[START_TOKEN]
    spec.config.add_source_eos = True
    spec.validate()
    spec.optimize("int8" if int8 else None)
    spec.save(str(folder))


def _copy_stack(spec: Any, layers: nn.ModuleList, norm: nn.LayerNorm, model: Transformer) -> None:
    """Copy the encoder's or the decoder's layers and final norm into its specification."""
    if not model.config.rotary:
        spec.position_encodings.encodings = _array(model.sinusoids(0, MAX_POSITIONS))
    _copy_norm(spec.layer_norm, norm)
    layer: Any
    for layer_spec, layer in zip(spec.layer, layers, strict=True):
        _copy_attention(layer_spec.self_attention, layer.attention, model.config.d_head)
        if hasattr(layer, "source_attention"):
            _copy_attention(layer_spec.attention, layer.source_attention, model.config.d_head)
        _copy_norm(layer_spec.ffn.layer_norm, layer.feed_forward.norm)
        _copy_linear(layer_spec.ffn.linear_0, layer.feed_forward.expand)
        _copy_linear(layer_spec.ffn.linear_1, layer.feed_forward.output)


def _copy_attention(spec: Any, attention: Attention, d_head: int) -> None:
    _copy_norm(spec.layer_norm, attention.norm)
    projections = [module for module in attention.children() if isinstance(module, nn.Linear)]
    for linear_spec, projection in zip(spec.linear, projections, strict=True):
        _copy_linear(linear_spec, projection)
    if attention.gain is not None:
        spec.q_norm.gamma = _array(attention.gain)
        spec.k_norm.gamma = np.ones(d_head, np.float32)


def _copy_linear(spec: Any, linear: nn.Linear) -> None:
    spec.weight = _array(linear.weight)
    if linear.bias is not None:
        spec.bias = _array(linear.bias)


def _copy_norm(spec: Any, norm: nn.LayerNorm) -> None:
    spec.gamma = _array(norm.weight)
    spec.beta = _array(norm.bias)


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().numpy().copy()  # CTranslate2 quantises in place
