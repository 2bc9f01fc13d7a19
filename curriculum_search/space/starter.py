"""A first space for a corpus, sized to it and to the hardware. These sizes are rules of thumb."""

import io
import os
import re
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, Self

from ruamel.yaml import YAML

from curriculum_search.space.space import Space
from trainers.config.curriculum import MUTUALLY_EXCLUSIVE_KEYS
from trainers.config.file import DATA_PATH_KEYS, RecipeFile, make_paths_absolute, value_at
from trainers.config.recipe import FORMAT_VERSION
from trainers.data.demo import DEMO
from trainers.data.text import LoadedText
from trainers.inputs import read_recipe_corpora

TEMPLATE = Path(__file__).with_name("starter.yaml")
DEFAULT_TRIALS = 20
EPOCHS, TEACHER_EPOCHS = 4, 8
EPOCHS_WITHOUT_DROPOUT = 12
BYTES_PER_TOKEN = 4


@dataclass(frozen=True)
class Size:
    d_model: int
    d_hidden: int
    layers: int
    heads: int
    dropout: float
    batch_tokens: int
    learning_rate: float
    muon_rate: float
    weight_decay: float
    vocab_size: int
    least_steps: int
    most_steps: int


ON_CPU = Size(128, 256, 2, 4, 0.0, 1024, 0.01, 0.02, 0.0, 4000, 400, 1600)
ON_GPU = {  # by the pairs that each needs; the larger two are the paper's for IWSLT and WMT
    0: Size(256, 512, 3, 4, 0.2, 4096, 0.005, 0.01, 0.1, 6000, 4000, 8000),
    100_000: Size(256, 256, 6, 4, 0.1, 4096, 0.005, 0.01, 0.05, 10_000, 16_000, 48_000),
    1_000_000: Size(512, 512, 6, 8, 0.1, 16_384, 0.003, 0.005, 0.05, 32_000, 48_000, 96_000),
}


@dataclass(frozen=True)
class Starter:
    """The space that `run --train` and `init` pick for a corpus."""

    requested: RecipeFile
    """What the user has set, from `command_line`. It takes precedence over every choice here."""
    text: LoadedText
    """The corpus, with the vocabulary size that was picked for it."""
    gpu: bool
    size: Size
    steps: int
    trials: int = DEFAULT_TRIALS

    @classmethod
    def read(cls, requested: RecipeFile, gpu: bool) -> Self:
        """Read the requested corpus, and pick the model, the vocabulary and the steps for it."""
        # A copy, so that the space that is written names its plugins and does not hold them.
        recipe = Space(replace(requested, values=dict(requested.values))).typical.recipe
        text = read_recipe_corpora(recipe)
        pairs = text.splits["train"]["pairs"]
        size = ON_GPU[max(least for least in ON_GPU if least <= pairs)] if gpu else ON_CPU
        steps = 400 * round(EPOCHS * _steps_per_epoch(text, size) / 400)
        steps = min(max(steps, size.least_steps), size.most_steps)
        starter = cls(requested, _with_vocabulary(text, size.vocab_size), gpu, size, steps)
        if starter.has_user_steps:
            return replace(starter, steps=recipe.curriculum.schedule().steps)
        return starter

    @property
    def has_user_steps(self) -> bool:
        return "total_steps" in (self.requested.values.get("curriculum") or {})

    def resized(self, steps: int, trials: int) -> Self:
        """Return a copy of another size. The phases, the warm-up and the teacher follow `steps`."""
        return replace(self, steps=steps, trials=trials)

    def space(self) -> Space:
        values = RecipeFile.parse(_dumped(self._filled()), Path()).values
        file = replace(self.requested, path=Path(study_name(self.requested)), values=values)
        return Space(file, is_shipped=True)

    def write(self, path: Path) -> None:
        """Write the space. Data under the file's folder gets relative paths."""
        values, inside = deepcopy(self._filled()), f"{path.parent.resolve()}{os.sep}"

        def shortened(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: shortened(item) for key, item in value.items()}
            return (
                [*map(shortened, value)] if isinstance(value, list) else value.removeprefix(inside)
            )

        for corpus in (values["data"], *(values.get("pretrain") or {}).get("corpora", ())):
            corpus.update(
                {key: shortened(corpus[key]) for key in DATA_PATH_KEYS if corpus.get(key)}
            )
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(_dumped(values))

    def explanation(self) -> str:
        """What was found, and what was picked for it."""
        text, recipe = self.text, self.space().typical.recipe
        data, model, valid = text.data, recipe.model, text.held_out["valid"]
        held = "for validation" if data.valid else "held out of it for validation"
        vocabulary = text.vocab or f"{text.data.vocab_size:,} subwords"
        return (
            f"The corpus has {text.splits['train']['pairs']:,} pairs for training and "
            f"{len(valid):,} {held}.\n"
            f"For that on {'a GPU' if self.gpu else 'CPU'}: {model.layers} + {model.layers} "
            f"layers of width {model.d_model}, {vocabulary}, {recipe.curriculum.schedule().steps:,}"
            f" steps of {recipe.training.batch_tokens:,} tokens, and BLEU with the tokenizer "
            f"{text.bleu_tokenizer}."
        )

    def _filled(self) -> Any:
        """The template with our choices, and over them the user's. It keeps its comments."""
        asked = self.requested.values
        values = YAML().load(TEMPLATE.read_text("utf-8").format(**self._choices()))
        for section in ("model", "training"):  # the teacher follows a value that the user fixes
            own = asked.get(section) or {}
            for key in (key for key in own if not isinstance(own[key], dict)):
                values["teacher"].get(section, {}).pop(key, None)
        for own, ours in MUTUALLY_EXCLUSIVE_KEYS:
            if own in (asked.get("curriculum") or {}):
                values["curriculum"].pop(ours, None)
        for name, section in asked.items():
            if isinstance(section, dict) and name in values:
                values[name].update(section)
            else:
                values[name] = section
        for key in self.requested.overridden:
            section, _, name = key.rpartition(".")
            if value_at(asked, key) is None:
                (value_at(values, section) or {}).pop(name, None)
        for key in [key for key, value in values["data"].items() if value is None]:
            del values["data"][key]
        return values

    def _choices(self) -> dict[str, Any]:
        text, size, steps = self.text, self.size, self.steps
        # Students start from the teacher and learn its translations, so on a large corpus a step
        # of the teacher's is worth more than a step of each trial's.
        epoch_steps = _steps_per_epoch(text, size)
        least, most = steps * 5 // 2, steps * 10
        teacher_steps = min(max(round(TEACHER_EPOCHS * epoch_steps / 100) * 100, least), most)
        overfits = teacher_steps > EPOCHS_WITHOUT_DROPOUT * epoch_steps
        return asdict(size) | {
            "vocab_size": text.data.vocab_size,
            "bleu_tokenizer": text.bleu_tokenizer,
            "dropouts": [size.dropout, round(size.dropout + 0.1, 1)],
            "learning_rates": [size.learning_rate, size.learning_rate / 2],
            "muon_rates": [size.muon_rate, size.muon_rate / 2],
            # A teacher that the user brings need not have the student's size.
            "starts": "[false]" if text.teacher else "[true, false]",
            "steps": steps,
            "teacher_steps": teacher_steps,
            "teacher_dropout": max(size.dropout, 0.1 * overfits),
            "warmup_steps": min(max(steps // 40, 1), 500),
            "trials": self.trials,
            "version": FORMAT_VERSION,
        }


def _steps_per_epoch(text: LoadedText, size: Size) -> float:
    """Estimate the batches in the training corpus from the lengths of the validation pairs."""
    lengths = [max(len(side.encode()) for side in pair) for pair in text.held_out["valid"]]
    tokens = text.splits["train"]["pairs"] * sum(lengths) / len(lengths) / BYTES_PER_TOKEN
    return tokens / size.batch_tokens


def _with_vocabulary(text: LoadedText, preferred_size: int) -> LoadedText:
    """Train a vocabulary that the text can fill, unless the user has given one or its size.

    It has at least as much room for merges as for characters.
    """
    if text.vocab or "vocab_size" in text.data.model_fields_set:
        return text
    characters = len(set().union(*islice(text.vocabulary_sample(), 200_000)))
    pairs = sum(text.splits[name]["pairs"] for name in ("train", *text.auxiliary))
    return text.with_vocabulary(max(min(preferred_size, pairs // 2), 256 + 2 * characters))


def command_line_settings(
    data: dict[str, Any], folder: Path, overrides: Sequence[str]
) -> RecipeFile:
    """`data` is that section as the flags give it, with paths relative to `folder`."""
    asked = RecipeFile(Path("The command line"), {"data": dict(data)})
    for assignment in overrides:
        asked.override(assignment)
    if value_at(asked.values, "search.trials") is None:  # `null` leaves the number to the starter
        asked.overridden[:] = [key for key in asked.overridden if key != "search.trials"]
    make_paths_absolute(asked, folder, Path())
    return asked


def study_name(asked: RecipeFile) -> str:
    section = asked.values.get("data")
    sides = section if isinstance(section, dict) else DEMO.model_dump()
    return re.sub(r"[^\w-]", "_", f"{sides.get('source')}-{sides.get('target')}")


def _dumped(values: Any) -> bytes:
    yaml, written = YAML(), io.BytesIO()
    yaml.width = 1000
    yaml.dump(values, written)
    return written.getvalue()
