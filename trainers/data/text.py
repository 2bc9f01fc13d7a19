"""A recipe's files, read through and checked before anything is written."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, Literal

from trainers.data import demo, doubts
from trainers.data.download import MULTI30K
from trainers.data.holdout import sources_to_hold_out
from trainers.data.lines import Pair, Row, Warn, WrongEncoding
from trainers.data.readers import locate, read_rows, read_side
from trainers.data.settings import Data, Split
from trainers.data.tokens import UNKNOWN
from trainers.data.vocabulary import VOCABULARY_FILE, Vocabulary
from trainers.errors import InputError
from trainers.files import digest_of, name_of
from trainers.model_files import TEACHER, ModelFiles

ENCODING_VERSION = 1
VOCABULARY_SAMPLE = 500_000  # pairs; more would cost memory and change few merges
DEMO = Data(
    source="toy", target="yot", train=Path(), valid=Path(), test=Path(), vocab_size=demo.VOCAB_SIZE
)


class Text:
    """Raises InputError for what is wrong, and has `warnings` of what may be."""

    def __init__(self, section: Data | Literal["demo"], teacher: Path | None = None) -> None:
        self.data = data = DEMO if section == "demo" else section
        self.warnings: list[str] = []
        self.splits: dict[str, dict[str, Any]] = {}
        self.held_out: dict[Split, list[Pair]] = {}
        self._withheld: set[str] = set()
        with _under("teacher.path"):
            self.teacher = teacher and self._open_teacher(teacher)
        self.vocab = teacher / VOCABULARY_FILE if teacher else data.vocab
        for split in ("valid", "test"):
            if data.corpora(split):
                with _under(f"data.{split}"):
                    self._hold(split, [row[:2] for row in self._rows(split, self.warnings.append)])
        with _under("data.train"):
            if not data.valid:
                self._hold("valid", self._withhold())
            self._check_training()
        if data.distilled:
            with _under("data.distilled"):
                self._check_distilled()
        with _under("data.vocab"):
            self._check_references()
        self.digests = {name: summary["digest"] for name, summary in self.splits.items()}
        self.digests |= {"vocab": digest_of(self.vocab)} if self.vocab else {}
        self.digests |= {"teacher": digest_of(teacher / TEACHER)} if teacher else {}
        self._check_digests()

    @property
    def key(self) -> str:
        data = self.data
        settings = None if self.vocab else data.vocab_size, data.max_length, data.bleu_tokenizer
        return f"datasets/{name_of(ENCODING_VERSION, self.splits, self.digests, settings)}"

    def training(self) -> Iterator[Pair]:
        return self._kept(self._rows("train"), Counter())

    def distilled(self) -> Iterator[Pair]:
        """The training sources, each with its translation from `data.distilled`."""
        return self._kept(self._translated(), Counter())

    def vocabulary_sample(self) -> Iterator[str]:
        stride = -(-self.splits["train"]["pairs"] // VOCABULARY_SAMPLE)
        return (side for pair in islice(self.training(), 0, None, stride) for side in pair)

    def _rows(self, split: Split, warn: Warn | None = None) -> Iterator[Row]:
        if self.data is DEMO:
            yield from ((*pair, line) for line, pair in enumerate(demo.demo_pairs(split), 1))
            return
        for files in self.data.corpora(split):
            MULTI30K.fetch(files, (self.data.source, self.data.target))
            located = locate(files, self.data)
            rows = read_rows(located, self.data, warn or (lambda _: None))
            yield from doubts.watched(rows, located, warn) if warn else rows

    def _kept(self, rows: Iterable[Row], dropped: Counter[str]) -> Iterator[Pair]:
        """Only training loses pairs: a score must cover every sentence."""
        for source, target, _ in rows:
            if not (source and target):
                dropped["empty"] += 1
            elif source in self._withheld:
                dropped["held_out"] += 1
            else:
                yield source, target

    def _translated(self) -> Iterator[Row]:
        path, encoding = Path(self.data.distilled or ""), self.data.encoding
        for row, written in zip_longest(self._rows("train"), read_side(path, encoding)):
            if row and written:
                yield row[0], written.text, written.line
            elif row or written.text:
                lines = sum(1 for _ in read_side(path, encoding))
                raise InputError(
                    f"{path} has {lines:,} lines, but data.train has "
                    f"{sum(1 for _ in self._rows('train')):,} pairs. It needs a translation of "
                    "each source, in order, those of empty pairs included."
                )

    def _withhold(self) -> list[Pair]:
        sources = sources_to_hold_out(source for source, _ in self.training())
        pairs = list(dict.fromkeys(pair for pair in self.training() if pair[0] in sources))
        self._withheld = sources
        return pairs

    def _hold(self, split: Split, pairs: list[Pair]) -> None:
        self.held_out[split] = pairs
        self.splits[split] = _summary(pairs, Counter())

    def _check_training(self) -> None:
        held = {source for pairs in self.held_out.values() for source, _ in pairs}
        seen, dropped = set[str](), Counter[str]()

        def pairs() -> Iterator[Pair]:
            for pair in self._kept(self._rows("train", self.warnings.append), dropped):
                if pair[0] in held:
                    seen.add(pair[0])
                yield pair

        self.splits = {"train": _summary(pairs(), dropped)} | self.splits
        for split, held_pairs in self.held_out.items():
            if count := sum(source in seen for source, _ in held_pairs):
                self.warnings.append(
                    f"data.{split}: {count:,} of its {len(held_pairs):,} source sentences are "
                    "also in training, where a model can learn them by heart."
                )

    def _check_distilled(self) -> None:
        dropped = Counter[str]()
        rows = doubts.watched(self._translated(), self.data.distilled, self.warnings.append)
        self.splits["distilled"] = _summary(self._kept(rows, dropped), dropped)

    def _check_references(self) -> None:
        references = [reference for _, reference in self.held_out["valid"]]
        remedy = "set data.bleu_tokenizer to none"
        if doubt := doubts.incomparable(references, self.data.bleu_tokenizer, remedy):
            self.warnings.append(doubt)
        if self.vocab:
            encoded = Vocabulary(self.vocab).encode(references)
            if count := sum(UNKNOWN in tokens for tokens in encoded):
                self.warnings.append(
                    f"{self.vocab} cannot spell {count:,} of the {len(references):,} references."
                )

    def _open_teacher(self, folder: Path) -> ModelFiles:
        files, data = ModelFiles(folder), self.data
        if not files.teacher_size:
            raise InputError(f"{folder} was trained without a teacher. Give another folder.")
        files.checked_weights(TEACHER, files.teacher_size)
        theirs = DEMO if files.recipe.data == "demo" else files.recipe.data
        if (theirs.source, theirs.target) != (data.source, data.target):
            raise InputError(
                f"{folder} translates {theirs.source} into {theirs.target}, and not "
                f"{data.source} into {data.target}. Give another folder."
            )
        if data.vocab and Vocabulary(data.vocab).model != files.vocabulary.model:
            raise InputError(f"{folder} has another vocabulary than data.vocab. Remove data.vocab.")
        return files

    def _check_digests(self) -> None:
        for name, digest in self.data.digests.items():
            if self.digests.get(name, digest) != digest:
                raise InputError(
                    f"{'teacher.path' if name == 'teacher' else f'data.{name}'}: this is not what "
                    "the recipe was exported with. Restore it, or remove data.digests to train on "
                    "it as it is now."
                )


def _summary(pairs: Iterable[Pair], dropped: Counter[str]) -> dict[str, Any]:
    """`dropped` fills as the pairs are read."""
    digest, count = hashlib.sha256(), 0
    for source, target in pairs:
        digest.update(f"{source}\n{target}\n".encode())
        count += 1
    if not count:
        reason = " but the one that is held out" if dropped["held_out"] else ""
        raise InputError(f"It holds no sentence pairs{reason}. Check the path.")
    return {"pairs": count, "dropped": dict(dropped), "digest": digest.hexdigest()}


@contextmanager
def _under(key: str) -> Iterator[None]:
    """Put any fault down to this key."""
    try:
        yield
    except WrongEncoding as error:
        raise InputError(f"{key}: {error} Or set data.encoding, such as to cp1252.") from None
    except InputError as error:
        raise InputError(f"{key}: {error}") from None
