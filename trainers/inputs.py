"""The files that a recipe names, read and checked: its corpora, and any teacher that it brings."""

import logging
import random
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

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
from trainers.data.settings import NON_TEXT_SOURCE_KEYS, DataConfig, ParallelFiles
from trainers.data.text import ExternalModel, LoadedText, error_context
from trainers.data.vocabulary import EOS
from trainers.errors import InputError
from trainers.external_models import StartFiles, resolve_external_teacher, resolve_start_model
from trainers.model_files import ModelFiles
from trainers.objectives import Objective

READING_KEYS = ("data.columns", "data.quoting", "data.encoding", "data.images", "data.features")


def read_recipe_corpora(recipe: Recipe, variants: Sequence[Recipe] = ()) -> LoadedText:
    """`variants` are the other recipes that will be trained on the same files, as in a search."""
    teacher, start = resolve_external_models([recipe, *variants])
    if (data := recipe.data) != "demo" and not data.is_text:
        if not data.source_path:
            keys = " and ".join(f"data.{key}" for key in NON_TEXT_SOURCE_KEYS[data.source])
            raise InputError(f"data.source is {data.source}, so give {keys} too.")
        return load_captions(data, start)
    return load_text(
        recipe.data, teacher, recipe.pretrain.corpora if recipe.pretrain else (), start
    )


def resolve_external_models(
    recipes: Sequence[Recipe],
) -> tuple[ExternalModel | None, StartFiles | None]:
    """The models of `teacher.path` and `start_from`, checked against each of the recipes."""
    with error_context("teacher.path"):
        teacher = resolve_external_teacher(recipes)
    with error_context("start_from"):
        return teacher, resolve_start_model(recipes)


@buffering_pipes()
def read_evaluation_corpus(
    own: DataConfig, tokenizer: str, paths: Sequence[Path], overrides: Sequence[str]
) -> tuple[list[str], list[Sequence[str]]]:
    """The sources of one corpus, or of the first of several files, and the references of each."""
    files = ParallelFiles(source=paths[0], target=tuple(paths[1:])) if paths[1:] else paths[0]
    section = own.model_dump(
        include={"source", "target", "columns", *chain(*NON_TEXT_SOURCE_KEYS.values())}
    )
    asked = RecipeFile(Path("The command line"), {"data": section})
    for assignment in overrides:
        if assignment.partition("=")[0].strip() not in READING_KEYS:
            raise InputError(f"--set {assignment}: only {', '.join(READING_KEYS)} apply here.")
        asked.override(assignment)
    data = asked.validate(
        DataConfig, asked.values["data"] | {"train": Path(), "test": files}, ["data"]
    )
    # The model's own columns are those of another file, so the text decides wherever it can.
    is_inherited = data.columns and "data.columns" not in asked.overridden
    with error_context("The text to score"):
        found = None
        if is_inherited and data.is_text and can_identify_both(data):
            with suppress(InputError):
                found = _scored_pairs(data.model_copy(update={"columns": None}))
        pairs, notes = found or _scored_pairs(data)
    references = [pair[1] for pair in pairs]
    if warning := comparability_warning(
        references, tokenizer, "score with `sacrebleu --tokenize {}`"
    ):
        notes.warn(warning)
    notes.log()
    return [pair[0] for pair in pairs], [pair[1:] for pair in pairs]


def _scored_pairs(data: DataConfig) -> tuple[list[tuple[str, ...]], Notes]:
    notes = Notes()
    if not data.is_text:
        pairs = references_by_path(data, notes)
    else:
        pairs = list(map(row_to_example, read_split(data, "test", notes)))
    summarise_pairs(pairs, Counter())  # which refuses an empty one
    return pairs, notes


def sample_source_sentences(model: ModelFiles, count: int) -> tuple[list[str], str]:
    """Sources to compare two forms of a model on, and what they are, in words."""
    data = model.data()
    with suppress(InputError):  # the folder may have been moved away from its corpus
        pairs = (
            demo_pairs("valid")
            if data is DEMO
            else read_split(data, "valid" if data.valid else "train", notes=Notes())
        )
        if sources := [str(pair[0]) for pair in islice(pairs, count)]:
            return sources, "its corpus"
    generator, vocabulary = random.Random(0), model.vocabulary
    tokens = range(EOS + 1, len(vocabulary))
    made_up = (generator.choices(tokens, k=generator.randint(1, 20)) for _ in range(count))
    return vocabulary.decode(made_up), "random subwords, since its corpus is not here,"


@buffering_pipes()
def read_translations(path: Path, count: int) -> list[str]:
    """Another system's, a line for each of so many sentences."""
    lines = [line.strip() for line in read_lines(path)]
    if len(lines) < count or any(lines[count:]):
        raise InputError(
            f"{path} has {len(lines):,} lines, and there are {count:,} sentences to score. It "
            "needs a translation of each, in order."
        )
    return lines[:count]


FAR_OFF = 1.25
SAMPLED_PAIRS = 2000
WARNED_UNFIT_SHARE = 0.02
REFUSED_UNFIT_SHARE = 0.5

log = logging.getLogger(__name__)


def check_length_settings(recipes: Iterable[Recipe], dataset: Dataset) -> None:
    """Warn of settings that suit the corpus badly. Refuse if no recipe could learn most of it."""
    recipes, found = [recipe.effective() for recipe in recipes], dataset.corpus.length_ratio
    asked = recipes[0].decoding.length_ratio
    if asked != "auto" and max(asked / found, found / asked) > FAR_OFF:
        log.warning(
            f"decoding.length_ratio is {asked:g}, but the corpus has {found:.2f} target tokens "
            "for each source token, so translations will have the wrong length. Set it to auto."
        )
    shares = _unfit_shares(recipes, dataset)
    worst = max(shares, key=shares.__getitem__, default=None)
    if not worst or shares[worst] <= WARNED_UNFIT_SHARE:
        return
    problem = f"{shares[worst]:.0%} of the pairs have too long a target for {worst.name}"
    if all(map(_trains_built_in_objective, recipes)) and min(shares.values()) > REFUSED_UNFIT_SHARE:
        raise InputError(f"{problem}, and could not be learnt. {worst.unfit_remedy}")
    log.warning(f"{problem}, and will not be learnt. {worst.unfit_remedy}")


def _unfit_shares(recipes: Iterable[Recipe], dataset: Dataset) -> dict[Objective, float]:
    checked = filter(_trains_built_in_objective, recipes)
    objectives = {recipe.curriculum.chosen_objective() for recipe in checked}
    return {objective: _unfit_share(objective, dataset.corpus) for objective in objectives}


def _trains_built_in_objective(recipe: Recipe) -> bool:
    """A plugin's layout may fail, which is left for its trial to report."""
    return recipe.schedule.trains(N) and not recipe.curriculum.chosen_objective().source_digest


def _unfit_share(objective: Objective, corpus: Corpus) -> float:
    pairs, width = corpus.strided_indices(SAMPLED_PAIRS), len(corpus.pairs_by_length)
    fits = objective.layout(*(corpus.padded(pairs, side, width) for side in (SOURCE, TARGET))).fits
    return 0 if fits is None else float(1 - fits.mean())
