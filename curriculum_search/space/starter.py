"""The starter space: a search space sized to a corpus and the hardware by rules of thumb."""

import io
import json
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

TEMPLATE_PATH = Path(__file__).with_name("starter.yaml")
FRONT_TEMPLATE_PATH = Path(__file__).with_name("starter_front.yaml")
FRONT_SIZE_FACTORS = (1, 0.75, 0.5)
"""The widths of the students in a search of the front, relative to the teacher's."""
DEFAULT_TRIALS = 20
STUDENT_EPOCHS = 4
TEACHER_EPOCHS = 8
MAX_EPOCHS_WITHOUT_DROPOUT = 12
BYTES_PER_TOKEN = 4


@dataclass(frozen=True)
class Preset:
    """The model size and training hyperparameters for one class of corpus and hardware."""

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
    min_steps: int
    max_steps: int

    def size(self, factor: float) -> dict[str, int]:
        """Return the widths and heads of a model that is narrower by `factor`."""
        return {key: round(factor * getattr(self, key)) for key in ("d_model", "d_hidden", "heads")}


CPU_PRESET = Preset(128, 256, 2, 4, 0.0, 1024, 0.01, 0.02, 0.0, 4000, 400, 1600)
GPU_PRESETS = {
    0: Preset(256, 512, 3, 4, 0.2, 4096, 0.005, 0.01, 0.1, 6000, 4000, 8000),
    100_000: Preset(256, 256, 6, 4, 0.1, 4096, 0.005, 0.01, 0.05, 10_000, 16_000, 48_000),
    1_000_000: Preset(512, 512, 6, 8, 0.1, 16_384, 0.003, 0.005, 0.05, 32_000, 48_000, 96_000),
}
"""The presets by minimum corpus size in pairs. The larger two are the paper's for IWSLT and WMT."""


def rate_for_width(key: str, rate: float, width_factor: float) -> float:
    """Return the learning rate of a dotted key for a model that is `width_factor` times as wide.

    Rates are inversely proportional to the width, as in the presets. Narrowing raises none above
    that of the narrowest preset.
    """
    ceiling = getattr(CPU_PRESET, key.rpartition(".")[2])
    return min(rate / width_factor, max(rate, ceiling))


@dataclass(frozen=True)
class Starter:
    """The space that `run --train` and `init` pick for a corpus."""

    requested: RecipeFile
    """The user's settings, from `command_line_settings`. They override every choice made here."""
    text: LoadedText
    """The corpus, with the vocabulary size that was picked for it."""
    gpu: bool
    size: Preset
    """The model size and hyperparameters picked for the corpus and the hardware."""
    steps: int
    """The total training steps of each trial."""
    trials: int = DEFAULT_TRIALS

    @classmethod
    def read(cls, requested: RecipeFile, gpu: bool) -> Self:
        """Read the requested corpus, and pick the model, the vocabulary and the steps for it."""
        # A copy, so that the space that is written names its plugins and does not hold them.
        recipe = Space(replace(requested, values=dict(requested.values))).typical.recipe
        text = read_recipe_corpora(recipe)
        num_pairs = text.splits["train"]["pairs"]
        thresholds_met = [min_pairs for min_pairs in GPU_PRESETS if min_pairs <= num_pairs]
        preset = GPU_PRESETS[max(thresholds_met)] if gpu else CPU_PRESET
        steps = 400 * round(STUDENT_EPOCHS * _steps_per_epoch(text, preset) / 400)
        steps = min(max(steps, preset.min_steps), preset.max_steps)
        starter = cls(requested, _with_vocabulary(text, preset.vocab_size), gpu, preset, steps)
        if starter.has_user_steps:
            return replace(starter, steps=recipe.curriculum.schedule().steps)
        return starter

    @property
    def has_user_steps(self) -> bool:
        """Whether the user has set `curriculum.total_steps`."""
        return "total_steps" in (self.requested.values.get("curriculum") or {})

    def resized(self, steps: int, trials: int) -> Self:
        """Return a copy of another size. The phases, the warm-up and the teacher follow `steps`."""
        return replace(self, steps=steps, trials=trials)

    def space(self) -> Space:
        """Return the space that `write` would save."""
        values = RecipeFile.parse(_dump_yaml(self._filled_template()), Path()).values
        file = replace(self.requested, path=Path(study_name(self.requested)), values=values)
        return Space(file, is_shipped=True)

    def write(self, path: Path) -> None:
        """Write the space as YAML. Data under the file's folder gets relative paths."""
        values = deepcopy(self._filled_template())
        folder_prefix = f"{path.parent.resolve()}{os.sep}"
        auxiliary_corpora = (values.get("pretrain") or {}).get("corpora", ())
        for corpus in (values["data"], *auxiliary_corpora):
            for key in DATA_PATH_KEYS:
                if corpus.get(key):
                    corpus[key] = _strip_prefix(corpus[key], folder_prefix)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(_dump_yaml(values))

    def explanation(self) -> str:
        """Return a message that gives the corpus's size and the settings picked for it."""
        text = self.text
        recipe = self.space().typical.recipe
        model = recipe.model
        valid_origin = "for validation" if text.data.valid else "held out of it for validation"
        vocabulary = text.vocab or f"{text.data.vocab_size:,} subwords"
        size = f"{model.layers} + {model.layers} layers of width {model.d_model}"
        if value_at(self.requested.values, "search.cost"):
            size = f"students of several sizes, up to width {model.d_model}"
        return (
            f"The corpus has {text.splits['train']['pairs']:,} pairs for training and "
            f"{len(text.held_out['valid']):,} {valid_origin}.\n"
            f"For that on {'a GPU' if self.gpu else 'CPU'}: {size}, {vocabulary}, "
            f"{recipe.curriculum.schedule().steps:,} steps of {recipe.training.batch_tokens:,} "
            f"tokens, and BLEU with the tokenizer {text.bleu_tokenizer}."
        )

    def _filled_template(self) -> Any:
        """Return the filled-in template, with its comments, overlaid with the user's settings."""
        user_values = self.requested.values
        template = FRONT_TEMPLATE_PATH if value_at(user_values, "search.cost") else TEMPLATE_PATH
        values = YAML().load(template.read_text("utf-8").format(**self._template_fields()))
        _drop_superseded_keys(values, user_values)
        for name, section in user_values.items():
            if isinstance(section, dict) and name in values:
                values[name].update(section)
            else:
                values[name] = section
        for key in self.requested.overridden:
            section, _, name = key.rpartition(".")
            if value_at(user_values, key) is None:  # `--set key=null` removes the key
                (value_at(values, section) or {}).pop(name, None)
        for key in [key for key, value in values["data"].items() if value is None]:
            del values["data"][key]
        return values

    def _template_fields(self) -> dict[str, Any]:
        """Return the value of each placeholder in the template."""
        text = self.text
        preset = self.size
        steps = self.steps
        # Students start from the teacher and learn its translations, so on a large corpus a step
        # of the teacher's is worth more than a step of each trial's.
        epoch_steps = _steps_per_epoch(text, preset)
        teacher_steps = round(TEACHER_EPOCHS * epoch_steps / 100) * 100
        teacher_steps = min(max(teacher_steps, steps * 5 // 2), steps * 10)
        overfits = teacher_steps > MAX_EPOCHS_WITHOUT_DROPOUT * epoch_steps
        return asdict(preset) | {
            "vocab_size": text.data.vocab_size,
            "bleu_tokenizer": text.bleu_tokenizer,
            "dropouts": [preset.dropout, round(preset.dropout + 0.1, 1)],
            "learning_rates": [preset.learning_rate, preset.learning_rate / 2],
            "muon_rates": [preset.muon_rate, preset.muon_rate / 2],
            # A teacher that the user brings need not have the student's size.
            "starts": "[false]" if text.teacher else "[true, false]",
            "starts_from_teacher": "false" if text.teacher else "true",
            "sizes": json.dumps([preset.size(factor) for factor in FRONT_SIZE_FACTORS]).replace(
                '"', ""
            ),
            "encoder_depths": sorted({preset.layers, -(-preset.layers // 2)}, reverse=True),
            "decoder_depths": sorted({1, 2, preset.layers}),
            "steps": steps,
            "teacher_steps": teacher_steps,
            "teacher_dropout": max(preset.dropout, 0.1) if overfits else preset.dropout,
            "warmup_steps": min(max(steps // 40, 1), 500),
            "trials": self.trials,
            "version": FORMAT_VERSION,
        }


def _drop_superseded_keys(template: Any, user_values: dict[str, Any]) -> None:
    """Remove from the template, in place, the keys that would contradict the user's settings."""
    for section in ("model", "training"):
        for key, value in (user_values.get(section) or {}).items():
            if not isinstance(value, dict):  # the teacher follows a value that is not a range
                template["teacher"].get(section, {}).pop(key, None)
    # A size that the user has set takes the place of the alternatives.
    if {"d_model", "d_hidden", "heads"} & (user_values.get("model") or {}).keys():
        template["model"].pop("choice", None)
    for user_key, template_key in MUTUALLY_EXCLUSIVE_KEYS:
        if user_key in (user_values.get("curriculum") or {}):
            template["curriculum"].pop(template_key, None)


def _strip_prefix(paths: Any, prefix: str) -> Any:
    """Remove a prefix from a path, or from every path in nested lists and dicts."""
    if isinstance(paths, dict):
        return {key: _strip_prefix(item, prefix) for key, item in paths.items()}
    if isinstance(paths, list):
        return [_strip_prefix(item, prefix) for item in paths]
    return paths.removeprefix(prefix)


def _steps_per_epoch(text: LoadedText, preset: Preset) -> float:
    """Estimate the batches in the training corpus from the lengths of the validation pairs."""
    lengths = [max(len(side.encode()) for side in pair) for pair in text.held_out["valid"]]
    tokens = text.splits["train"]["pairs"] * sum(lengths) / len(lengths) / BYTES_PER_TOKEN
    return tokens / preset.batch_tokens


def _with_vocabulary(text: LoadedText, preferred_size: int) -> LoadedText:
    """Train a vocabulary that the text can fill, unless the user has given one or its size.

    It has at least as much room for merges as for characters.
    """
    if text.vocab or "vocab_size" in text.data.model_fields_set:
        return text
    num_characters = len(set().union(*islice(text.vocabulary_sample(), 200_000)))
    num_pairs = sum(text.splits[name]["pairs"] for name in ("train", *text.auxiliary))
    return text.with_vocabulary(max(min(preferred_size, num_pairs // 2), 256 + 2 * num_characters))


def command_line_settings(
    data: dict[str, Any], folder: Path, overrides: Sequence[str]
) -> RecipeFile:
    """Return the user's flags and `key=value` overrides as an in-memory recipe file.

    `data` is the `data` section as the flags give it, with paths relative to `folder`.
    """
    requested = RecipeFile(Path("The command line"), {"data": dict(data)})
    for assignment in overrides:
        requested.override(assignment)
    # `--set search.trials=null` leaves the number to the starter.
    if value_at(requested.values, "search.trials") is None:
        requested.overridden[:] = [key for key in requested.overridden if key != "search.trials"]
    make_paths_absolute(requested, folder, Path())
    return requested


def study_name(requested: RecipeFile) -> str:
    """Return the language pair as a name that is safe in paths, such as `de-en`."""
    section = requested.values.get("data")
    languages = section if isinstance(section, dict) else DEMO.model_dump()
    return re.sub(r"[^\w-]", "_", f"{languages.get('source')}-{languages.get('target')}")


def _dump_yaml(values: Any) -> bytes:
    yaml = YAML()
    buffer = io.BytesIO()
    yaml.width = 1000
    yaml.dump(values, buffer)
    return buffer.getvalue()
