"""One SentencePiece BPE vocabulary for both languages, which gives text back as it went in."""

import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import sentencepiece

from trainers.data.tokens import END, PAD, UNKNOWN
from trainers.errors import InputError

VOCABULARY_FILE = "vocabulary.model"


def train_vocabulary(sentences: Iterable[str], size: int) -> bytes:
    model = io.BytesIO()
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
            unk_id=UNKNOWN,
            eos_id=END,
            bos_id=-1,
            num_threads=1,
            minloglevel=2,
        )
    except RuntimeError as error:
        if most := re.search(r"set it to a value <= (\d+)", str(error)):
            remedy = f"the training text cannot fill it. Use at most {most[1]}"
        elif least := re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error)):
            remedy = f"the text's characters and 256 bytes do not fit. Use at least {least[1]}"
        else:
            remedy = f"SentencePiece could not learn a vocabulary: {error}"
        raise InputError(f"data.vocab_size is {size}, but {remedy}.") from None
    return model.getvalue()


class Vocabulary:
    def __init__(self, path: Path) -> None:
        self._pieces = sentencepiece.SentencePieceProcessor(model_proto=path.read_bytes())

    def __len__(self) -> int:
        return int(self._pieces.vocab_size())

    def encode(self, sentences: Sequence[str]) -> list[list[int]]:
        """Each sentence's tokens, with the end token."""
        return [[*tokens, END] for tokens in self._pieces.encode(list(sentences))]

    def decode(self, sentences: Iterable[Sequence[int]]) -> list[str]:
        """Each sentence as one line, even if a model wrote the bytes of a line break."""
        texts = (self._pieces.decode(list(tokens)) for tokens in sentences)
        return [text.replace("\n", " ").replace("\r", " ") for text in texts]
