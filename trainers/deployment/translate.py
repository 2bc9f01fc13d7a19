"""Translate with the converted model in this folder, line for line:

    pip install "onnxruntime>=1.24.1" sentencepiece sentencex numpy
    python translate.py <source.txt >translations.txt

If the folder has a model.bin, install "ctranslate2>=4.9.5" in place of onnxruntime.
From Python, `Model(folder).translate(lines)` does the same.
"""

import argparse
import hashlib
import json
import signal
import sys
from abc import ABC, abstractmethod
from collections.abc import Container, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece
from numpy.typing import NDArray

# `convert` replaces these imports with the source of their modules.
from trainers.decoding.repeats import WORD_START, merge_repeated_tokens, mergeable_tokens
from trainers.text.preprocessing import Preprocessor
from trainers.text.profile import PROFILE_FILE, CorpusProfile

CONVERTED_VERSION = 3
PAD = 0  # also CTC's blank
EOS = 2
ENCODER_FILE = "encoder.onnx"
DECODER_FILE = "decoder.onnx"
ENCODER_OUTPUTS = ["memory", "fertilities"]
RUNTIME_FILES = {"onnx": (ENCODER_FILE, DECODER_FILE), "ctranslate2": ("model.bin", "config.json")}
MAX_LINE_BYTES = 1 << 20
Array = NDArray[Any]
Scored = tuple[list[int], float]


class Network(ABC):
    """A converted model's weights in their runtime.

    `settings` is the content of converted.json. Each source is a list of ids that ends with EOS.
    """

    batch_size = 8
    """The most sentences that are worth decoding at once: their logits should stay in the cache."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings

    @abstractmethod
    def decode(
        self, sources: Sequence[list[int]], effort: int, mergeable: Container[int]
    ) -> list[list[int]]:
        """Return a hypothesis for each source, with spurious repeats of `mergeable` ids merged.

        `effort` is the beam size of an autoregressive model, and the passes of one that refines.
        """

    @abstractmethod
    def decode_scored(
        self, sources: Sequence[list[int]], effort: int, mergeable: Container[int]
    ) -> list[list[Scored]]:
        """Return each source's hypotheses with their log-probabilities per token, best first."""

    def _max_lengths(self, sources: Sequence[list[int]]) -> Array:
        """Return the most tokens to decode for each source, at a finite k."""
        scale, offset = self._settings["length_limit"]
        return np.array([int(len(tokens) * scale) + offset for tokens in sources])


class CTranslate2Network(Network):
    """An autoregressive model in CTranslate2, whose tokens are SentencePiece's strings."""

    batch_size = 16

    def __init__(self, folder: Path, settings: dict[str, Any], threads: int = 1) -> None:
        import ctranslate2

        super().__init__(settings)
        self._translator = ctranslate2.Translator(str(folder), intra_threads=threads)
        source_vocabulary = next(folder.glob("s*_vocabulary.json"))  # source_ or shared_
        self._pieces = json.loads(source_vocabulary.read_bytes())
        self._token_ids = {piece: token for token, piece in enumerate(self._pieces)}

    def decode(
        self, sources: Sequence[list[int]], effort: int, mergeable: Container[int]
    ) -> list[list[int]]:
        return [hypotheses[0] for hypotheses, _ in self._search(sources, effort)]

    def decode_scored(
        self, sources: Sequence[list[int]], effort: int, mergeable: Container[int]
    ) -> list[list[Scored]]:
        results = self._search(sources, effort, return_scores=True)
        return [list(zip(hypotheses, scores, strict=True)) for hypotheses, scores in results]

    def _search(
        self, sources: Sequence[list[int]], beam_size: int, **options: Any
    ) -> Iterator[tuple[list[list[int]], list[float]]]:
        """Yield each source's hypotheses, and their scores if `options` asks for them."""
        max_lengths = self._max_lengths(sources)
        results = self._translator.translate_batch(
            [[self._pieces[token] for token in tokens[:-1]] for tokens in sources],
            beam_size=beam_size,
            num_hypotheses=beam_size,
            max_input_length=0,
            min_decoding_length=0,
            max_decoding_length=int(max_lengths.max()),
            **options,
        )
        for source, result, max_length in zip(sources, results, max_lengths, strict=True):
            hypotheses = [[self._token_ids[piece] for piece in own] for own in result.hypotheses]
            num_steps = max(map(len, hypotheses)) + 1  # with EOS
            if num_steps >= max_length and max_length < max_lengths.max():
                # CTranslate2 has one limit for a batch, so it did not stop at this source's own.
                yield from self._search([source], beam_size, **options)
            else:
                yield hypotheses, result.scores


class NATNetwork(Network):
    """The ONNX graphs of a non-autoregressive model, which decodes all tokens at once."""

    def __init__(self, folder: Path, settings: dict[str, Any], threads: int = 1) -> None:
        import onnxruntime

        super().__init__(settings)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self._encoder, self._decoder = (
            onnxruntime.InferenceSession(folder / name, options, ["CPUExecutionProvider"])
            for name in (ENCODER_FILE, DECODER_FILE)
        )

    def decode(
        self, sources: Sequence[list[int]], effort: int, mergeable: Container[int]
    ) -> list[list[int]]:
        return [
            merge_repeated_tokens(_truncate_at_eos(tokens), source, mergeable)
            for tokens, source in zip(self._generate(sources, effort), sources, strict=True)
        ]

    def decode_scored(
        self, sources: Sequence[list[int]], effort: int, mergeable: Container[int]
    ) -> list[list[Scored]]:
        hypotheses = self.decode(sources, effort, mergeable)
        return [[pair] for pair in zip(hypotheses, map(float, self._scores(sources)), strict=True)]

    def _scores(self, sources: Sequence[list[int]]) -> list[float]:
        """Return each translation's log-probability per token, in the first pass."""
        logits, output_mask, _ = self._first_pass(sources)
        totals = (_max_log_probs(logits) * output_mask).sum(1)
        return list(totals / output_mask.sum(1).clip(min=1))

    def _generate(self, sources: Sequence[list[int]], iterations: int) -> list[list[int]]:
        """Return each source's output ids, which may still hold PAD and EOS.

        Each iteration after the first refines the previous output, shifted right by one.
        """
        logits, output_mask, encoder_feed = self._first_pass(sources)
        tokens = np.where(output_mask, logits.argmax(2), PAD)
        for _ in range(iterations - 1):
            previous = tokens
            inputs = np.pad(previous[:, :-1], ((0, 0), (1, 0)), constant_values=EOS)
            (logits,) = self._decoder.run(None, {"inputs": inputs, **encoder_feed})
            tokens = np.where(output_mask, logits.argmax(2), PAD)
            if (tokens == previous).all():
                break
        if self._settings["collapses"]:  # a CTC alignment
            return [[token for token, _ in groupby(row)] for row in tokens.tolist()]
        return tokens.tolist()

    def _first_pass(self, sources: Sequence[list[int]]) -> tuple[Array, Array, dict[str, Array]]:
        """Run the encoder, and the decoder on a copy of the source.

        Returns the logits [rows, width, vocab_size], a mask [rows, width] of the positions that
        make up the output, and the decoder's inputs that stay the same in later passes.
        """
        source = _pad_batch(sources)
        memory, fertilities = self._encoder.run(ENCODER_OUTPUTS, {"source": source})
        # A token's fertility is the number of times that it is copied.
        lengths = fertilities.sum(1)
        output_mask = np.arange(lengths.max()) < lengths[:, None]
        inputs = np.full(output_mask.shape, PAD)
        inputs[output_mask] = source.repeat(fertilities.ravel())
        encoder_feed = {"source": source, "memory": memory, "lengths": lengths}
        logits, *links = self._decoder.run(None, {"inputs": inputs, **encoder_feed})
        logits[:, :, PAD] -= self._settings["blank_penalty"]
        if links:  # a DA-Transformer, whose output is a path through the decoder's positions
            find_path = _viterbi if self._settings["strategy"] == "viterbi" else _lookahead
            edge_scores = links[0] + _max_log_probs(logits)[:, None]
            output_mask = np.zeros_like(output_mask)
            for row, length in enumerate(lengths):
                output_mask[row, find_path(edge_scores[row, :length, :length])[1:]] = True
        return logits, output_mask, encoder_feed


class SATNetwork(NATNetwork):
    """The ONNX graphs of a semi-autoregressive model, which greedily decodes k tokens per step."""

    def _scores(self, sources: Sequence[list[int]]) -> list[float]:
        log_probs_by_row: list[list[float]] = [[] for _ in sources]
        for active, logits in self._decode_steps(sources):
            groups = zip(active, logits.argmax(2), _max_log_probs(logits), strict=True)
            for row, tokens, log_probs in groups:
                eos_index = [*tokens, EOS].index(EOS)
                log_probs_by_row[row] += log_probs[: eos_index + 1].tolist()
        return [sum(log_probs) / len(log_probs) for log_probs in log_probs_by_row]

    def _generate(self, sources: Sequence[list[int]], iterations: int) -> list[list[int]]:
        hypotheses: list[list[int]] = [[] for _ in sources]
        for active, logits in self._decode_steps(sources):
            for row, tokens in zip(active.tolist(), logits.argmax(2).tolist(), strict=True):
                hypotheses[row] += tokens
        max_lengths = self._max_lengths(sources)
        return [tokens[:length] for tokens, length in zip(hypotheses, max_lengths, strict=True)]

    def _decode_steps(self, sources: Sequence[list[int]]) -> Iterator[tuple[Array, Array]]:
        """Yield each step's unfinished sentence indices, and their logits [rows, k, vocab_size]."""
        k = self._settings["k"]
        source = _pad_batch(sources)
        max_lengths = self._max_lengths(sources)
        (memory,) = self._encoder.run(None, {"source": source})
        feed = {
            "group": np.array([(tokens + [EOS] * k)[:k] for tokens in sources]),
            "cache": memory[:, :, :, :0],  # [rows, 2 * layers, heads, decoded length, d_head]
            "memory": memory,
            "source": source,
        }
        active = np.arange(len(sources))
        while len(active):
            logits, feed["cache"] = self._decoder.run(None, feed)
            yield active, logits
            feed["group"] = logits.argmax(2)
            num_decoded = feed["cache"].shape[3]
            is_unfinished = (feed["group"] != EOS).all(1) & (max_lengths[active] > num_decoded)
            if not is_unfinished.all():
                active = active[is_unfinished]
                feed = {name: array[is_unfinished] for name, array in feed.items()}


def open_network(folder: Path, settings: dict[str, Any], threads: int = 1) -> Network:
    """Load the folder's weights. The setting k is the tokens per step, and "N" is all of them."""
    if settings["runtime"] == "ctranslate2":
        return CTranslate2Network(folder, settings, threads)
    network_class = NATNetwork if settings["k"] == "N" else SATNetwork
    return network_class(folder, settings, threads)


class Model:
    """A converted model with its vocabulary, which translates text to text."""

    def __init__(self, folder: str | Path, threads: int = 1) -> None:
        self._settings = _load_verified_settings(Path(folder))
        self._network = open_network(Path(folder), self._settings, threads)
        processor = sentencepiece.SentencePieceProcessor(f"{folder}/vocabulary.model")
        self._processor = processor
        # The network's ids put these special tokens first, whatever SentencePiece's ids are.
        special_ids = [processor.pad_id(), processor.unk_id(), processor.eos_id()]
        other_ids = [i for i in range(processor.vocab_size()) if i not in special_ids]
        self._piece_ids = special_ids + other_ids
        self._token_ids = {piece_id: token for token, piece_id in enumerate(self._piece_ids)}
        self._mergeable: Container[int] = ()
        if self._settings["dedup"]:
            pieces = [processor.id_to_piece(i) if i >= 0 else "" for i in self._piece_ids]
            self._mergeable = mergeable_tokens(pieces, self._settings["doubled"])
        profile = CorpusProfile(**json.loads(Path(folder, PROFILE_FILE).read_bytes()))
        self._preprocess = Preprocessor(profile, self._encode, self._settings["max_length"])

    def translate(self, lines: Sequence[str]) -> list[str]:
        """Return one translation for each line, whose sentences are translated separately."""
        if isinstance(lines, str):
            raise TypeError("Give a list of lines.")
        preprocessed = [self._preprocess(line) for line in lines]
        sources = [tokens for line in preprocessed for tokens in line.inputs]
        order = [index for index, tokens in enumerate(sources) if tokens != [EOS]]
        order.sort(key=lambda index: len(sources[index]))  # less padding
        hypotheses: dict[int, list[int]] = {}
        effort = max(self._settings["beam"], self._settings["iterations"])
        batch_size = self._network.batch_size
        for start in range(0, len(order), batch_size):
            indices = order[start : start + batch_size]
            batch = [sources[index] for index in indices]
            outputs = self._network.decode(batch, effort, self._mergeable)
            hypotheses.update(zip(indices, outputs, strict=True))
        sentences = (self._detokenise(hypotheses.get(index, [])) for index in range(len(sources)))
        return [line.postprocess(sentences) for line in preprocessed]

    def _encode(self, sentence: str) -> list[int]:
        """Return the network's ids for a sentence, without EOS."""
        # SentencePiece would read a literal space mark as a space, so a newline stands in for it.
        piece_ids = self._processor.encode(sentence.replace(WORD_START, "\n"))
        return [self._token_ids[piece_id] for piece_id in piece_ids]

    def _detokenise(self, tokens: list[int]) -> str:
        text: str = self._processor.decode([self._piece_ids[token] for token in tokens])
        return text.replace("\n", WORD_START)


def weight_files(runtime: str, checksums: dict[str, str]) -> list[str]:
    """Return the names of a converted folder's weights and vocabularies."""
    vocabularies = [name for name in checksums if name.endswith("_vocabulary.json")]
    return [
        *RUNTIME_FILES[runtime],
        *(Path(name).name for name in vocabularies),
        "vocabulary.model",
    ]


def _load_verified_settings(folder: Path) -> dict[str, Any]:
    """Read converted.json. Raise ValueError if its version or a file's checksum is wrong."""
    remedy = "Copy the folder again."
    path = folder / "converted.json"
    try:
        settings = dict(json.loads(path.read_bytes()))
        version = int(settings["version"])
        checksums = dict(settings["checksums"])
    except (OSError, KeyError, TypeError, ValueError):
        raise ValueError(f"{path} is damaged or missing. {remedy}") from None
    if version != CONVERTED_VERSION:
        raise ValueError(f"{path} has format version {version}. Use the script that came with it.")
    for name in (*weight_files(settings["runtime"], checksums), PROFILE_FILE):
        path = folder / name
        expected = checksums.get(name)
        if not path.is_file() or hashlib.sha256(path.read_bytes()).hexdigest() != expected:
            raise ValueError(f"{path} is damaged or missing. {remedy}")
    return settings


def _max_log_probs(logits: Array) -> Array:
    """Return the log-probability of the best token at each position. [rows, width]"""
    return np.asarray(-np.log(np.exp(logits - logits.max(2, keepdims=True)).sum(2)))


def _lookahead(edge_scores: Array) -> list[int]:
    """Return the path from the first vertex to the last that takes the best edge at each step.

    `edge_scores` [from, to] is a link's log-probability plus that of its destination's best token.
    """
    successors = edge_scores.argmax(1).tolist()
    path = [0]
    while path[-1] < len(edge_scores) - 1:
        path.append(max(successors[path[-1]], path[-1] + 1))  # advance even if the scores are NaN
    return path


def _viterbi(edge_scores: Array) -> list[int]:
    """Return the path from the first vertex to the last with the best mean edge score.

    This is the Viterbi decoding of Shao et al. (2022). `edge_scores` is as in `_lookahead`.
    """
    num_vertices = len(edge_scores)
    path_scores = edge_scores[0]  # of the best path of the current length to each vertex
    backpointers = [np.zeros(num_vertices, int)]
    mean_scores = []
    for length in range(1, num_vertices + 1):
        mean_scores.append(path_scores[-1] / length)
        extended_scores = path_scores[:, None] + edge_scores
        path_scores = extended_scores.max(0)
        backpointers.append(extended_scores.argmax(0))
    path = [num_vertices - 1]
    for predecessors in backpointers[int(np.argmax(mean_scores)) :: -1]:
        path.append(predecessors[path[-1]])
    return path[::-1]


def _pad_batch(sources: Sequence[list[int]]) -> Array:
    width = max(map(len, sources))
    return np.array([tokens + [PAD] * (width - len(tokens)) for tokens in sources])


def _truncate_at_eos(tokens: list[int]) -> list[int]:
    """Return the tokens before the first EOS, without any PAD."""
    return [token for token in tokens[: [*tokens, EOS].index(EOS)] if token != PAD]


def main() -> None:
    """Translate standard input to standard output, one line at a time."""
    formatter = argparse.RawDescriptionHelpFormatter
    argparse.ArgumentParser(description=__doc__, formatter_class=formatter).parse_args()
    for name in ("SIGINT", "SIGPIPE"):  # exit quietly, like any Unix filter; Windows lacks SIGPIPE
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_DFL)
    try:
        model = Model(Path(__file__).parent)
    except ValueError as error:
        sys.exit(str(error))
    lines = iter(lambda: sys.stdin.buffer.readline(MAX_LINE_BYTES + 2), b"")
    for number, line in enumerate(lines, 1):
        if len(line.removesuffix(b"\n")) > MAX_LINE_BYTES:
            sys.exit(f"Line {number} is over the limit of 1 MB. Split it.")
        try:
            (translation,) = model.translate([line.decode()])
        except UnicodeDecodeError:
            sys.exit(f"Line {number} is not UTF-8. Convert it first.")
        sys.stdout.buffer.write(f"{translation}\n".encode())
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
