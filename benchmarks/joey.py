"""JoeyNMT 2.3.0 (Kreutzer et al. 2019) as the peer, given every advantage that it can take.

It gets our batches, already built and trimmed, where its own sampler does not sort by length. Its
dropout is off at the places where we have none. It has no mixed precision on CPU, and neither our
newer layers nor Muon.

    pip install --no-deps joeynmt==2.3.0 subword-nmt plotly narwhals tensorboard absl-py
"""

import logging
import time
from types import SimpleNamespace
from typing import Any

import torch
from joeynmt.batch import Batch as JoeyBatch
from joeynmt.model import build_model
from joeynmt.search import search
from joeynmt.vocabulary import Vocabulary
from torch import Tensor, nn

from trainers.config.recipe import Recipe
from trainers.data.dataset import Dataset
from trainers.data.vocabulary import EOS, PAD, UNK
from trainers.decoding.sequences import batches_by_length, pad_batch, truncate_at_eos
from trainers.metrics.scoring import Scorer
from trainers.model.config import ModelConfig
from trainers.model.transformer import Transformer
from trainers.training.batches import BatchLoader
from trainers.training.spec import TrainingSpec


def joey_model(size: ModelConfig, vocab_size: int, start_token: int) -> Any:
    logging.disable(logging.INFO)
    names = {"unk": 0, "pad": 1, "bos": 2, "eos": 3}
    specials = {f"{n}_token": f"<{n}>" for n in names} | {f"{n}_id": i for n, i in names.items()}
    settings = SimpleNamespace(**specials, lang_tags=[], sep_token=None)
    vocabulary = Vocabulary([str(token) for token in range(vocab_size - 4)], settings)
    vocabulary.pad_index, vocabulary.unk_index = PAD, UNK
    vocabulary.bos_index, vocabulary.eos_index = start_token, EOS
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
    return JoeyBatch(trimmed(source), lengths, None, target, None, rows, source.device, PAD, EOS)


class JoeyRun:
    """The calls that JoeyNMT's own loop makes for a step, with its inverse square root schedule."""

    def __init__(self, recipe: Recipe, dataset: Dataset, rate: float) -> None:
        self.rate, self.step, self._dataset, self._training = rate, 0, dataset, recipe.training
        torch.manual_seed(recipe.training.seed)
        self._model = joey_model(recipe.model, len(dataset.vocabulary), start_token=UNK)
        self._model.loss_function = ("crossentropy", recipe.training.label_smoothing)
        self._optimiser = torch.optim.Adam(self._model.parameters(), betas=(0.9, 0.98))
        self._batches = BatchLoader(dataset.corpus, TrainingSpec.for_student(recipe))

    def train(self, steps: int) -> None:
        self._learn(self._next(steps))

    def pace(self, steps: int) -> float:
        """Seconds a step, without building its batch."""
        batches, start = self._next(steps), time.perf_counter()
        self._learn(batches)
        return (time.perf_counter() - start) / steps

    @torch.no_grad()
    def bleu(self) -> float:
        """On validation, by its own search with a beam of 4."""
        dataset, written = self._dataset, {}
        lines, references = dataset.held_out("valid")
        sources = dataset.vocabulary.encode(lines)
        for indices in batches_by_length(sources, 512):
            source = pad_batch([sources[index] for index in indices], torch.device("cpu"))
            batch = joey_batch(source, None, UNK)
            output, *_ = search(self._model.eval(), batch, -1, beam_size=4, beam_alpha=1.0)
            written |= dict(zip(indices, map(truncate_at_eos, output.tolist()), strict=True))
        text = dataset.vocabulary.decode(written[index] for index in range(len(sources)))
        return Scorer(references, dataset.bleu_tokenizer).bleu(text)

    def _next(self, steps: int) -> list[Any]:
        ours = (self._batches.at(self.step + step, [1])[0] for step in range(steps))
        return [joey_batch(batch.source.inputs, batch.target, UNK) for batch in ours]

    def _learn(self, batches: list[Any]) -> None:
        self._model.train()
        for batch in batches:
            self.step += 1
            progress = self.step / self._training.warmup_steps
            self._optimiser.param_groups[0]["lr"] = self.rate * min(progress, progress**-0.5)
            loss, *_ = self._model(return_type="loss", **vars(batch))
            batch.normalize(loss, normalization="tokens").backward()
            nn.utils.clip_grad_norm_(self._model.parameters(), 1.0)
            self._optimiser.step()
            self._model.zero_grad()


@torch.no_grad()
def as_joey(ours: Transformer, start_token: int) -> Any:
    """Our weights in JoeyNMT's model, so that both search the same distribution."""
    assert not (ours.config.rotary or ours.config.qk_norm), "JoeyNMT has only the plain layers"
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
