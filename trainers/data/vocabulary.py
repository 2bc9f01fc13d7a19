"""A joint SentencePiece BPE vocabulary for both languages, whose encoding is lossless."""

import io
import logging
import re
from collections import Counter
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
"""SentencePiece's word boundary. A literal one would decode as a space, so it is escaped."""
OUTPUT_END_PIECE = "<end_of_output>"
"""A control piece that follows the pieces which a model can output. No text is encoded with it."""
RESERVED_PIECES = 3 + 256  # the special tokens, and the bytes
MIN_OUTPUT_FREQUENCY = 1e-6
"""The share of the targets' tokens below which a piece is spelt with others, and has no output."""
SIZE_LIMIT_PATTERN = r"(?:set it to a value <=|smaller than required_chars\. \d+ vs) (\d+)"
"""The largest or smallest possible vocabulary size, in SentencePiece's error message."""

log = logging.getLogger(__name__)


class VocabularySizeError(InputError):
    """A requested vocabulary size that is too large or too small for the training text."""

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
    """Train a BPE model (Sennrich et al. 2016) of exactly `size` pieces, and return its bytes."""
    # Read first: SentencePiece would turn Ctrl-C, or a reader's error, into an error of its own.
    sentences = list(sentences)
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
            unk_id=UNK,
            eos_id=EOS,
            bos_id=-1,
            num_threads=1,
            minloglevel=2,
        )
    except RuntimeError as error:
        size_limit = re.search(SIZE_LIMIT_PATTERN, str(error))
        if size_limit:
            raise VocabularySizeError(size, int(size_limit[1])) from None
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
    sentences = list(sentences)
    adjusted_size = size
    while True:
        try:
            model = train_vocabulary(sentences, adjusted_size)
            break
        except VocabularySizeError as error:
            is_too_small = error.nearest > adjusted_size
            adjusted_size = 2 * error.nearest - RESERVED_PIECES if is_too_small else error.nearest
    if adjusted_size != size:
        cause = "cannot fill" if adjusted_size < size else "has too many characters for"
        log.info(f"The vocabulary has {adjusted_size:,} pieces, since the text {cause} {size:,}.")
    return model


def with_target_pieces_first(model: bytes, targets: Iterable[str]) -> bytes:
    """Reorder a BPE model so that the bytes and the usual pieces of `targets` come first.

    An output layer then needs only those rows of the embedding. `OUTPUT_END_PIECE` follows them, in
    place of the rarest merge. BPE merges by score and not by id, so the order changes no encoding.
    """
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    proto = ModelProto.FromString(model)
    pieces = list(proto.pieces)
    merges = [piece for piece in pieces[RESERVED_PIECES:] if len(piece.piece) > 1]
    if not merges:
        return model
    marker = merges[-1]
    marker.piece = OUTPUT_END_PIECE
    marker.type = marker.CONTROL
    processor = sentencepiece.SentencePieceProcessor(model_proto=proto.SerializeToString())
    counts = Counter[int]()
    for target in targets:
        counts.update(processor.encode(_escape_space_mark(target)))
    min_count = MIN_OUTPUT_FREQUENCY * counts.total()
    output_ids = {piece_id for piece_id, count in counts.items() if count >= min_count}
    output_ids |= {*range(RESERVED_PIECES), processor.piece_to_id(SPACE_MARK)}
    others = [
        piece for index, piece in enumerate(pieces) if index not in output_ids and piece != marker
    ]
    reordered = ModelProto(trainer_spec=proto.trainer_spec, normalizer_spec=proto.normalizer_spec)
    reordered.pieces.extend([*(pieces[index] for index in sorted(output_ids)), marker, *others])
    return bytes(reordered.SerializeToString())


class Vocabulary:
    """Any SentencePiece model, renumbered so that PAD, UNK and EOS have their fixed ids.

    A piece id is the SentencePiece model's own. A token id is the renumbered one that networks use.
    """

    def __init__(self, path: Path) -> None:
        try:
            self.model = path.read_bytes()
            self._processor = processor = sentencepiece.SentencePieceProcessor()
            processor.LoadFromSerializedProto(self.model)
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}. Check the path.") from None
        except RuntimeError:
            raise InputError(
                f"{path} is not a SentencePiece model. Give the .model file, not the .vocab."
            ) from None
        special_ids = [processor.pad_id(), processor.unk_id(), processor.eos_id()]  # -1 if absent
        self._piece_ids = special_ids + [
            piece_id for piece_id in range(processor.vocab_size()) if piece_id not in special_ids
        ]
        self._token_ids = {piece_id: token_id for token_id, piece_id in enumerate(self._piece_ids)}
        marker_id = processor.piece_to_id(OUTPUT_END_PIECE)
        is_marked = processor.id_to_piece(marker_id) == OUTPUT_END_PIECE
        self.output_size: int = self._token_ids[marker_id] if is_marked else len(self)
        """The number of tokens that a model can output. They have the lowest ids."""

    def __len__(self) -> int:
        return len(self._piece_ids)

    def encode(self, sentences: Sequence[str]) -> list[list[int]]:
        """Return the token ids of each sentence, ending in EOS."""
        escaped = [_escape_space_mark(sentence) for sentence in sentences]
        return [self._to_token_ids(piece_ids) for piece_ids in self._processor.encode(escaped)]

    def encode_targets(self, sentences: Sequence[str]) -> list[list[int]]:
        """Encode sentences as `encode` does, but with only the tokens that a model can output."""
        return [
            tokens if max(tokens) < self.output_size else self._in_output_tokens(tokens)
            for tokens in self.encode(sentences)
        ]

    def _in_output_tokens(self, tokens: list[int]) -> list[int]:
        """Spell each source-only token with the longest output pieces that fit, or else bytes."""
        processor = self._processor
        spelt = []
        for token in tokens:
            if token < self.output_size:
                spelt.append(token)
                continue
            text = processor.id_to_piece(self._piece_ids[token])
            while text:
                for length in range(len(text), 0, -1):
                    prefix_token = self._token_ids[processor.piece_to_id(text[:length])]
                    if RESERVED_PIECES <= prefix_token < self.output_size:
                        spelt.append(prefix_token)
                        break
                else:
                    byte_pieces = [f"<0x{byte:02X}>" for byte in text[0].encode()]
                    spelt += self._to_token_ids(processor.piece_to_id(byte_pieces))[:-1]
                text = text[length:]
        return spelt

    def encode_one(self, sentence: str) -> list[int]:
        """Encode one sentence, without the slow start of the threads that `encode` uses."""
        return self._to_token_ids(self._processor.encode(_escape_space_mark(sentence)))

    def pieces(self) -> list[str]:
        """Return the subword string of each token id; empty for a special token the model lacks."""
        return [
            self._processor.id_to_piece(piece_id) if piece_id >= 0 else ""
            for piece_id in self._piece_ids
        ]

    def decode(self, sentences: Iterable[Sequence[int]]) -> list[str]:
        """Detokenise sequences of token ids, ignoring PAD and EOS."""
        all_piece_ids = (
            [self._piece_ids[token] for token in tokens if token not in (PAD, EOS)]
            for tokens in sentences
        )
        return [self._processor.decode(ids).replace("\n", SPACE_MARK) for ids in all_piece_ids]

    def _to_token_ids(self, piece_ids: list[int]) -> list[int]:
        """Renumber a sentence's piece ids, and append EOS."""
        return [*map(self._token_ids.__getitem__, piece_ids), EOS]


def _escape_space_mark(sentence: str) -> str:
    """Replace each literal SPACE_MARK with a line feed, which no line contains."""
    return sentence.replace(SPACE_MARK, "\n")
