"""Opening a model, and turning the options of `translate` and `evaluate` into a decoding method.

NAT decodes all tokens at once, SAT decodes k tokens at a time, and Beam is autoregressive. NPD
(noisy parallel decoding) is NAT with several candidates, among which the teacher chooses.
"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from trainers.config.sections import MAX_BEAM_SIZE, MAX_CANDIDATES
from trainers.decoding.methods import NAT, SAT, Beam, Method
from trainers.errors import InputError
from trainers.model_files import CONVERTED_FILE

if TYPE_CHECKING:
    from trainers.deployment.converted import ConvertedModel
    from trainers.model_folder import ModelFolder


def open_model(
    folder: Path, trust_plugins: bool, threads: int | None = None, device: str | None = None
) -> ModelFolder | ConvertedModel:
    """Open a trained or a converted (ONNX) model folder, importing only the runtime it needs."""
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
    """Validate the decoding options and return their method. The recipe supplies the defaults."""
    if npd is not None and npd not in range(1, MAX_CANDIDATES + 1):
        raise InputError(f"--npd is {npd}. Give a whole number from 1 to {MAX_CANDIDATES}.")
    if npd and npd % 2 == 0 and model.guesses_length:
        raise InputError(f"--npd counts 2B + 1 lengths, so it is odd, from 1 to 99. Not {npd}.")
    group_size = _parse_count("--k", k, 1024, "N")
    num_passes = _parse_count("--iterations", iterations, 100, "adaptive")
    if beam is not None and beam not in range(1, MAX_BEAM_SIZE + 1):
        raise InputError(f"--beam is {beam}. Give a whole number from 1 to {MAX_BEAM_SIZE}.")
    wants_beam = teacher or bool(beam)
    wants_sat = bool(group_size)
    wants_nat = npd is not None or iterations is not None or k == "N"
    if [wants_beam, wants_sat, wants_nat].count(True) > 1:
        raise InputError(
            "--teacher/--beam, --k and --npd/--iterations are different ways of decoding. Give one."
        )
    if iterations is not None and num_passes != 1 and not model.rewrites:
        raise InputError(
            f"--iterations needs a model that has learnt to rewrite its output, and "
            f"{model.folder} has not. Train one with curriculum.objective: refinement."
        )
    recipe_method = model.default_decoding()
    if isinstance(recipe_method, Beam):
        if not (wants_beam or wants_sat or wants_nat):
            return recipe_method
        recipe_method = SAT(1)
    recipe_sat = recipe_method if isinstance(recipe_method, SAT) else None
    if wants_beam:
        student_is_autoregressive = recipe_sat is not None and recipe_sat.k == 1
        return Beam(beam or model.beam, uses_student=student_is_autoregressive and not teacher)
    if recipe_sat and k != "N":
        if (npd or 1) != 1 or (iterations or 1) != 1:
            raise InputError(
                f"{model.folder} writes {recipe_sat.k} at a time, and --npd and --iterations are "
                "for k = N. Leave them out."
            )
        group_size = group_size or recipe_sat.k
    if group_size:
        default_dedup = recipe_sat is not None and recipe_sat.k == group_size and recipe_sat.dedup
        return SAT(group_size, default_dedup if dedup is None else dedup)
    default_nat = model.nat_decoding(None if iterations is None else num_passes or "adaptive")
    return replace(
        default_nat,
        candidates=npd or default_nat.candidates,
        dedup=default_nat.dedup if dedup is None else dedup,
    )


def widen_for_nbest(nbest: int, method: Method, npd: int | None) -> Method:
    """Return `method` with a beam, or NPD candidates, wide enough for `nbest` hypotheses.

    An explicit `npd` is never raised.
    """
    match method:
        case Beam(size):
            return replace(method, size=max(size, nbest))
        case NAT(candidates) if nbest > candidates and npd is None:
            return replace(method, candidates=nbest | 1)  # rounded up to an odd number of lengths
    if nbest > getattr(method, "candidates", 1):
        raise InputError(
            f"--nbest {nbest} needs as many candidates: raise --npd, or use --teacher."
        )
    return method


def _parse_count(option: str, value: int | str | None, maximum: int, keyword: str) -> int | None:
    """Return an option's value as a number from 1 to `maximum`, or None if unset or `keyword`."""
    if value in (None, keyword):
        return None
    if not (str(value).isdecimal() and 1 <= int(str(value)) <= maximum):
        raise InputError(
            f"{option} is '{value}'. Give a whole number from 1 to {maximum}, or {keyword}."
        )
    return int(str(value))
