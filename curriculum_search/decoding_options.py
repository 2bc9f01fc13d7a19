"""A model's folder, and the options of `translate`, `evaluate` and `Model.translate`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from trainers.config.sections import MAX_CANDIDATES
from trainers.decoding.methods import NAT, SAT, Beam, Method
from trainers.errors import InputError
from trainers.model_files import CONVERTED_FILE

if TYPE_CHECKING:
    from trainers.deployment.converted import ConvertedModel
    from trainers.model_folder import ModelFolder

MOST_BEAM = 64


def open_model(
    folder: Path, trust_plugins: bool, threads: int | None = None, device: str | None = None
) -> ModelFolder | ConvertedModel:
    """Each kind imports only what it runs on."""
    if (folder / CONVERTED_FILE).exists():
        from trainers.deployment.converted import ConvertedModel

        if device not in (None, "cpu"):
            raise InputError(f"{folder} is a converted model, which runs on CPU. Leave out device.")
        return ConvertedModel(folder, threads)
    from trainers.model_folder import ModelFolder

    return ModelFolder(folder, trust_plugins, threads, device)


def decoding_method(
    model: ModelFolder | ConvertedModel,
    npd: int | None = None,
    teacher: bool = False,
    k: int | str | None = None,
    dedup: bool | None = None,
    iterations: int | str | None = None,
    beam: int | None = None,
) -> Method:
    """The model's recipe decides whatever the options leave open."""
    if npd is not None and npd not in range(1, MAX_CANDIDATES + 1):
        raise InputError(f"--npd is {npd}. Give a whole number from 1 to {MAX_CANDIDATES}.")
    if npd and npd % 2 == 0 and model.guesses_length:
        raise InputError(f"--npd counts 2B + 1 lengths, so it is odd, from 1 to 99. Not {npd}.")
    group = _number("--k", k, 1024, "N")
    passes = _number("--iterations", iterations, 100, "adaptive")
    if beam is not None and beam not in range(1, MOST_BEAM + 1):
        raise InputError(f"--beam is {beam}. Give a whole number from 1 to {MOST_BEAM}.")
    if sum([teacher or bool(beam), bool(group), (npd, iterations) != (None, None) or k == "N"]) > 1:
        raise InputError(
            "--teacher/--beam, --k and --npd/--iterations are different ways of decoding. Give one."
        )
    if iterations is not None and passes != 1 and not model.rewrites:
        raise InputError(
            f"--iterations needs a model that has learnt to rewrite its output, and "
            f"{model.folder} has not. Train one with curriculum.objective: refinement."
        )
    own = model.default_decoding()
    if teacher or beam:
        return Beam(beam or model.beam, not teacher and isinstance(own, SAT) and own.k == 1)
    if isinstance(own, SAT) and k != "N":
        if (npd or 1, iterations or 1) != (1, 1):
            raise InputError(
                f"{model.folder} writes {own.k} at a time, and --npd and --iterations are for "
                "k = N. Leave them out."
            )
        group = group or own.k
    if group:
        is_own = isinstance(own, SAT) and own.k == group
        return SAT(group, is_own and own.dedup if dedup is None else dedup)
    default = model.nat_decoding(None if iterations is None else passes or "adaptive")
    return replace(
        default,
        candidates=npd or default.candidates,
        dedup=default.dedup if dedup is None else dedup,
    )


def widen_for_nbest(count: int, method: Method, npd: int | None) -> Method:
    """The method, widened to write `count` translations of each sentence."""
    match method:
        case Beam(size):
            return replace(method, size=max(size, count))
        case NAT(candidates) if count > candidates and npd is None:
            return replace(method, candidates=count | 1)
    if count > getattr(method, "candidates", 1):
        raise InputError(
            f"--nbest {count} needs as many candidates: raise --npd, or use --teacher."
        )
    return method


def _number(option: str, value: int | str | None, most: int, word: str) -> int | None:
    """None for no value, and for the word that may stand in a number's place."""
    if value in (None, word):
        return None
    if not (str(value).isdecimal() and 1 <= int(str(value)) <= most):
        raise InputError(f"{option} is '{value}'. Give a whole number from 1 to {most}, or {word}.")
    return int(str(value))
