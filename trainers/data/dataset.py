"""A recipe's data, read, checked and encoded once. From here on, only the store is needed."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from trainers.data import demo
from trainers.data.corpus import Corpus, write_corpus
from trainers.data.readers import Pair, read_pairs
from trainers.data.vocabulary import VOCABULARY_FILE, Vocabulary, train_vocabulary
from trainers.errors import InputError
from trainers.files import name_of, read_json, write_json
from trainers.progress import Progress, Watcher, unwatched
from trainers.recipe import Data, Recipe, Split
from trainers.store import Store

ENCODING_VERSION = 1
VOCABULARY_SAMPLE = 500_000  # pairs; more would cost memory and change few merges
CHUNK = 10_000
HELD_OUT: list[Split] = ["valid", "test"]
DEMO = Data(source="toy", target="yot", train=Path(), valid=Path(), test=Path()).model_copy(
    update={"vocab_size": demo.VOCAB_SIZE}
)


class Dataset:
    """Prepared data in the store."""

    def __init__(self, store: Store, key: str) -> None:
        self.key = key
        self.folder = store.get(key)
        description = read_json(self.folder / "dataset.json")
        self.splits: dict[Split, dict[str, Any]] = description["splits"]
        self.max_length: int = description["max_length"]
        self.bleu_tokenizer: str = description["bleu_tokenizer"]

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.folder / VOCABULARY_FILE)

    @cached_property
    def corpus(self) -> Corpus:
        return Corpus(self.folder)

    @property
    def digests(self) -> dict[Split, str]:
        return {split: summary["digest"] for split, summary in self.splits.items()}

    def pinned(self, recipe: Recipe) -> dict[str, Any]:
        """The recipe spelt out, with the digests that make it refuse any other text."""
        values = recipe.spelt_out()
        if recipe.data != "demo":
            values["data"]["digests"] = self.digests
        return values

    def held_out(self, split: Split) -> tuple[list[str], list[str]]:
        """The sources and the references of `valid` or `test`."""
        pairs = read_json(self.folder / f"{split}.json")
        return [source for source, _ in pairs], [reference for _, reference in pairs]


@dataclass(frozen=True)
class Text:
    """A recipe's corpus files, read through once and found sound. Nothing has been written."""

    data: Data
    splits: dict[Split, dict[str, Any]]

    @property
    def key(self) -> str:
        settings = self.data.vocab_size, self.data.max_length, self.data.bleu_tokenizer
        return f"datasets/{name_of(ENCODING_VERSION, self.splits, settings)}"


def check_text(section: Data | Literal["demo"]) -> Text:
    data = DEMO if section == "demo" else section
    splits: list[Split] = ["train", "valid", "test"] if data.test else ["train", "valid"]
    return Text(data, {split: _summarise(data, split) for split in splits})


def prepare(text: Text, store: Store, watch: Watcher = unwatched) -> Dataset:
    store.ensure(text.key, lambda folder: encode(text, folder, watch))
    return Dataset(store, text.key)


def _pairs(data: Data, split: Split, dropped: Counter[str] | None = None) -> Iterator[Pair]:
    """A split's cleaned text. Only training loses pairs: a score must cover every sentence."""
    if data is DEMO:
        pairs = demo.demo_pairs(split)
    else:
        pairs = read_pairs(getattr(data, split), data.source, data.target)
    for pair in pairs:
        if split != "train" or all(pair):
            yield pair
        elif dropped is not None:
            dropped["empty"] += 1


def _summarise(data: Data, split: Split) -> dict[str, Any]:
    digest, count, dropped = hashlib.sha256(), 0, Counter[str]()
    try:
        for source, target in _pairs(data, split, dropped):
            digest.update(f"{source}\n{target}\n".encode())
            count += 1
    except InputError as error:
        raise InputError(f"data.{split}: {error}") from None
    path = getattr(data, split)
    if not count:
        raise InputError(f"data.{split}: {path} holds no sentence pairs. Check the path.")
    if data.digests.get(split, digest.hexdigest()) != digest.hexdigest():
        raise InputError(
            f"data.{split}: {path} is not the text that this recipe was exported with. "
            "Restore it, or remove data.digests to train on it as it is now."
        )
    return {"pairs": count, "dropped": dict(dropped), "digest": digest.hexdigest()}


def encode(text: Text, folder: Path, watch: Watcher) -> None:
    data, train = text.data, text.splits["train"]
    watch(Progress("prepare", 0, train["pairs"]))
    stride = -(-train["pairs"] // VOCABULARY_SAMPLE)
    sample = (side for pair in islice(_pairs(data, "train"), 0, None, stride) for side in pair)
    (folder / VOCABULARY_FILE).write_bytes(train_vocabulary(sample, data.vocab_size))
    vocabulary = Vocabulary(folder / VOCABULARY_FILE)

    def encoded() -> Iterable[tuple[list[int], list[int]]]:
        pairs, done = _pairs(data, "train"), 0
        while chunk := list(islice(pairs, CHUNK)):
            sources, targets = (vocabulary.encode(side) for side in zip(*chunk, strict=True))
            yield from zip(sources, targets, strict=True)
            watch(Progress("prepare", done := done + len(chunk), train["pairs"]))

    kept = write_corpus(folder, (p for p in encoded() if max(map(len, p)) <= data.max_length))
    if not kept:
        raise InputError(
            f"data.max_length is {data.max_length}, and every training pair has more tokens. "
            "Raise it, or put one sentence on each line."
        )
    too_long = {"too_long": train["pairs"] - kept} if kept < train["pairs"] else {}
    splits = text.splits | {
        "train": train | {"pairs": kept, "dropped": train["dropped"] | too_long}
    }
    for split in HELD_OUT:
        if split in splits:
            write_json(folder / f"{split}.json", list(_pairs(data, split)))
    settings = data.model_dump(include={"max_length", "bleu_tokenizer"})
    write_json(folder / "dataset.json", {"splits": splits, **settings})
