"""How long a recipe's model will take over one sentence, measured before it is trained.

A decoder does the same work whatever its weights, once its sentences are held to their usual
length. So random weights stand in for them.
"""

import tempfile
import time
from collections.abc import Iterator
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

SENTENCES, ROUNDS = 100, 5
CPU = torch.device("cpu")


def milliseconds(latency: Latency, workspace: Workspace) -> float:
    """From text to text, on one CPU thread. Other work on the machine does not count."""
    sources = workspace.dataset.held_out("valid")[0]
    lines, method = (
        sources[:: -(-len(sources) // SENTENCES)],
        decoding_method(latency.student.recipe),
    )

    def seconds(method: NAT | SAT) -> float:
        start = time.thread_time()
        for line in lines:
            translator.translate([line], method)
        return time.thread_time() - start

    with _one_thread():
        translator = _as_deployed(latency, workspace)

        def best(passes: int) -> float:
            own = replace(method, iterations=passes) if isinstance(method, NAT) else method
            return min(seconds(own) for _ in range(ROUNDS))

        found = best(1)
        # Only a trained model shows how soon refinement stops, so it is charged for every pass.
        if isinstance(method, NAT) and method.iterations > 1:
            found += (method.iterations - 1) * (best(2) - found)
    return 1000 * found / len(lines)


def _as_deployed(latency: Latency, workspace: Workspace) -> TextTranslator:
    """Converted where that is possible, and otherwise as `translate` runs a model folder."""
    student, teacher, dataset = latency.student, latency.rescorer, workspace.dataset
    vocabulary, ratio, source = dataset.vocabulary, student.length_ratio(workspace), dataset.source

    def untrained(config: ModelConfig, teacher: Teacher | None = None) -> Translator:
        model = new_transformer(config, len(vocabulary), source)
        return Translator(model, vocabulary, ratio, dataset.max_length, teacher, source=source)

    if isinstance(teacher, ExternalTeacher):
        return untrained(student.training_spec.model, teacher_translator(teacher, workspace, CPU))
    if teacher:
        return untrained(student.training_spec.model, untrained(teacher.training_spec.model))
    model = (plain := untrained(student.training_spec.model)).model
    model.embedding.weight.data[EOS] = 0  # so that it is never written, and the limit decides
    if why_not_convertible(student.recipe):
        return replace(plain, length_limit_override=(ratio, 0))
    with tempfile.TemporaryDirectory() as scratch:
        export_graphs(model, student.recipe, ratio, Path(scratch), int8=False)
        held = network_settings(student.recipe, ratio) | {"length_limit": (ratio, 0)}
        network = open_network(Path(scratch), held)
    return OnnxTranslator(network, vocabulary, dataset.max_length)


@contextmanager
def _one_thread() -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
