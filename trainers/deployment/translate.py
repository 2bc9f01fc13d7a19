"""Translate with the converted model in this folder, line for line:

    pip install onnxruntime sentencepiece numpy
    python translate.py <source.txt >translations.txt

From Python, `Model(folder).translate(lines)` does the same.
"""

import json
import sys
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import sentencepiece
from numpy.typing import NDArray

PAD, END = 0, 2  # CTC's blank is PAD
ENCODER, DECODER = "encoder.onnx", "decoder.onnx"
BATCH_SIZE = 8
SPACE_MARK = "\u2581"
Array = NDArray[Any]


class Network:
    """From tokens to tokens. Each source ends with END."""

    def __init__(self, folder: Path, settings: dict[str, Any], threads: int = 1) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self._encoder, self._decoder = (
            onnxruntime.InferenceSession(folder / name, options, ["CPUExecutionProvider"])
            for name in (ENCODER, DECODER)
        )
        self._settings = settings

    def decode(self, sources: Sequence[list[int]], iterations: int, dedup: bool) -> list[list[int]]:
        logits, used, encoded = self.first_pass(sources)
        tokens = np.where(used, logits.argmax(2), PAD)
        for _ in range(iterations - 1):
            draft = np.pad(tokens[:, :-1], ((0, 0), (1, 0)), constant_values=END)
            (logits,) = self._decoder.run(None, {"inputs": draft, **encoded})
            before, tokens = tokens, np.where(used, logits.argmax(2), PAD)
            if (tokens == before).all():
                break
        written = []
        for row in tokens.tolist():
            row = _merged(row) if self._settings["collapses"] else row
            row = [token for token in row[: [*row, END].index(END)] if token != PAD]
            written.append(_merged(row) if dedup else row)
        return written

    def first_pass(self, sources: Sequence[list[int]]) -> tuple[Array, Array, dict[str, Array]]:
        """The logits, the positions that each sentence takes, and the encoder's output."""
        width = max(map(len, sources))
        source = np.array([tokens + [PAD] * (width - len(tokens)) for tokens in sources])
        memory, fertilities = self._encoder.run(None, {"source": source})
        # The decoder reads a copy of the source, with each token as often as its fertility.
        lengths = fertilities.sum(1)
        used = np.arange(lengths.max()) < lengths[:, None]
        copied = np.full(used.shape, PAD)
        copied[used] = source.repeat(fertilities.ravel())
        encoded = {"source": source, "memory": memory, "lengths": lengths}
        logits, *links = self._decoder.run(None, {"inputs": copied, **encoded})
        logits[:, :, PAD] -= self._settings["blank_penalty"]
        if links:  # a DA-Transformer, whose sentence is a path through its positions
            follow = _viterbi if self._settings["strategy"] == "viterbi" else _lookahead
            gains, used = links[0] + best_scores(logits)[:, None], np.zeros_like(used)
            for row, length in enumerate(lengths):
                used[row, follow(gains[row, :length, :length])[1:]] = True
        return logits, used, encoded


class Model:
    """From text to text."""

    def __init__(self, folder: str | Path, threads: int = 1) -> None:
        self._settings = json.loads(Path(folder, "converted.json").read_bytes())
        self._network = Network(Path(folder), self._settings, threads)
        self._pieces = pieces = sentencepiece.SentencePieceProcessor(f"{folder}/vocabulary.model")
        fixed = [pieces.pad_id(), pieces.unk_id(), pieces.eos_id()]
        self._theirs = fixed + [id for id in range(pieces.vocab_size()) if id not in fixed]
        self._ours = {theirs: ours for ours, theirs in enumerate(self._theirs)}

    def translate(self, lines: Sequence[str]) -> list[str]:
        if isinstance(lines, str):
            raise TypeError("Give a list of lines.")
        sources, settings, written = [self._encode(line) for line in lines], self._settings, []
        for start in range(0, len(sources), BATCH_SIZE):
            batch = sources[start : start + BATCH_SIZE]
            written += self._network.decode(batch, settings["iterations"], settings["dedup"])
        return [
            self._detokenise(tokens) if source != [END] else ""
            for source, tokens in zip(sources, written, strict=True)
        ]

    def _encode(self, line: str) -> list[int]:
        ids = self._pieces.encode(line.replace("\n", " ").strip().replace(SPACE_MARK, "\n"))
        if len(ids) > (most := self._settings["max_length"] - 1):
            print(f"Warning: a line of {len(ids)} tokens is cut to {most}.", file=sys.stderr)
        return [self._ours[id] for id in ids[:most]] + [END]

    def _detokenise(self, tokens: list[int]) -> str:
        text: str = self._pieces.decode([self._theirs[token] for token in tokens])
        return text.replace("\n", SPACE_MARK).replace("\r", " ")


def best_scores(logits: Array) -> Array:
    """The log-probability of the best token at each position."""
    return np.asarray(-np.log(np.exp(logits - logits.max(2, keepdims=True)).sum(2)))


def _lookahead(gains: Array) -> list[int]:
    path, successors = [0], gains.argmax(1).tolist()
    while path[-1] < len(gains) - 1:
        path.append(max(successors[path[-1]], path[-1] + 1))  # even if the scores are NaN
    return path


def _viterbi(gains: Array) -> list[int]:
    """Of the best paths of each length, the one that scores best per token."""
    reached, origins, per_token = gains[0], [np.zeros(len(gains), int)], []
    for length in range(1, len(gains) + 1):
        per_token.append(reached[-1] / length)
        extended = reached[:, None] + gains
        reached = extended.max(0)
        origins.append(extended.argmax(0))
    path = [len(gains) - 1]
    for came_from in origins[int(np.argmax(per_token)) :: -1]:
        path.append(came_from[path[-1]])
    return path[::-1]


def _merged(tokens: list[int]) -> list[int]:
    return [token for token, _ in groupby(tokens)]


if __name__ == "__main__":
    model = Model(Path(__file__).parent)
    for number, line in enumerate(sys.stdin.buffer, 1):
        try:
            (translation,) = model.translate([line.decode("utf-8-sig")])
        except UnicodeDecodeError:
            sys.exit(f"Line {number} is not UTF-8. Convert it first.")
        sys.stdout.buffer.write(f"{translation}\n".encode())
        sys.stdout.buffer.flush()
