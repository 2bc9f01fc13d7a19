"""The settings of an exported recipe that belong to its corpus, for when `--set` gives another."""

from trainers.config.file import RecipeFile, value_at
from trainers.config.recipe import Recipe
from trainers.data.locate import locate
from trainers.data.settings import DataConfig
from trainers.data.text import error_context
from trainers.files import cache_folder

LANGUAGE_KEYS = ("data.source", "data.target")
SPLIT_KEYS = ("data.train", "data.valid", "data.test")
LANGUAGE_PAIR_KEYS = (
    *("data.distilled", "data.vocab", "data.vectors", "data.monolingual"),
    *("teacher.path", "teacher.prompt"),
)
"""The inputs that suit one pair of languages."""
CORPUS_FILE_KEYS = (
    *("data.valid", "data.test", "data.columns", "data.quoting", "data.encoding"),
    *("data.images", "data.image_encoder", "data.features"),
)
"""The other splits of a corpus, and how its files are read."""
REUSABLE_KEYS = (
    *("data.valid", "data.test", "data.columns", "data.images", "data.features", "data.vocab"),
    *("data.monolingual", "data.sample_tokens", "pretrain.corpora", "teacher.path", "start_from"),
)
"""The inputs that may suit another training corpus, which only the user can tell."""
UNDIGESTED_KEYS = ("vocab_size", "target_output", "bleu_tokenizer")
"""The keys of `data` on which no digest depends."""


def has_other_corpus(original: RecipeFile, changed: RecipeFile) -> bool:
    """Return whether the training corpus or its languages differ."""
    return _differ(original, changed, "data.train", *LANGUAGE_KEYS)


def outdated_keys(original: RecipeFile, changed: RecipeFile) -> list[str]:
    """Return the keys whose values in `original` cannot suit the inputs of `changed`."""
    has_other_text = _differ(original, changed, "data.train")
    has_other_languages = _differ(original, changed, *LANGUAGE_KEYS)
    keys = []
    if _digested_inputs(original) != _digested_inputs(changed):
        keys.append("data.digests")
    if has_other_text:
        keys.append("data.distilled")
    if has_other_languages:
        keys += LANGUAGE_PAIR_KEYS
    if has_other_text and has_other_languages:
        keys += CORPUS_FILE_KEYS
    if _differ(original, changed, "data.target"):
        keys.append("data.bleu_tokenizer")
    if _differ(original, changed, "teacher.path"):
        keys.append("teacher.prompt")
    defaults = {f"data.{name}": field.default for name, field in DataConfig.model_fields.items()}
    return [key for key in keys if value_at(original.values, key) != defaults.get(key)]


def check_corpora_exist(recipe: Recipe) -> None:
    """Raise InputError if a split's text is missing and cannot be downloaded. None is read."""
    data = recipe.data
    if data == "demo" or not data.is_text:
        return
    for split in ("train", "valid", *data.test_splits):
        for files in data.corpora(split):
            is_download = str(files).startswith(str(cache_folder().resolve()))
            if not is_download:
                with error_context(f"data.{split}"):
                    locate(files, data, split)


def _differ(original: RecipeFile, changed: RecipeFile, *keys: str) -> bool:
    return any(value_at(original.values, key) != value_at(changed.values, key) for key in keys)


def _digested_inputs(file: RecipeFile) -> list[object]:
    """Return the values on which `data.digests` depends."""
    data = file.values.get("data")
    if isinstance(data, dict):
        data = {name: value for name, value in data.items() if name not in UNDIGESTED_KEYS}
    other_keys = ("pretrain.corpora", "teacher.path", "teacher.prompt", "start_from")
    return [data, *(value_at(file.values, key) for key in other_keys)]
