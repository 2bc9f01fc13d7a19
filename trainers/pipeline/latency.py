"""A recipe's single-sentence decoding latency, measured before its model is trained.

A decoder does the same work whatever its weights, once its output length is fixed. So random
weights stand in for trained ones. A `Workspace` holds the prepared dataset and the artefact store.
"""

import math
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch

from trainers.config.decoding import decoding_method
from trainers.data.vocabulary import EOS
from trainers.decoding.methods import NAT, SAT
from trainers.decoding.npd import Teacher
from trainers.decoding.text import TextTranslator
from trainers.decoding.translator import Translator
from trainers.deployment.converted import OnnxTranslator, network_settings, why_not_convertible
from trainers.deployment.export import export_graphs
from trainers.deployment.translate import open_network
from trainers.model.config import ModelConfig
from trainers.model.transformer import new_transformer
from trainers.pipeline.artefact import Workspace
from trainers.pipeline.evaluation import teacher_translator
from trainers.pipeline.models import ExternalTeacher
from trainers.pipeline.scores import Latency

MAX_SENTENCES = 100
NUM_REPEATS = 5
CPU = torch.device("cpu")


def measure_latency_ms(latency: Latency, workspace: Workspace) -> float:
    """Return the mean time to translate one validation sentence, from text to text.

    It is the CPU time of a single thread, so other work on the machine does not count.
    """
    sources = workspace.dataset.held_out("valid")[0]
    lines = sources[:: math.ceil(len(sources) / MAX_SENTENCES)]
    method = decoding_method(latency.student.recipe)
    with _one_thread():
        translator = _untrained_translator(latency, workspace)
        if isinstance(method, NAT):
            seconds = _best_seconds(translator, lines, replace(method, iterations=1))
            # Only a trained model shows how soon refinement stops, so every pass is charged for.
            if method.iterations > 1:
                two_pass_seconds = _best_seconds(translator, lines, replace(method, iterations=2))
                seconds += (method.iterations - 1) * (two_pass_seconds - seconds)
        else:
            seconds = _best_seconds(translator, lines, method)
    return 1000 * seconds / len(lines)


def _best_seconds(translator: TextTranslator, lines: Sequence[str], method: NAT | SAT) -> float:
    """Return the least CPU time, over several repeats, to translate the lines one at a time."""
    timings = []
    for _ in range(NUM_REPEATS):
        start = time.thread_time()
        for line in lines:
            translator.translate([line], method)
        timings.append(time.thread_time() - start)
    return min(timings)


def _untrained_translator(latency: Latency, workspace: Workspace) -> TextTranslator:
    """Return the student with random weights, as it would be deployed.

    That is in ONNX Runtime if it can be converted, and otherwise in PyTorch, with any teacher that
    rescores its candidates.
    """
    student = latency.student
    config = student.training_spec.model
    dataset = workspace.dataset
    ratio = student.length_ratio(workspace)

    def untrained(config: ModelConfig, teacher: Teacher | None = None) -> Translator:
        model = new_transformer(config, len(dataset.vocabulary), dataset.source)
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
    if why_not_convertible(student.recipe):
        return replace(translator, length_limit_override=length_limit)
    with tempfile.TemporaryDirectory() as scratch:
        export_graphs(translator.model, student.recipe, ratio, Path(scratch), int8=False)
        settings = network_settings(student.recipe, ratio) | {"length_limit": length_limit}
        network = open_network(Path(scratch), settings)
    return OnnxTranslator(network, dataset.vocabulary, dataset.max_length, dataset.source)


@contextmanager
def _one_thread() -> Iterator[None]:
    previous = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(previous)
