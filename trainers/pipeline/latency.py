"""A recipe's decoding speed as it would be deployed, measured before its model is trained.

A decoder does the same work whatever its weights, once its output length is fixed. So random
weights stand in for trained ones. A `Workspace` holds the prepared dataset and the artefact store.
"""

import math
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import torch

from trainers.config.decoding import decoding_method
from trainers.data.vocabulary import EOS
from trainers.decoding.methods import NAT, Beam, Method
from trainers.decoding.npd import Teacher
from trainers.decoding.text import TextTranslator
from trainers.decoding.timing import RelativeTimes, reference_seconds, time_against_reference
from trainers.decoding.translator import Translator
from trainers.deployment.converted import (
    NetworkTranslator,
    fastest_runtime,
    network_settings,
)
from trainers.deployment.export import export_network
from trainers.deployment.translate import open_network
from trainers.files import content_hash
from trainers.model.config import ModelConfig
from trainers.model.transformer import dataset_transformer
from trainers.pipeline.artefact import Workspace
from trainers.pipeline.evaluation import teacher_translator
from trainers.pipeline.models import ExternalTeacher
from trainers.pipeline.scores import Latency

MAX_SINGLE_SENTENCES = 50
MAX_BATCHED_SENTENCES = 160
CPU = torch.device("cpu")
REFERENCE_MODEL = ModelConfig(
    d_model=128, d_hidden=256, heads=4, encoder_layers=2, decoder_layers=1
)
"""The model that those in CTranslate2 are timed against, in turns."""

Batches = Sequence[Sequence[str]]


def measure_speed(latency: Latency, workspace: Workspace) -> dict[str, float]:
    """Return the record of a `Latency`: times from text to text, on one CPU thread.

    They are measured relative to a reference workload. The store keeps that workload's time on each
    kind of processor, so that models which were timed under different loads still compare.
    """
    sources = workspace.dataset.held_out("valid")[0]
    single_lines = _evenly_spaced(sources, MAX_SINGLE_SENTENCES)
    batched_lines = _evenly_spaced(sources, MAX_BATCHED_SENTENCES)
    with _one_core():
        time_batches = _batch_timer(latency, workspace)
        single = time_batches([[line] for line in single_lines])
        batched = time_batches([batched_lines])
        reference_key = f"latencies/{content_hash('reference', workspace.cpu_fingerprint)}"
        reference = workspace.store.record(reference_key, lambda: {"seconds": reference_seconds()})
    milliseconds = 1000 * reference["seconds"] * single.best
    return {
        "latency_ms": float(milliseconds.mean()),
        "latency_p95_ms": float(np.quantile(milliseconds, 0.95)),
        "latency_error": single.relative_error,
        "sentences_per_second": len(batched_lines) / float(reference["seconds"] * batched.best[0]),
        "throughput_error": batched.relative_error,
    }


def _evenly_spaced(lines: Sequence[str], max_count: int) -> Sequence[str]:
    return lines[:: math.ceil(len(lines) / max_count)]


def _batch_timer(latency: Latency, workspace: Workspace) -> Callable[[Batches], RelativeTimes]:
    """Return a function that times the student's translation of each batch of lines."""
    recipe = latency.student.recipe
    method = decoding_method(recipe)
    translator = _untrained_translator(latency.student.training_spec.model, latency, workspace)
    if fastest_runtime(recipe) != "ctranslate2":
        return partial(_time_batches, translator, method)
    reference = _untrained_translator(REFERENCE_MODEL, latency, workspace)

    # CTranslate2 hands each batch to another thread. On a shared core, other processes then run in
    # between and evict the caches, which slows only another model in CTranslate2 by as much.
    def time_against_reference_model(batches: Batches) -> RelativeTimes:
        task_pairs = zip(
            _tasks(translator, method, batches), _tasks(reference, Beam(1), batches), strict=True
        )
        ratios = time_against_reference(list(chain.from_iterable(task_pairs))).ratios
        reference_total = float(RelativeTimes(ratios[:, 1::2]).best.sum())
        identity = workspace.cpu_fingerprint, workspace.dataset.key, latency.int8, len(batches)
        key = f"latencies/{content_hash('reference model', identity)}"
        first_total = workspace.store.record(key, lambda: {"total": reference_total})["total"]
        return RelativeTimes(ratios[:, ::2] * first_total / reference_total)

    return time_against_reference_model


def _tasks(
    translator: TextTranslator, method: Method, batches: Batches
) -> list[Callable[[], object]]:
    return [partial(translator.translate, lines, method) for lines in batches]


def _time_batches(translator: TextTranslator, method: Method, batches: Batches) -> RelativeTimes:
    """Time the translation of each batch of lines against the reference workload."""
    if not isinstance(method, NAT) or method.iterations == 1:
        return time_against_reference(_tasks(translator, method, batches))
    # Only a trained model shows how soon refinement stops, so every pass is charged for.
    one_pass, two_passes = (
        time_against_reference(_tasks(translator, replace(method, iterations=passes), batches))
        for passes in (1, 2)
    )
    extra_pass = (two_passes.best - one_pass.best).clip(min=0)
    return RelativeTimes(one_pass.ratios + (method.iterations - 1) * extra_pass)


def _untrained_translator(
    config: ModelConfig, latency: Latency, workspace: Workspace
) -> TextTranslator:
    """Return a model with random weights, in the fastest runtime that can run the student.

    If none can, that is PyTorch, with any teacher that rescores its candidates.
    """
    student = latency.student
    dataset = workspace.dataset
    ratio = student.length_ratio(workspace)

    def untrained(config: ModelConfig, teacher: Teacher | None = None) -> Translator:
        model = dataset_transformer(config, dataset)
        return Translator(
            model, dataset.vocabulary, ratio, dataset.max_length, teacher, source=dataset.source
        )

    if isinstance(latency.rescorer, ExternalTeacher):
        return untrained(config, teacher_translator(latency.rescorer, workspace, CPU))
    if latency.rescorer:
        return untrained(config, untrained(latency.rescorer.training_spec.model))
    translator = untrained(config)
    # EOS is then never predicted, so every output has the length limit: `ratio` times the source.
    translator.model.embedding.weight.data[EOS] = 0
    length_limit = (ratio, 0)
    runtime = fastest_runtime(student.recipe)
    if runtime is None:
        return replace(translator, length_limit_override=length_limit)
    settings = network_settings(student.recipe, ratio, runtime) | {"length_limit": length_limit}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        export_network(
            translator.model,
            student.recipe,
            dataset.vocabulary,
            ratio,
            folder,
            runtime,
            latency.int8,
        )
        network = open_network(folder, settings)
    return NetworkTranslator(network, dataset.vocabulary, dataset.max_length, dataset.source)


@contextmanager
def _one_core() -> Iterator[None]:
    """Keep to one thread and one core, as do any threads that a runtime starts meanwhile.

    Waking CTranslate2's worker on another core takes a time that varies with the machine's load.
    """
    num_threads = torch.get_num_threads()
    cores = sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else []
    torch.set_num_threads(1)
    if cores:
        os.sched_setaffinity(0, [cores[os.getpid() % len(cores)]])
    try:
        yield
    finally:
        if cores:
            os.sched_setaffinity(0, cores)
        torch.set_num_threads(num_threads)
