"""A Hugging Face encoder-decoder model as the teacher, for distillation and for rescoring."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

from trainers.data.language_codes import Languages, resolve_language_codes
from trainers.data.sources.base import TEXT_SOURCE, Source
from trainers.data.vocabulary import Vocabulary
from trainers.decoding.methods import Beam, Method
from trainers.decoding.npd import Teacher, rank_candidates
from trainers.decoding.sequences import Tokens
from trainers.decoding.text import Scored
from trainers.environment import SAFE_LOAD_KWARGS
from trainers.errors import InputError, summarise_error
from trainers.teachers.hugging_face_files import import_transformers

IGNORE_INDEX = -100
DEFAULT_MAX_POSITIONS = 1_000_000


class HuggingFaceTranslator(Teacher):
    """A teacher that takes and returns the student's token ids.

    The model has its own vocabulary, so tokens are converted through text, which is lossless.
    """

    def __init__(
        self,
        folder: Path,
        prompt: str | None,
        languages: Languages,
        vocabulary: Vocabulary,
        max_length: int,
        device: torch.device,
        source: Source = TEXT_SOURCE,
        batch_size: int | None = None,
    ) -> None:
        self.vocabulary = vocabulary
        self.max_length = max_length
        self.source = source
        self.batch_size = batch_size
        self._prefix = f"{prompt.rstrip()} " if prompt else ""
        transformers = import_transformers()
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **SAFE_LOAD_KWARGS)
        self._model = _load_model(folder).to(device)
        self._max_positions: int = getattr(
            self._model.config, "max_position_embeddings", DEFAULT_MAX_POSITIONS
        )
        self._target_language_id: int | None = None
        self._generate_kwargs: dict[str, int | None] = {}
        match resolve_language_codes(self._tokenizer, languages, prompt):
            case (None, tag):
                self._prefix = f"{tag} {self._prefix}"
            case (source_code, target_code):
                self._set_languages(source_code, target_code)

    def _set_languages(self, source: str | None, target: str) -> None:
        """Give a multilingual tokenizer its language codes, and force the target's in decoding."""
        self._tokenizer.src_lang = source
        self._tokenizer.tgt_lang = target
        # An empty target is the language code and EOS, in an order that depends on the model.
        first_id, last_id = self._tokenizer(text_target="").input_ids
        is_code_last = first_id == self._tokenizer.eos_token_id
        self._target_language_id = last_id if is_code_last else first_id
        # The first mBART starts decoding from the code. The others emit it as their first token.
        starts_from_code = is_code_last and self._model.config.model_type == "mbart"
        keyword = "decoder_start_token_id" if starts_from_code else "forced_bos_token_id"
        self._generate_kwargs = {keyword: self._target_language_id}

    def rescore(self, sources: Sequence[Tokens], hypotheses: list[Tokens]) -> list[float]:
        """Return each hypothesis's mean log-probability per token. Each source has equally many.

        The batches are small, since the model's vocabulary may be many times the student's.
        """
        per_source = len(hypotheses) // len(sources)
        max_length = max(map(len, hypotheses)) + 1
        batch_size = max(self._batch_tokens(Beam(per_source)) // (per_source * max_length), 1)
        scores = []
        for start in range(0, len(sources), batch_size):
            end = start + batch_size
            batch_hypotheses = hypotheses[start * per_source : end * per_source]
            scores += self._rescore_batch(sources[start:end], batch_hypotheses)
        return scores

    def _rescore_batch(self, sources: Sequence[Tokens], hypotheses: list[Tokens]) -> list[float]:
        """Score the hypotheses by teacher forcing, encoding each source only once."""
        per_source = len(hypotheses) // len(sources)
        inputs = self._source_inputs(sources)
        target = self._tokenise(text_target=self.vocabulary.decode(hypotheses))
        labels = target.input_ids.masked_fill(target.attention_mask == 0, IGNORE_INDEX)
        with self._inference():
            memory = self._model.get_encoder()(**inputs).last_hidden_state
            logits = self._model(
                encoder_outputs=(memory.repeat_interleave(per_source, 0),),
                attention_mask=inputs.attention_mask.repeat_interleave(per_source, 0),
                labels=labels,
            ).logits
        losses = F.cross_entropy(logits.flatten(0, 1).float(), labels.flatten(), reduction="none")
        is_scored = target.attention_mask.bool()
        # The language code is forced, and its cost would favour long hypotheses.
        if self._target_language_id is not None:
            is_scored &= labels != self._target_language_id
        return (-(losses.view_as(labels) * is_scored).sum(1) / is_scored.sum(1)).tolist()

    def _decode(self, sources: Sequence[Tokens], method: Method) -> list[Tokens]:
        return self._generate(sources, method, return_all_beams=False)

    def _decode_scored(
        self, sources: Sequence[Tokens], method: Method
    ) -> list[list[Scored[Tokens]]]:
        hypotheses = self._generate(sources, method, return_all_beams=True)
        return rank_candidates(hypotheses, self.rescore(sources, hypotheses), len(sources))

    def _generate(
        self, sources: Sequence[Tokens], method: Method, return_all_beams: bool
    ) -> list[Tokens]:
        """Run beam search, and return the hypotheses as the student's token ids, without EOS."""
        assert isinstance(method, Beam)
        inputs = self._source_inputs(sources)
        with self._inference():
            output = self._model.generate(
                **inputs,
                num_beams=method.size,
                num_return_sequences=method.size if return_all_beams else 1,
                do_sample=False,
                max_new_tokens=min(2 * inputs.input_ids.size(1) + 10, self._max_positions - 1),
                **self._generate_kwargs,
            )
        if self._target_language_id is not None:  # not every tokenizer counts it as special
            output = output.masked_fill(
                output == self._target_language_id, self._tokenizer.pad_token_id
            )
        lines = self._tokenizer.batch_decode(output, skip_special_tokens=True)
        encoded = self.vocabulary.encode_targets([" ".join(line.split()) for line in lines])
        return [tokens[:-1] for tokens in encoded]

    def _source_inputs(self, sources: Sequence[Tokens]) -> Any:
        """Convert the student's token ids to the model's encoder inputs, with the prompt."""
        return self._tokenise(
            text=[self._prefix + line for line in self.vocabulary.decode(sources)]
        )

    def _tokenise(self, **lines: list[str]) -> Any:
        """Tokenise `text` or `text_target` into a padded batch on the model's device."""
        max_length = min(self._tokenizer.model_max_length, self._max_positions)
        encoded = self._tokenizer(
            **lines, padding=True, truncation=True, max_length=max_length, return_tensors="pt"
        )
        return encoded.to(self._model.device)

    @contextmanager
    def _inference(self) -> Iterator[None]:
        """Disable gradients and autocast, since T5 and similar models overflow in fp16."""
        with torch.inference_mode(), torch.autocast(self._model.device.type, enabled=False):
            yield

    def _batch_tokens(self, method: Method) -> int:
        """Return the token budget of one batch."""
        return 512 if self._model.device.type == "cpu" else 4096


def _load_model(folder: Path) -> Any:
    """Load a seq2seq model in fp32, raising InputError if any weight is unreadable or missing."""
    try:
        # The kind of attention is given, because a configuration could name a kernel to fetch.
        model, loading_info = import_transformers().AutoModelForSeq2SeqLM.from_pretrained(
            folder,
            dtype=torch.float32,
            attn_implementation="eager",
            output_loading_info=True,
            **SAFE_LOAD_KWARGS,
        )
    except Exception as error:
        problem = summarise_error(error)
    else:
        if not loading_info["missing_keys"]:
            return model
        problem = f"{min(loading_info['missing_keys'])} is missing"
    raise InputError(f"The weights of teacher.path do not load ({problem}). Fetch them again.")
