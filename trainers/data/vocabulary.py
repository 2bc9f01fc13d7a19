"""One SentencePiece BPE vocabulary for both languages, which gives text back as it went in."""

import io
import logging
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import sentencepiece

from trainers.errors import InputError

PAD, UNK, EOS = 0, 1, 2
"""The token ids that mean the same in every vocabulary."""
BLANK = PAD
"""CTC's blank is the padding token, so it needs no weights of its own."""
VOCABULARY_FILE = "vocabulary.model"
SPACE_MARK = "▁"
"""SentencePiece would give it back as a space. So it goes in as a line feed, which no line has."""
RESERVED_PIECES = 3 + 256  # the special tokens, and the bytes

log = logging.getLogger(__name__)


class WrongSize(InputError):
    def __init__(self, size: int, nearest: int) -> None:
        self.nearest = nearest
        """The nearest vocabulary size that the text can fill."""
        problem = (
            "the training text cannot fill it. Use at most"
            if nearest < size
            else "the text's characters and 256 bytes do not fit. Use at least"
        )
        super().__init__(f"data.vocab_size is {size}, but {problem} {nearest}.")


def train_vocabulary(sentences: Iterable[str], size: int) -> bytes:
    # Read first: SentencePiece would turn Ctrl-C, or a reader's error, into an error of its own.
    model, sentences = io.BytesIO(), list(sentences)
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(sentences),
            model_writer=model,
            model_type="bpe",
            vocab_size=size,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            byte_fallback=True,
            character_coverage=0.9999,
            pad_id=PAD,
            unk_id=UNK,
            eos_id=EOS,
            bos_id=-1,
            num_threads=1,
            minloglevel=2,
        )
    except RuntimeError as error:
        if most := re.search(r"set it to a value <= (\d+)", str(error)):
            raise WrongSize(size, int(most[1])) from None
        if least := re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error)):
            raise WrongSize(size, int(least[1])) from None
        raise InputError(
            "data.train has no text that a vocabulary can be learnt from. "
            "Put one sentence, of at most 4 kB, on each line."
        ) from None
    return model.getvalue()


def train_adjusted_vocabulary(sentences: Iterable[str], size: int) -> bytes:
    """Train a vocabulary of `size` pieces if the text allows it, and otherwise of a size that does.

    A text with too many characters gets as many merges as characters. A small text gets all the
    pieces that it can fill.
    """
    sentences, adjusted_size = list(sentences), size
    while True:
        try:
            model = train_vocabulary(sentences, adjusted_size)
            break
        except WrongSize as error:
            is_too_small = error.nearest > adjusted_size
            adjusted_size = 2 * error.nearest - RESERVED_PIECES if is_too_small else error.nearest
    if adjusted_size != size:
        cause = "cannot fill" if adjusted_size < size else "has too many characters for"
        log.info(f"The vocabulary has {adjusted_size:,} pieces, since the text {cause} {size:,}.")
    return model


class Vocabulary:
    """Any SentencePiece model, renumbered so that PAD, UNKNOWN and END have their fixed ids."""

    def __init__(self, path: Path) -> None:
        try:
            self.model = path.read_bytes()
            self._pieces = pieces = sentencepiece.SentencePieceProcessor()
            pieces.LoadFromSerializedProto(self.model)
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}. Check the path.") from None
        except RuntimeError:
            raise InputError(
                f"{path} is not a SentencePiece model. Give the .model file, not the .vocab."
            ) from None
        fixed = [pieces.pad_id(), pieces.unk_id(), pieces.eos_id()]  # -1 where it has none
        self._theirs = fixed + [id for id in range(pieces.vocab_size()) if id not in fixed]
        self._ours = {theirs: ours for ours, theirs in enumerate(self._theirs)}

    def __len__(self) -> int:
        return len(self._theirs)

    def encode(self, sentences: Sequence[str]) -> list[list[int]]:
        """The tokens of each line, with the end token."""
        return [*map(self._renumbered, self._pieces.encode([*map(_escaped, sentences)]))]

    def encode_one(self, sentence: str) -> list[int]:
        """For a list, SentencePiece starts threads, which take longer than one sentence does."""
        return self._renumbered(self._pieces.encode(_escaped(sentence)))

    def pieces(self) -> list[str]:
        """Each token as SentencePiece spells it."""
        return [self._pieces.id_to_piece(id) if id >= 0 else "" for id in self._theirs]

    def decode(self, sentences: Iterable[Sequence[int]]) -> list[str]:
        ids = ([self._theirs[id] for id in tokens if id not in (PAD, EOS)] for tokens in sentences)
        return [self._pieces.decode(tokens).replace("\n", SPACE_MARK) for tokens in ids]

    def _renumbered(self, tokens: list[int]) -> list[int]:
        return [*map(self._ours.__getitem__, tokens), EOS]


def _escaped(sentence: str) -> str:
    return sentence.replace(SPACE_MARK, "\n")
