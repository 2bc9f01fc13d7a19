"""Translate with the converted model in this folder, line for line:

    pip install "onnxruntime>=1.24.1" sentencepiece numpy
    python translate.py <source.txt >translations.txt

From Python, `Model(folder).translate(lines)` does the same.
"""

import argparse
import hashlib
import json
import signal
import sys
from collections.abc import Container, Iterator, Sequence
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import sentencepiece
from numpy.typing import NDArray

# `convert` puts these two files in the place of these two lines.
from trainers.data.sentences import join_sentences, split_and_encode
from trainers.decoding.repeats import merge_repeated_tokens, mergeable_tokens

CONVERTED_VERSION = 2
PAD, END = 0, 2  # CTC's blank is PAD
ENCODER_FILE, DECODER_FILE = "encoder.onnx", "decoder.onnx"
ENCODER_OUTPUTS = ["memory", "fertilities"]
CHECKSUMMED_FILES = (ENCODER_FILE, DECODER_FILE, "vocabulary.model")
BATCH_SIZE, MAX_LINE_BYTES = 8, 1 << 20
SPACE_MARK = "\u2581"
Array = NDArray[Any]


class Network:
    """From tokens to tokens, all at once. Each source ends with END."""

    def __init__(self, folder: Path, settings: dict[str, Any], threads: int = 1) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self._encoder, self._decoder = (
            onnxruntime.InferenceSession(folder / name, options, ["CPUExecutionProvider"])
            for name in (ENCODER_FILE, DECODER_FILE)
        )
        self._settings = settings

    def decode(
        self, sources: Sequence[list[int]], iterations: int, mergeable: Container[int]
    ) -> list[list[int]]:
        rows = zip(self._write(sources, iterations), sources, strict=True)
        return [merge_repeated_tokens(_until_end(row), source, mergeable) for row, source in rows]

    def scores(self, sources: Sequence[list[int]]) -> list[float]:
        """Each translation's log-probability per token, in the first pass."""
        logits, used, _ = self._first_pass(sources)
        return list((_best_scores(logits) * used).sum(1) / used.sum(1).clip(min=1))

    def _write(self, sources: Sequence[list[int]], iterations: int) -> list[list[int]]:
        logits, used, encoded = self._first_pass(sources)
        tokens = np.where(used, logits.argmax(2), PAD)
        for _ in range(iterations - 1):
            draft = np.pad(tokens[:, :-1], ((0, 0), (1, 0)), constant_values=END)
            (logits,) = self._decoder.run(None, {"inputs": draft, **encoded})
            before, tokens = tokens, np.where(used, logits.argmax(2), PAD)
            if (tokens == before).all():
                break
        return [_merged(row) if self._settings["collapses"] else row for row in tokens.tolist()]

    def _first_pass(self, sources: Sequence[list[int]]) -> tuple[Array, Array, dict[str, Array]]:
        """The logits, the positions that each sentence takes, and the encoder's output."""
        source = _padded(sources)
        memory, fertilities = self._encoder.run(ENCODER_OUTPUTS, {"source": source})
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
            gains, used = links[0] + _best_scores(logits)[:, None], np.zeros_like(used)
            for row, length in enumerate(lengths):
                used[row, follow(gains[row, :length, :length])[1:]] = True
        return logits, used, encoded


class GroupNetwork(Network):
    """k tokens at a time, greedily."""

    def scores(self, sources: Sequence[list[int]]) -> list[float]:
        scored: list[list[float]] = [[] for _ in sources]
        for rows, logits in self._groups(sources):
            for row, tokens, scores in zip(
                rows, logits.argmax(2), _best_scores(logits), strict=True
            ):
                scored[row] += scores[: [*tokens, END].index(END) + 1].tolist()
        return [sum(own) / len(own) for own in scored]

    def _write(self, sources: Sequence[list[int]], iterations: int) -> list[list[int]]:
        written: list[list[int]] = [[] for _ in sources]
        for rows, logits in self._groups(sources):
            for row, tokens in zip(rows.tolist(), logits.argmax(2).tolist(), strict=True):
                written[row] += tokens
        return [own[:limit] for own, limit in zip(written, self._limits(sources), strict=True)]

    def _groups(self, sources: Sequence[list[int]]) -> Iterator[tuple[Array, Array]]:
        """At each step, the sentences that have not ended, and the logits of their next group."""
        k, source, limits = self._settings["k"], _padded(sources), self._limits(sources)
        (memory,) = self._encoder.run(None, {"source": source})
        group = np.array([(tokens + [END] * k)[:k] for tokens in sources])
        state = {"group": group, "cache": memory[:, :, :, :0], "memory": memory, "source": source}
        rows = np.arange(len(sources))
        while len(rows):
            logits, state["cache"] = self._decoder.run(None, state)
            yield rows, logits
            state["group"] = group = logits.argmax(2)
            going = (group != END).all(1) & (limits[rows] > state["cache"].shape[3])
            if not going.all():
                rows, state = rows[going], {name: own[going] for name, own in state.items()}

    def _limits(self, sources: Sequence[list[int]]) -> Array:
        per_token, spare = self._settings["length_limit"]
        return np.array([int(len(tokens) * per_token) + spare for tokens in sources])


def open_network(folder: Path, settings: dict[str, Any], threads: int = 1) -> Network:
    return (Network if settings["k"] == "N" else GroupNetwork)(folder, settings, threads)


class Model:
    """From text to text."""

    def __init__(self, folder: str | Path, threads: int = 1) -> None:
        self._settings = settings = _checked_settings(Path(folder))
        self._network = open_network(Path(folder), self._settings, threads)
        self._pieces = pieces = sentencepiece.SentencePieceProcessor(f"{folder}/vocabulary.model")
        fixed = [pieces.pad_id(), pieces.unk_id(), pieces.eos_id()]
        self._theirs = fixed + [id for id in range(pieces.vocab_size()) if id not in fixed]
        self._ours = {theirs: ours for ours, theirs in enumerate(self._theirs)}
        spelt = [pieces.id_to_piece(id) if id >= 0 else "" for id in self._theirs]
        self._mergeable = mergeable_tokens(spelt, settings["doubled"]) if settings["dedup"] else ()

    def translate(self, lines: Sequence[str]) -> list[str]:
        if isinstance(lines, str):
            raise TypeError("Give a list of lines.")
        settings, written = self._settings, dict[int, list[int]]()
        parts = [split_and_encode(line, self._encode, settings["max_length"] - 1) for line in lines]
        sources = [[*tokens, END] for tokens in chain(*parts)]
        order = sorted(range(len(sources)), key=lambda place: len(sources[place]))  # less padding
        for start in range(0, len(order), BATCH_SIZE):
            batch = order[start : start + BATCH_SIZE]
            own = [sources[place] for place in batch]
            decoded = self._network.decode(own, settings["iterations"], self._mergeable)
            written |= dict(zip(batch, decoded, strict=True))
        sentences = (self._detokenise(written[place]) for place in range(len(sources)))
        return [join_sentences(islice(sentences, len(own))) for own in parts]

    def _encode(self, sentence: str) -> list[int]:
        return [self._ours[id] for id in self._pieces.encode(sentence.replace(SPACE_MARK, "\n"))]

    def _detokenise(self, tokens: list[int]) -> str:
        text: str = self._pieces.decode([self._theirs[token] for token in tokens])
        return text.replace("\n", SPACE_MARK).replace("\r", " ")


def _checked_settings(folder: Path) -> dict[str, Any]:
    """Raises ValueError for a folder that would translate wrongly."""
    remedy, path = "Copy the folder again.", folder / "converted.json"
    try:
        settings = dict(json.loads(path.read_bytes()))
        version, checksums = int(settings["version"]), dict(settings["checksums"])
    except (OSError, KeyError, TypeError, ValueError):
        raise ValueError(f"{path} is damaged or missing. {remedy}") from None
    if version != CONVERTED_VERSION:
        raise ValueError(f"{path} has format version {version}. Use the script that came with it.")
    for path in (folder / name for name in CHECKSUMMED_FILES):
        found = path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest()
        if found != checksums.get(path.name):
            raise ValueError(f"{path} is damaged or missing. {remedy}")
    return settings


def _best_scores(logits: Array) -> Array:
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


def _padded(sources: Sequence[list[int]]) -> Array:
    width = max(map(len, sources))
    return np.array([tokens + [PAD] * (width - len(tokens)) for tokens in sources])


def _until_end(tokens: list[int]) -> list[int]:
    return [token for token in tokens[: [*tokens, END].index(END)] if token != PAD]


def _merged(tokens: list[int]) -> list[int]:
    return [token for token, _ in groupby(tokens)]


def main() -> None:
    layout = argparse.RawDescriptionHelpFormatter
    argparse.ArgumentParser(description=__doc__, formatter_class=layout).parse_args()
    for name in ("SIGINT", "SIGPIPE"):  # end as any filter does; Windows lacks the second
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_DFL)
    try:
        model = Model(Path(__file__).parent)
    except ValueError as error:
        sys.exit(str(error))
    for number, line in enumerate(
        iter(lambda: sys.stdin.buffer.readline(MAX_LINE_BYTES + 2), b""), 1
    ):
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
