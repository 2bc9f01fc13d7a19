"""A Hugging Face model as the teacher. It has its own vocabulary, so it is spoken to in text."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

from trainers.data.language_codes import Languages, codes_for
from trainers.data.vocabulary import Vocabulary
from trainers.decoding.methods import Beam, Method
from trainers.decoding.npd import Teacher, rank_candidates
from trainers.decoding.sequences import Tokens
from trainers.decoding.text import Scored
from trainers.environment import SAFE_LOAD_KWARGS
from trainers.errors import InputError, summarise_error
from trainers.teachers.hugging_face_files import import_transformers

IGNORED = -100
UNLIMITED = 1_000_000


class HuggingFaceTranslator(Teacher):
    """Its callers deal in the student's tokens, which give back the text that they were made of."""

    def __init__(
        self,
        folder: Path,
        prompt: str | None,
        languages: Languages,
        vocabulary: Vocabulary,
        max_length: int,
        device: torch.device,
        batch_size: int | None = None,
    ) -> None:
        self.vocabulary, self.max_length, self.batch_size = vocabulary, max_length, batch_size
        self._prefix = f"{prompt.rstrip()} " if prompt else ""
        auto = import_transformers().AutoTokenizer
        self._tokenizer, self._model = (
            auto.from_pretrained(folder, **SAFE_LOAD_KWARGS),
            _load(folder).to(device),
        )
        self._positions: int = getattr(self._model.config, "max_position_embeddings", UNLIMITED)
        self._target_code: int | None = None
        self._start: dict[str, int | None] = {}
        match codes_for(self._tokenizer, languages, prompt):
            case (None, tag):
                self._prefix = f"{tag} {self._prefix}"
            case (source, target):
                self._set_languages(source, target)

    def _set_languages(self, source: str | None, target: str) -> None:
        tokenizer = self._tokenizer
        tokenizer.src_lang, tokenizer.tgt_lang = source, target
        first, last = tokenizer(text_target="").input_ids
        is_last = first == tokenizer.eos_token_id
        self._target_code = code = last if is_last else first
        # The first mBART starts from the code. The others write it as their first token.
        starts_from_it = is_last and self._model.config.model_type == "mbart"
        self._start = {"decoder_start_token_id" if starts_from_it else "forced_bos_token_id": code}

    def rescore(self, sources: Sequence[Tokens], written: list[Tokens]) -> list[float]:
        """A few sentences at a time, since its vocabulary may be many times the student's."""
        count, longest = len(written) // len(sources), max(map(len, written)) + 1
        step = max(self._batch_tokens(Beam(count)) // (count * longest), 1)
        return [
            score
            for at in range(0, len(sources), step)
            for score in self._rescore(
                sources[at : at + step], written[at * count :][: step * count]
            )
        ]

    def _rescore(self, sources: Sequence[Tokens], written: list[Tokens]) -> list[float]:
        count, inputs = len(written) // len(sources), self._inputs(sources)
        target = self._tokenised(text_target=self.detokenise(written))
        labels = target.input_ids.masked_fill(target.attention_mask == 0, IGNORED)
        with self._inference():
            memory = self._model.get_encoder()(**inputs).last_hidden_state
            logits = self._model(
                encoder_outputs=(memory.repeat_interleave(count, 0),),
                attention_mask=inputs.attention_mask.repeat_interleave(count, 0),
                labels=labels,
            ).logits
        losses = F.cross_entropy(logits.flatten(0, 1).float(), labels.flatten(), reduction="none")
        counted = target.attention_mask.bool()
        if self._target_code is not None:  # it is given, and its cost would favour long candidates
            counted &= labels != self._target_code
        return (-(losses.view_as(labels) * counted).sum(1) / counted.sum(1)).tolist()

    def _decode(self, sources: Sequence[Tokens], method: Method) -> list[Tokens]:
        return self._generate(sources, method, whole_beam=False)

    def _decode_scored(
        self, sources: Sequence[Tokens], method: Method
    ) -> list[list[Scored[Tokens]]]:
        written = self._generate(sources, method, whole_beam=True)
        return rank_candidates(written, self.rescore(sources, written), len(sources))

    def _generate(
        self, sources: Sequence[Tokens], method: Method, whole_beam: bool
    ) -> list[Tokens]:
        assert isinstance(method, Beam)
        inputs = self._inputs(sources)
        with self._inference():
            output = self._model.generate(
                **inputs,
                num_beams=method.size,
                num_return_sequences=method.size if whole_beam else 1,
                do_sample=False,
                max_new_tokens=min(2 * inputs.input_ids.size(1) + 10, self._positions - 1),
                **self._start,
            )
        if self._target_code is not None:  # not every tokenizer counts it as special
            output = output.masked_fill(output == self._target_code, self._tokenizer.pad_token_id)
        lines = self._tokenizer.batch_decode(output, skip_special_tokens=True)
        encoded = self.vocabulary.encode([" ".join(line.split()) for line in lines])
        return [tokens[:-1] for tokens in encoded]

    def _inputs(self, sources: Sequence[Tokens]) -> Any:
        return self._tokenised(text=[self._prefix + line for line in self.detokenise(sources)])

    def _tokenised(self, **lines: list[str]) -> Any:
        most = min(self._tokenizer.model_max_length, self._positions)
        encoded = self._tokenizer(
            **lines, padding=True, truncation=True, max_length=most, return_tensors="pt"
        )
        return encoded.to(self._model.device)

    @contextmanager
    def _inference(self) -> Iterator[None]:
        """In fp32 whatever the student trains in: T5 and its kin overflow in fp16."""
        with torch.inference_mode(), torch.autocast(self._model.device.type, enabled=False):
            yield

    def _batch_tokens(self, method: Method) -> int:
        return 512 if self._model.device.type == "cpu" else 4096


def _load(folder: Path) -> Any:
    try:
        # The kind of attention is given, because a configuration could name a kernel to fetch.
        model, found = import_transformers().AutoModelForSeq2SeqLM.from_pretrained(
            folder,
            dtype=torch.float32,
            attn_implementation="eager",
            output_loading_info=True,
            **SAFE_LOAD_KWARGS,
        )
    except Exception as error:
        problem = summarise_error(error)
    else:
        if not found["missing_keys"]:
            return model
        problem = f"{min(found['missing_keys'])} is missing"
    raise InputError(f"The weights of teacher.path do not load ({problem}). Fetch them again.")
