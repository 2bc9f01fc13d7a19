"""The options of `translate`, `evaluate` and `Model.translate`, as a way of decoding."""

from dataclasses import replace

from trainers.decoding.translator import SAT, Beam, Method
from trainers.errors import InputError
from trainers.pipeline.evaluation import nat_decoding
from trainers.pipeline.model_folder import ModelFolder


def decoding_method(
    model: ModelFolder,
    npd: int | None,
    teacher: bool,
    k: int | str | None,
    dedup: bool | None,
    iterations: int | str | None,
) -> Method:
    """The model's recipe decides whatever the options leave open."""
    if npd is not None and npd not in range(1, 100, 2):
        raise InputError(f"--npd counts 2B + 1 lengths, so it is odd, from 1 to 99. Not {npd}.")
    group = _number("--k", k, 1024, "N")
    passes = _number("--iterations", iterations, 100, "adaptive")
    if sum([teacher, bool(group), (npd, iterations) != (None, None) or k == "N"]) > 1:
        raise InputError(
            "--teacher, --k and --npd/--iterations are different ways of decoding. Give one."
        )
    if (
        iterations is not None
        and passes != 1
        and not model.recipe.has_effect("decoding.iterations")
    ):
        raise InputError(
            f"--iterations needs a model that has learnt to rewrite its output, and "
            f"{model.folder} has not. Train one with curriculum.objective: refinement."
        )
    if teacher:
        return Beam(model.recipe.teacher.beam)
    if group:
        return SAT(group)
    usual = nat_decoding(model.recipe, None if iterations is None else passes or "adaptive")
    return replace(
        usual, candidates=npd or usual.candidates, dedup=usual.dedup if dedup is None else dedup
    )


def _number(option: str, value: int | str | None, most: int, word: str) -> int | None:
    """None for no value, and for the word that may stand in a number's place."""
    if value in (None, word):
        return None
    if not (str(value).isdecimal() and 1 <= int(str(value)) <= most):
        raise InputError(f"{option} is '{value}'. Give a whole number from 1 to {most}, or {word}.")
    return int(str(value))
