"""Whether each way of decoding writes on the device what it writes on the CPU."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import NamedTuple

import torch

from trainers.checks import CheckFailed, CheckResult, require, run_check
from trainers.checks.graphs import REMEDY, why_no_graphs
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

SENTENCES = 12
MOST_DIFFERENT = 2
"""Even in fp32, rounding may settle a near tie the other way."""
SCORE_GAP = {"fp32": 0.02, "bf16": 0.1, "fp16": 0.1}


class Sample(NamedTuple):
    """The lines that a check translates."""

    source: Source
    lines: list[str]
    decoys: list[str]
    """Different lines of the same lengths, on which graphs are captured."""


def decoding_checks(recipe: Recipe, dataset: Dataset, runtime: Runtime) -> Iterator[CheckResult]:
    npd = replace(nat_method(recipe.effective()), candidates=3)
    text = text_sample(dataset)
    cases: dict[str, tuple[Recipe, Method, Sample]] = {}
    for name in OBJECTIVES:
        variant = with_objective(recipe, name).effective()
        cases[name] = variant, replace(nat_method(variant), candidates=1), text
    cases["NPD"] = recipe, npd, text
    cases["SAT"] = recipe, SAT(2), text
    cases["beam"] = recipe, Beam(4), text
    cases["vectors"] = recipe, npd, vector_sample()
    for name, (variant, method, sample) in cases.items():
        arguments = variant, dataset, sample, method, runtime
        yield run_check(f"decoding {name}", partial(check_decoding, *arguments), NUMERICS_REMEDY)
        if runtime.graphed:
            yield run_check(
                f"decoding {name} from graphs", partial(check_graphed_decoding, *arguments), REMEDY
            )
    if not runtime.graphed:
        yield CheckResult("decoding from graphs", True, why_no_graphs(runtime), skipped=True)


def text_sample(dataset: Dataset) -> Sample:
    lines = dataset.held_out("valid")[0][:SENTENCES]
    decoys = [" ".join(reversed(line.split())) for line in lines]
    return Sample(TEXT_SOURCE, lines, decoys)


def vector_sample() -> Sample:
    names = [str(index) for index in range(2 * SENTENCES)]
    return Sample(vector_source(), names[:SENTENCES], names[SENTENCES:])


def check_decoding(
    recipe: Recipe, dataset: Dataset, sample: Sample, method: Method, runtime: Runtime
) -> str:
    """Scores are made in fp32. Distillation and validation use the precision of training."""
    plain, fast = _translators(recipe, dataset, sample.source, runtime.device)
    expected = _best(plain, sample.lines, method)
    findings = [_compared(_best(fast, sample.lines, method), expected, "fp32")]
    if runtime.precision != "fp32":
        with runtime.autocast():
            hypotheses = _best(fast, sample.lines, method)
        findings.append(_compared(hypotheses, expected, runtime.precision))
    return f"a batch on {runtime.device} against single sentences on CPU: {'; '.join(findings)}"


def check_graphed_decoding(
    recipe: Recipe, dataset: Dataset, sample: Sample, method: Method, runtime: Runtime
) -> str:
    """Capture graphs on the decoys, replay them on the lines, and compare with the CPU."""
    plain, fast = _translators(recipe, dataset, sample.source, runtime.device)
    fast.batch_size = 1
    functions = replay_single_sentences(fast.model)
    for _ in range(2):  # a shape is captured when it comes for the second time
        _best(fast, sample.decoys, method)
    hypotheses = _best(fast, sample.lines, method)
    for function in functions:
        if function.failure:
            raise CheckFailed(f"no graph was captured: {function.failure}")
    return _compared(hypotheses, _best(plain, sample.lines, method), "fp32")


def _translators(
    recipe: Recipe, dataset: Dataset, source: Source, device: torch.device
) -> tuple[Translator, Translator]:
    """One on the CPU for single sentences, and one on the device. Each is its own teacher."""

    def translator(model: Transformer, batch_size: int | None) -> Translator:
        settings = dataset.vocabulary, dataset.corpus.length_ratio, dataset.max_length
        teacher = Translator(model, *settings, source=source)
        return Translator(model, *settings, teacher, batch_size, source=source)

    model = _random_model(recipe, len(dataset.vocabulary), source)
    return translator(model, 1), translator(deepcopy(model).to(device), None)


@torch.no_grad()
def _random_model(recipe: Recipe, vocab_size: int, source: Source) -> Transformer:
    """A new model copies its input whatever its layers do. This one depends on all of them."""
    config = recipe.student_model.model_copy(update={"zero_start": False})
    model = new_transformer(config, vocab_size, source)
    generator = torch.Generator().manual_seed(0)
    for name, weights in model.named_parameters():
        if name.endswith("output.weight"):
            weights.mul_(8)
        elif name.startswith("head") and weights.dim() == 2:  # zeros would make every choice a tie
            weights.normal_(std=0.03, generator=generator)
    return model


def _best(translator: Translator, lines: list[str], method: Method) -> list[Scored[str]]:
    return [best for (best,) in translator.translate_nbest(lines, method, 1)]


def _compared(found: list[Scored[str]], expected: list[Scored[str]], precision: str) -> str:
    """Half precision breaks so many ties of a random model that only its scores are judged."""
    pairs = [*zip(found, expected, strict=True)]
    different = sum(one[0] != other[0] for one, other in pairs)
    gap = fmean(abs(one[1] - other[1]) for one, other in pairs)
    if precision != "fp32":
        return require(gap < SCORE_GAP[precision], f"in {precision}, scores differ by {gap:.3f}")
    return require(
        different <= MOST_DIFFERENT and gap < SCORE_GAP[precision],
        f"in fp32, {different} of {len(pairs)} translations differ, and scores by {gap:.3f}",
    )
