"""JoeyNMT 2.3.0 (Kreutzer et al. 2019) as the peer, given every advantage that it can take.

It gets our batches, already built and trimmed, where its own sampler does not sort by length. Its
dropout is off at the places where we have none. It has no mixed precision on CPU.

    pip install --no-deps joeynmt==2.3.0 subword-nmt plotly narwhals tensorboard absl-py
"""

import logging
from types import SimpleNamespace
from typing import Any

import torch
from joeynmt.batch import Batch as JoeyBatch
from joeynmt.model import build_model
from joeynmt.vocabulary import Vocabulary
from torch import Tensor, nn

from trainers.config.recipe import Training
from trainers.data.tokens import END, PAD, UNKNOWN
from trainers.model.config import ModelConfig
from trainers.model.transformer import Transformer


def joey_model(size: ModelConfig, vocab_size: int, start_token: int) -> Any:
    logging.disable(logging.INFO)
    names = {"unk": 0, "pad": 1, "bos": 2, "eos": 3}
    specials = {f"{n}_token": f"<{n}>" for n in names} | {f"{n}_id": i for n, i in names.items()}
    settings = SimpleNamespace(**specials, lang_tags=[], sep_token=None)
    vocabulary = Vocabulary([str(token) for token in range(vocab_size - 4)], settings)
    vocabulary.pad_index, vocabulary.unk_index = PAD, UNKNOWN
    vocabulary.bos_index, vocabulary.eos_index = start_token, END
    stack = {
        "type": "transformer",
        "num_layers": size.layers,
        "num_heads": size.heads,
        "hidden_size": size.d_model,
        "ff_size": size.d_hidden,
        "dropout": size.dropout,
        "layer_norm": "pre",
        "embeddings": {"embedding_dim": size.d_model, "scale": True},
    }
    tied = {"tied_embeddings": True, "tied_softmax": True}
    model = build_model({"encoder": stack, "decoder": stack, **tied}, vocabulary, vocabulary)
    for name, module in model.named_modules():
        if isinstance(module, nn.Dropout) and name.endswith(("_att.dropout", "pwff_layer.2")):
            module.p = 0
    return model


def joey_batch(source: Tensor, target: Tensor | None, start_token: int) -> Any:
    def trimmed(tokens: Tensor) -> Tensor:
        return tokens[:, : int((tokens != PAD).sum(1).max())]

    if target is not None:
        target = torch.cat([torch.full_like(target[:, :1], start_token), trimmed(target)], dim=1)
    lengths, rows = (source != PAD).sum(1), torch.arange(len(source))
    return JoeyBatch(trimmed(source), lengths, None, target, None, rows, source.device, PAD, END)


class JoeyTrainer:
    """The calls that JoeyNMT's own loop makes for one step, less its logging."""

    def __init__(self, size: ModelConfig, training: Training, vocab_size: int) -> None:
        self._model = joey_model(size, vocab_size, start_token=UNKNOWN).train()
        self._model.loss_function = ("crossentropy", training.label_smoothing)
        self._optimiser = torch.optim.Adam(self._model.parameters(), lr=1e-4)

    def train(self, batches: list[Any]) -> None:
        for batch in batches:
            loss, *_ = self._model(return_type="loss", **vars(batch))
            batch.normalize(loss, normalization="tokens").backward()
            nn.utils.clip_grad_norm_(self._model.parameters(), 1.0)
            self._optimiser.step()
            self._model.zero_grad()


@torch.no_grad()
def as_joey(ours: Transformer, start_token: int) -> Any:
    """Our weights in JoeyNMT's model, so that both search the same distribution."""
    model = joey_model(ours.config, ours.embedding.num_embeddings, start_token).eval()
    model.src_embed.lut.weight.copy_(ours.embedding.weight)
    for stack, norm in ((model.encoder, ours.encoder_norm), (model.decoder, ours.decoder_norm)):
        stack.layer_norm = norm
        stack.pe.pe = torch.cat([stack.pe.pe[..., 0::2], stack.pe.pe[..., 1::2]], dim=-1)

    def attention(theirs: Any, query_key_value: Tensor, output: nn.Linear) -> None:
        layers = theirs.q_layer, theirs.k_layer, theirs.v_layer, theirs.output_layer
        for layer, weight in zip(layers, (*query_key_value.chunk(3), output.weight), strict=True):
            layer.weight.copy_(weight)
            layer.bias.zero_()

    for theirs, own in zip(model.encoder.layers, ours.encoder, strict=True):
        attention(theirs.src_src_att, own.attention.query_key_value.weight, own.attention.output)
        theirs.layer_norm = own.attention.norm
    for theirs, own in zip(model.decoder.layers, ours.decoder, strict=True):
        attention(theirs.trg_trg_att, own.attention.query_key_value.weight, own.attention.output)
        source = own.source_attention
        attention(
            theirs.src_trg_att,
            torch.cat([source.query.weight, source.key_value.weight]),
            source.output,
        )
        theirs.x_layer_norm, theirs.dec_layer_norm = own.attention.norm, source.norm
    layers = [*model.encoder.layers, *model.decoder.layers]
    for theirs, own in zip(layers, [*ours.encoder, *ours.decoder], strict=True):
        block, forward = theirs.feed_forward, own.feed_forward
        block.layer_norm = forward.norm
        block.pwff_layer[0], block.pwff_layer[3] = forward.expand, forward.output
    return model
