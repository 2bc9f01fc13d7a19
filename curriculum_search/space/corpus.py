"""Reading a search space's corpus, and checking it against the space's recipes.

External models, which `start_from` and `teacher.path` name, are read and checked with the corpus.
"""

from curriculum_search.space.sample import flattened
from curriculum_search.space.space import Space
from curriculum_search.space.spec import StudySpec
from trainers import inputs
from trainers.config.recipe import Recipe
from trainers.data.text import LoadedText, error_context


def read_text(space: Space) -> LoadedText:
    """Read a space's corpus. Errors name the space's file."""
    with error_context(str(space.file.path), None):
        return inputs.read_recipe_corpora(space.typical.recipe, _recipes_to_check(space))


def reuse_text(text: LoadedText, space: Space) -> LoadedText:
    """Return `text` if it is the space's corpus and external models, or else read those.

    `text` must have been read with the space's auxiliary corpora and its BLEU tokenizer.
    """
    recipe = space.typical.recipe
    with error_context(str(space.file.path), None):
        models = inputs.resolve_external_models([recipe, *_recipes_to_check(space)])
    digests = [model.digest for model in models if model]
    has_same_models = digests == [model.digest for model in text.given.values()]
    data = text.data.model_copy(update={"bleu_tokenizer": text.bleu_tokenizer})
    return text if has_same_models and data == recipe.data else read_text(space)


def check_text(space: Space) -> LoadedText:
    """Read a space's corpus, and log any warnings."""
    require_libraries(space)
    text = read_text(space)
    text.notes.log_warnings()
    return text


def check_texts(spec: StudySpec) -> list[LoadedText]:
    """Return the corpus of each of `spec.spaces`, checking that their scores are comparable."""
    texts_by_input: dict[tuple[str, bool], LoadedText] = {}
    texts = []
    first_path = spec.space.file.path
    for space in spec.spaces:
        recipe = space.typical.recipe
        teacher = recipe.teacher
        input_paths = repr(
            (recipe.data, recipe.start_from, teacher.path, teacher.prompt, recipe.pretrain)
        )
        # A text that has the teacher of `start_from` also serves recipes that need none.
        needs_start_teacher = bool(recipe.start_from) and recipe.needs_teacher
        text = texts_by_input.get((input_paths, True)) or texts_by_input.get(
            (input_paths, needs_start_teacher)
        )
        if text:
            require_libraries(space)
            with error_context(str(space.file.path), None):
                inputs.resolve_external_models([recipe])
        else:
            text = texts_by_input[input_paths, needs_start_teacher] = check_text(space)
        texts.append(text)
        if text.digests["valid"] != texts[0].digests["valid"]:
            problem = f"{first_path} has another validation text. Give them the same data.valid"
            raise space.file.error("data", problem)
        if text.bleu_tokenizer != texts[0].bleu_tokenizer:
            problem = f"{first_path} has another, so their BLEU would not compare. Make them equal"
            raise space.file.error("data.bleu_tokenizer", problem)
    return texts


def require_libraries(space: Space) -> None:
    """Raise if a sample or a baseline needs an optional library that is not installed."""
    overrides = (dict(flattened(settings)) for settings in space.search.custom_baselines.values())
    for sample in (*space.distinct_samples, *map(space.typical.overridden, overrides)):
        for artefact in sample.graph.prerequisites:
            artefact.require_libraries()


def _recipes_to_check(space: Space) -> list[Recipe]:
    """Return the recipes that the models of `start_from` and `teacher.path` have to suit.

    They are the recipes of each sample, and of the baselines that it would get if it scored best.
    """
    if not (space.typical.recipe.start_from or space.typical.recipe.teacher.path):
        return []
    samples = []
    for sample in (space.typical, *space.initial_samples, *space.distinct_samples):
        samples.append(sample)
        if space.search.built_in_baselines and sample.recipe.curriculum.stages:
            samples.append(sample.rescheduled({}))  # which may distil where the stages do not
        samples += [space.custom_baseline(name, sample) for name in space.search.custom_baselines]
    return [sample.recipe for sample in samples]
