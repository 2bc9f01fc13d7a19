"""Reading and checking the user's input files: corpora, external models and translations."""

import logging
import random
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from trainers.config.file import RecipeFile
from trainers.config.recipe import Recipe
from trainers.curriculum.schedule import N
from trainers.data.bleu_tokenizers import comparability_warning
from trainers.data.captions import load_captions, references_by_path
from trainers.data.checks import Notes
from trainers.data.corpus import SOURCE, TARGET, Corpus
from trainers.data.dataset import Dataset
from trainers.data.demo import DEMO, demo_pairs
from trainers.data.identification import can_identify_both
from trainers.data.lines import buffering_pipes, read_lines
from trainers.data.loading import load_text
from trainers.data.pairs import read_split, row_to_example, summarise_pairs
from trainers.data.settings import NON_TEXT_SOURCE_KEYS, DataConfig, ParallelFiles, Split
from trainers.data.text import ExternalModel, LoadedText, error_context
from trainers.data.vocabulary import EOS
from trainers.errors import InputError
from trainers.external_models import StartFiles, resolve_external_teacher, resolve_start_model
from trainers.model_files import ModelFiles
from trainers.objectives import Objective

READING_KEYS = ("data.columns", "data.quoting", "data.encoding", "data.images", "data.features")
"""The settings that may be overridden when reading a corpus for evaluation."""
MAX_LENGTH_RATIO_FACTOR = 1.25
"""The factor by which `decoding.length_ratio` may differ from the corpus's without a warning."""
NUM_SAMPLED_PAIRS = 2000
# A pair is "unfit" if its target needs more decoder positions than the objective gives it.
UNFIT_SHARE_TO_WARN = 0.02
UNFIT_SHARE_TO_REFUSE = 0.5

log = logging.getLogger(__name__)


def read_recipe_corpora(recipe: Recipe, variants: Sequence[Recipe] = ()) -> LoadedText:
    """Read and check the recipe's corpora, of text or captions, and any external models.

    `variants` are the other recipes that will be trained on the same files, as in a search.
    """
    teacher, start = resolve_external_models([recipe, *variants])
    data = recipe.data
    if data != "demo" and not data.is_text:
        if not data.source_path:
            keys = " and ".join(f"data.{key}" for key in NON_TEXT_SOURCE_KEYS[data.source])
            raise InputError(f"data.source is {data.source}, so give {keys} too.")
        return load_captions(data, start)
    return load_text(data, teacher, recipe.pretrain.corpora if recipe.pretrain else (), start)


def resolve_external_models(
    recipes: Sequence[Recipe],
) -> tuple[ExternalModel | None, StartFiles | None]:
    """Return the models at `teacher.path` and `start_from`, checked against every recipe."""
    with error_context("teacher.path"):
        teacher = resolve_external_teacher(recipes)
    with error_context("start_from"):
        return teacher, resolve_start_model(recipes)


@buffering_pipes()
def read_evaluation_corpus(
    model_data: DataConfig, tokenizer: str, paths: Sequence[Path], overrides: Sequence[str]
) -> tuple[list[str], list[Sequence[str]]]:
    """Return the sources of a test corpus, and each source's references.

    `paths` is one parallel corpus, or a source file followed by reference files. They are read with
    the model's own data settings, `model_data`, as changed by the `key=value` strings `overrides`.
    """
    files = ParallelFiles(source=paths[0], target=tuple(paths[1:])) if paths[1:] else paths[0]
    inherited_keys = {"source", "target", "columns", *chain(*NON_TEXT_SOURCE_KEYS.values())}
    settings = RecipeFile(
        Path("The command line"), {"data": model_data.model_dump(include=inherited_keys)}
    )
    for assignment in overrides:
        if assignment.partition("=")[0].strip() not in READING_KEYS:
            raise InputError(f"--set {assignment}: only {', '.join(READING_KEYS)} apply here.")
        settings.override(assignment)
    data = settings.validate(
        DataConfig, settings.values["data"] | {"train": Path(), "test": files}, ["data"]
    )
    # Inherited columns describe another file, so language identification is tried first.
    inherits_columns = data.columns and "data.columns" not in settings.overridden
    with error_context("The text to score"):
        detected = None
        if inherits_columns and data.is_text and can_identify_both(data):
            with suppress(InputError):
                detected = _read_test_examples(data.model_copy(update={"columns": None}))
        examples, notes = detected or _read_test_examples(data)
    references = [example[1] for example in examples]
    warning = comparability_warning(references, tokenizer, "score with `sacrebleu --tokenize {}`")
    if warning:
        notes.warn(warning)
    notes.log_infos()
    notes.log_warnings()
    return [example[0] for example in examples], [example[1:] for example in examples]


def _read_test_examples(data: DataConfig) -> tuple[list[tuple[str, ...]], Notes]:
    """Return the test split as (source, *references) tuples, and the reader's warnings."""
    notes = Notes()
    if data.is_text:
        examples = list(map(row_to_example, read_split(data, "test", notes)))
    else:
        examples = references_by_path(data, notes)
    summarise_pairs(examples, Counter())  # raises InputError for an empty corpus
    return examples, notes


class ConversionSample(NamedTuple):
    """Sentences on which to check a converted model."""

    sources: list[str]
    references: list[list[str]] | None
    origin: str
    """A phrase that says where they come from."""


def conversion_sample(model: ModelFiles, count: int) -> ConversionSample:
    """Return sentences of the model's corpus if it can be read, and random subwords otherwise."""
    data = model.data()
    split: Split = "valid" if data.valid else "train"
    with suppress(InputError):  # the folder may have been moved away from its corpus
        rows = demo_pairs("valid") if data is DEMO else read_split(data, split, notes=Notes())
        pairs = [pair for pair in islice(rows, count) if all(pair)]
        if pairs:
            sources = [str(pair[0]) for pair in pairs]
            return ConversionSample(sources, [[str(pair[1])] for pair in pairs], "its corpus")
    rng = random.Random(0)
    token_ids = range(EOS + 1, len(model.vocabulary))
    sentences = (rng.choices(token_ids, k=rng.randint(1, 20)) for _ in range(count))
    origin = "random subwords, since its corpus is not here,"
    return ConversionSample(model.vocabulary.decode(sentences), None, origin)


@buffering_pipes()
def read_translations(path: Path, count: int) -> list[str]:
    """Return another system's `count` translations, one per line. Extra lines must be blank."""
    lines = [line.strip() for line in read_lines(path)]
    if len(lines) < count or any(lines[count:]):
        raise InputError(
            f"{path} has {len(lines):,} lines, and there are {count:,} sentences to score. It "
            "needs a translation of each, in order."
        )
    return lines[:count]


def check_length_settings(recipes: Iterable[Recipe], dataset: Dataset) -> None:
    """Warn if the length ratio, or an objective's decoder length, suits the data badly.

    Raise InputError if most targets are too long for the objective of every recipe.
    """
    recipes = [recipe.effective() for recipe in recipes]
    measured = dataset.corpus.length_ratio
    configured = recipes[0].decoding.length_ratio
    if (
        configured != "auto"
        and max(configured / measured, measured / configured) > MAX_LENGTH_RATIO_FACTOR
    ):
        log.warning(
            f"decoding.length_ratio is {configured:g}, but the corpus has {measured:.2f} target "
            "tokens for each source token, so translations will have the wrong length. Set it to "
            "auto."
        )
    checkable = [recipe for recipe in recipes if _trains_built_in_objective(recipe)]
    objectives = {recipe.curriculum.chosen_objective() for recipe in checkable}
    shares = {objective: _unfit_share(objective, dataset.corpus) for objective in objectives}
    worst = max(shares, key=lambda objective: shares[objective], default=None)
    if not worst or shares[worst] <= UNFIT_SHARE_TO_WARN:
        return
    problem = f"{shares[worst]:.0%} of the pairs have too long a target for {worst.name}"
    if len(checkable) == len(recipes) and min(shares.values()) > UNFIT_SHARE_TO_REFUSE:
        raise InputError(f"{problem}, and could not be learnt. {worst.unfit_remedy}")
    log.warning(f"{problem}, and will not be learnt. {worst.unfit_remedy}")


def _trains_built_in_objective(recipe: Recipe) -> bool:
    """Return whether the recipe trains the non-autoregressive task (k = N) without a plugin.

    Only a plugin's objective has a `source_digest`. Its code may fail, which its trial should
    report.
    """
    return recipe.schedule.trains(N) and not recipe.curriculum.chosen_objective().source_digest


def _unfit_share(objective: Objective, corpus: Corpus) -> float:
    """Estimate the share of pairs whose target is too long for the objective's decoder."""
    indices = corpus.strided_indices(NUM_SAMPLED_PAIRS)
    width = len(corpus.pairs_by_length)
    source = corpus.padded(indices, SOURCE, width)
    target = corpus.padded(indices, TARGET, width)
    fits = objective.layout(source, target).fits
    return 0 if fits is None else float(1 - fits.mean())
