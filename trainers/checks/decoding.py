"""Checks that each decoding method gives the same hypotheses on the device as on the CPU.

NAT and SAT are non- and semi-autoregressive decoding. NPD is noisy parallel decoding, in which a
teacher rescores candidates of several lengths.
"""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import NamedTuple

import torch

from trainers.checks import CheckFailed, CheckResult, require, run_check
from trainers.checks.graphs import GRAPHS_REMEDY, graphs_skip_reason
from trainers.checks.numerics import NUMERICS_REMEDY, with_objective
from trainers.checks.synthetic import vector_source
from trainers.config.decoding import nat_method
from trainers.config.recipe import Recipe
from trainers.data.dataset import Dataset
from trainers.data.sources.base import TEXT_SOURCE, Source
from trainers.decoding.methods import SAT, Beam, Method
from trainers.decoding.text import Scored
from trainers.decoding.translator import Translator
from trainers.model.capture import replay_single_sentences
from trainers.model.transformer import Transformer, new_transformer
from trainers.objectives import OBJECTIVES
from trainers.training.runtime import Runtime

NUM_SENTENCES = 12
MAX_MISMATCHES = 2
"""The number of hypotheses that may differ: even in fp32, rounding can flip a near tie."""
SCORE_TOLERANCE = {"fp32": 0.02, "bf16": 0.1, "fp16": 0.1}


class DecodingInputs(NamedTuple):
    """The lines that a check translates, and the `source` that encodes them as text or vectors."""

    source: Source
    lines: list[str]
    capture_lines: list[str]
    """Different lines of the same lengths, on which CUDA graphs are captured."""


def decoding_checks(recipe: Recipe, dataset: Dataset, runtime: Runtime) -> Iterator[CheckResult]:
    """Check decoding with each objective and each method, eagerly and from CUDA graphs."""
    npd = replace(nat_method(recipe.effective()), candidates=3)
    text = text_inputs(dataset)
    cases: dict[str, tuple[Recipe, Method, DecodingInputs]] = {}
    for name in OBJECTIVES:
        variant = with_objective(recipe, name).effective()
        cases[name] = variant, replace(nat_method(variant), candidates=1), text
    cases["NPD"] = recipe, npd, text
    cases["SAT"] = recipe, SAT(2), text
    cases["beam"] = recipe, Beam(4), text
    cases["vectors"] = recipe, npd, vector_inputs()
    for name, (variant, method, inputs) in cases.items():
        arguments = variant, dataset, inputs, method, runtime
        yield run_check(f"decoding {name}", partial(check_decoding, *arguments), NUMERICS_REMEDY)
        if runtime.graphed:
            yield run_check(
                f"decoding {name} from graphs",
                partial(check_graphed_decoding, *arguments),
                GRAPHS_REMEDY,
            )
    if not runtime.graphed:
        yield CheckResult("decoding from graphs", True, graphs_skip_reason(runtime), skipped=True)


def text_inputs(dataset: Dataset) -> DecodingInputs:
    lines = dataset.held_out("valid")[0][:NUM_SENTENCES]
    capture_lines = [" ".join(reversed(line.split())) for line in lines]
    return DecodingInputs(TEXT_SOURCE, lines, capture_lines)


def vector_inputs() -> DecodingInputs:
    names = [str(index) for index in range(2 * NUM_SENTENCES)]
    return DecodingInputs(vector_source(), names[:NUM_SENTENCES], names[NUM_SENTENCES:])


def check_decoding(
    recipe: Recipe, dataset: Dataset, inputs: DecodingInputs, method: Method, runtime: Runtime
) -> str:
    """Compare batched decoding on the device with sentence-by-sentence decoding on the CPU.

    It runs in fp32, as scoring does, and in the training precision, as distillation and validation
    do.
    """
    cpu_translator, device_translator = _translators(recipe, dataset, inputs.source, runtime.device)
    expected = _decode(cpu_translator, inputs.lines, method)
    details = [
        _compare_hypotheses(_decode(device_translator, inputs.lines, method), expected, "fp32")
    ]
    if runtime.precision != "fp32":
        with runtime.autocast():
            hypotheses = _decode(device_translator, inputs.lines, method)
        details.append(_compare_hypotheses(hypotheses, expected, runtime.precision))
    return f"a batch on {runtime.device} against single sentences on CPU: {'; '.join(details)}"


def check_graphed_decoding(
    recipe: Recipe, dataset: Dataset, inputs: DecodingInputs, method: Method, runtime: Runtime
) -> str:
    """Capture CUDA graphs on some lines, replay them on others, and compare with the CPU."""
    cpu_translator, device_translator = _translators(recipe, dataset, inputs.source, runtime.device)
    device_translator.batch_size = 1
    graphed_functions = replay_single_sentences(device_translator.model)
    for _ in range(2):  # a shape is captured when it comes for the second time
        _decode(device_translator, inputs.capture_lines, method)
    hypotheses = _decode(device_translator, inputs.lines, method)
    for function in graphed_functions:
        if function.failure:
            raise CheckFailed(f"no graph was captured: {function.failure}")
    return _compare_hypotheses(hypotheses, _decode(cpu_translator, inputs.lines, method), "fp32")


def _translators(
    recipe: Recipe, dataset: Dataset, source: Source, device: torch.device
) -> tuple[Translator, Translator]:
    """Return a CPU translator with batch size 1 and a device translator, with equal weights.

    Each uses its own model as the teacher that rescores candidates.
    """

    def translator(model: Transformer, batch_size: int | None) -> Translator:
        settings = dataset.vocabulary, dataset.corpus.length_ratio, dataset.max_length
        teacher = Translator(model, *settings, source=source)
        return Translator(model, *settings, teacher, batch_size, source=source)

    model = _random_model(recipe, len(dataset.vocabulary), source)
    return translator(model, 1), translator(deepcopy(model).to(device), None)


@torch.no_grad()
def _random_model(recipe: Recipe, vocab_size: int, source: Source) -> Transformer:
    """Return a random model whose output depends on every layer.

    A freshly initialised model would just copy its input, and so hide a faulty layer.
    """
    config = recipe.student_model.model_copy(update={"zero_start": False})
    model = new_transformer(config, vocab_size, source)
    generator = torch.Generator().manual_seed(0)
    for name, weights in model.named_parameters():
        if name.endswith("output.weight"):
            weights.mul_(8)
        elif name.startswith("head") and weights.dim() == 2:  # zeros would make every choice a tie
            weights.normal_(std=0.03, generator=generator)
    return model


def _decode(translator: Translator, lines: list[str], method: Method) -> list[Scored[str]]:
    """Return the best hypothesis for each line, with its score."""
    return [best for (best,) in translator.translate_nbest(lines, method, 1)]


def _compare_hypotheses(
    actual: list[Scored[str]], expected: list[Scored[str]], precision: str
) -> str:
    """Describe how two lists of (text, score) differ, and raise CheckFailed if by too much.

    Half precision flips so many ties of a random model that only its scores are compared.
    """
    pairs = list(zip(actual, expected, strict=True))
    mismatches = sum(text != expected_text for (text, _), (expected_text, _) in pairs)
    error = fmean(abs(score - expected_score) for (_, score), (_, expected_score) in pairs)
    scores_agree = error < SCORE_TOLERANCE[precision]
    if precision != "fp32":
        return require(scores_agree, f"in {precision}, scores differ by {error:.3f}")
    return require(
        mismatches <= MAX_MISMATCHES and scores_agree,
        f"in fp32, {mismatches} of {len(pairs)} translations differ, and scores by {error:.3f}",
    )
