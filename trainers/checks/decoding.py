"""Whether each way of decoding writes on the device what it writes on the CPU."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from functools import partial
from statistics import fmean

import torch

from trainers.checks.check import Check, Failed, Skipped, checked, require
from trainers.checks.numerics import TRY_PLAINER, why_no_graphs, with_objective
from trainers.config.recipe import Recipe
from trainers.data.dataset import Dataset
from trainers.decoding.methods import SAT, Beam, Method
from trainers.decoding.replay import replay_single_sentences
from trainers.decoding.text import Scored
from trainers.decoding.translator import Translator
from trainers.model.transformer import Transformer
from trainers.objectives import OBJECTIVES
from trainers.training.runtime import Runtime

SENTENCES = 12
MOST_DIFFERENT = 2
"""Even in fp32, rounding may settle a near tie the other way."""
SCORE_GAP = {"fp32": 0.02, "bf16": 0.1, "fp16": 0.1}


def decoding_checks(recipe: Recipe, dataset: Dataset, runtime: Runtime) -> Iterator[Check]:
    npd = replace(recipe.effective().nat_decoding(), candidates=3)
    ways: dict[str, tuple[Recipe, Method]] = {}
    for name in OBJECTIVES:
        own = with_objective(recipe, name).effective()
        ways[name] = own, replace(own.nat_decoding(), candidates=1)
    ways |= {"NPD": (recipe, npd), "SAT": (recipe, SAT(2)), "beam": (recipe, Beam(4))}
    for name, (own, method) in ways.items():
        agree = partial(translations_agree, own, dataset, method, runtime)
        yield checked(f"decoding {name}", agree, TRY_PLAINER)
    replayed = partial(replays, recipe, dataset, npd, runtime)
    yield checked("decoding from graphs", replayed, "Set CURRICULUM_SEARCH_GRAPHS=no.")


def translations_agree(recipe: Recipe, dataset: Dataset, method: Method, runtime: Runtime) -> str:
    """Scores are made in fp32. Distillation and validation use the precision of training."""
    plain, fast = _translators(recipe, dataset, runtime.device)
    expected = _best(plain, dataset, method)
    findings = [_compared(_best(fast, dataset, method), expected, "fp32")]
    if runtime.precision != "fp32":
        with runtime.autocast():
            findings.append(_compared(_best(fast, dataset, method), expected, runtime.precision))
    return f"a batch on {runtime.device} against single sentences on CPU: {'; '.join(findings)}"


def replays(recipe: Recipe, dataset: Dataset, method: Method, runtime: Runtime) -> str:
    if not runtime.graphed:
        raise Skipped(why_no_graphs(runtime))
    plain, fast = _translators(recipe, dataset, runtime.device)
    fast.batch_size, functions = 1, replay_single_sentences(fast.model)
    for _ in range(3):  # a shape is seen, then captured, and then replayed after the others
        found = _best(fast, dataset, method)
    if failure := next((function.failure for function in functions if function.failure), None):
        raise Failed(failure)
    return _compared(found, _best(plain, dataset, method), "fp32")


def _translators(
    recipe: Recipe, dataset: Dataset, device: torch.device
) -> tuple[Translator, Translator]:
    """One on the CPU for single sentences, and one on the device. Each is its own teacher."""

    def translator(model: Transformer, batch_size: int | None) -> Translator:
        settings = dataset.vocabulary, dataset.corpus.length_ratio, dataset.max_length
        return Translator(model, *settings, Translator(model, *settings), batch_size)

    model = _random_model(recipe, len(dataset.vocabulary))
    return translator(model, 1), translator(deepcopy(model).to(device), None)


@torch.no_grad()
def _random_model(recipe: Recipe, vocab_size: int) -> Transformer:
    """A new model copies its input whatever its layers do. This one depends on all of them."""
    config = recipe.student_model.model_copy(update={"zero_start": False})
    model, generator = Transformer(config, vocab_size), torch.Generator().manual_seed(0)
    for name, weights in model.named_parameters():
        if name.endswith("output.weight"):
            weights.mul_(8)
        elif name.startswith("head") and weights.dim() == 2:  # zeros would make every choice a tie
            weights.normal_(std=0.03, generator=generator)
    return model


def _best(translator: Translator, dataset: Dataset, method: Method) -> list[Scored[str]]:
    lines = dataset.held_out("valid")[0][:SENTENCES]
    return [best for (best,) in translator.best_few(lines, method, 1)]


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
