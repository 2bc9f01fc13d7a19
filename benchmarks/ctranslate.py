"""One of our autoregressive models in CTranslate2 (`pip install ctranslate2`), as the peer."""

from collections.abc import Sequence
from pathlib import Path

import ctranslate2
import torch
from torch import nn

from trainers.data.vocabulary import EOS, UNK, Vocabulary
from trainers.model.transformer import Transformer

POSITIONS = 1024


def save(model: Transformer, folder: Path) -> None:
    if model.config.rotary or model.config.qk_norm:
        raise SystemExit(
            "The peer gets plain layers. Give --peer a model without rotary and qk_norm."
        )
    spec = ctranslate2.specs.TransformerSpec.from_config(model.config.depths, model.config.heads)
    sides = (
        (spec.encoder, model.encoder, model.encoder_norm, spec.encoder.embeddings[0]),
        (spec.decoder, model.decoder, model.decoder_norm, spec.decoder.embeddings),
    )
    for theirs, layers, norm, embeddings in sides:
        _linear(embeddings, model.embedding)
        _norm(theirs.layer_norm, norm)
        theirs.position_encodings.encodings = model.sinusoids(0, POSITIONS).numpy()
        for their, our in zip(theirs.layer, layers, strict=True):
            _attention(their.self_attention, our.attention)
            if hasattr(our, "source_attention"):
                _attention(their.attention, our.source_attention)
            _norm(their.ffn.layer_norm, our.feed_forward.norm)
            _linear(their.ffn.linear_0, our.feed_forward.expand)
            _linear(their.ffn.linear_1, our.feed_forward.output)
    _linear(spec.decoder.projection, model.embedding)
    names = [*map(str, range(model.embedding.num_embeddings))]
    spec.register_source_vocabulary(names)
    spec.register_target_vocabulary(names)
    spec.config.unk_token, spec.config.eos_token = str(UNK), str(EOS)
    spec.config.bos_token, spec.config.decoder_start_token = str(EOS), None
    spec.validate()
    spec.optimize()
    folder.mkdir()
    spec.save(str(folder))


class Peer:
    def __init__(self, folder: Path, vocabulary: Vocabulary, compute_type: str) -> None:
        self._vocabulary = vocabulary
        self._translator = ctranslate2.Translator(
            str(folder), compute_type=compute_type, intra_threads=1
        )

    def translate(self, lines: Sequence[str], beam: int, length: int | None = None) -> list[str]:
        """With a `length`, every translation has that many tokens."""
        sources = [[*map(str, tokens)] for tokens in self._vocabulary.encode(lines)]
        results = self._translator.translate_batch(
            sources,
            [tokens[:1] for tokens in sources],  # our decoder starts from the source's first token
            beam_size=beam,
            max_batch_size=1024,
            batch_type="tokens",
            min_decoding_length=length or 1,
            max_decoding_length=length or 2 * max(map(len, sources)) + 10,
        )
        return self._vocabulary.decode([[*map(int, result.hypotheses[0])] for result in results])


def _attention(theirs: object, ours: nn.Module) -> None:
    _norm(theirs.layer_norm, ours.norm)
    linears = [module for module in ours.children() if isinstance(module, nn.Linear)]
    for their, our in zip(theirs.linear, linears, strict=True):
        _linear(their, our)


def _linear(theirs: object, ours: nn.Module) -> None:
    theirs.weight = ours.weight.detach().numpy()
    if isinstance(getattr(ours, "bias", None), torch.Tensor):
        theirs.bias = ours.bias.detach().numpy()


def _norm(theirs: object, ours: nn.LayerNorm) -> None:
    theirs.gamma, theirs.beta = ours.weight.detach().numpy(), ours.bias.detach().numpy()
