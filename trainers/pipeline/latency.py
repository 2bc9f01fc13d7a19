"""How long a recipe's model will take over one sentence, measured before it is trained.

A parallel decoder does the same work whatever its weights, so random ones stand in for them.
"""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch

from trainers.decoding.text import TextTranslator
from trainers.decoding.translator import Translator
from trainers.deployment.export import export_graphs
from trainers.deployment.translate import Network
from trainers.deployment.translator import OnnxTranslator, network_settings
from trainers.model.transformer import Transformer
from trainers.pipeline.artefact import Workspace
from trainers.pipeline.evaluation import teacher_translator
from trainers.pipeline.models import GivenTeacher
from trainers.pipeline.scores import Latency

SENTENCES, ROUNDS = 100, 5
CPU = torch.device("cpu")


def milliseconds(latency: Latency, workspace: Workspace) -> float:
    """From text to text, on one CPU thread. Other work on the machine does not count."""
    sources = workspace.dataset.held_out("valid")[0]
    lines, method = sources[:: -(-len(sources) // SENTENCES)], latency.student.recipe.nat_decoding()

    def seconds(iterations: int) -> float:
        start = time.thread_time()
        for line in lines:
            translator.translate([line], replace(method, iterations=iterations))
        return time.thread_time() - start

    with _one_thread():
        translator = _as_deployed(latency, workspace)
        found = min(seconds(1) for _ in range(ROUNDS))
        # Only a trained model shows how soon refinement stops, so it is charged for every pass.
        if method.iterations > 1:
            found += (method.iterations - 1) * (min(seconds(2) for _ in range(ROUNDS)) - found)
    return 1000 * found / len(lines)


def _as_deployed(latency: Latency, workspace: Workspace) -> TextTranslator:
    """Converted where that is possible, and otherwise as `translate` runs a model folder."""
    student, teacher, dataset = latency.student, latency.rescorer, workspace.dataset
    vocabulary, objective = dataset.vocabulary, student.trajectory.objective
    model = Transformer(student.trajectory.model, len(vocabulary))
    settings = vocabulary, student.length_ratio(workspace), dataset.max_length
    if isinstance(teacher, GivenTeacher):
        return Translator(model, *settings, teacher_translator(teacher, workspace, CPU))
    if teacher:
        untrained = Transformer(teacher.trajectory.model, len(vocabulary))
        return Translator(model, *settings, Translator(untrained, *settings))
    if objective.has_own_decoder:
        return Translator(model, *settings)
    with tempfile.TemporaryDirectory() as scratch:
        export_graphs(
            model, student.recipe, student.length_ratio(workspace), Path(scratch), int8=False
        )
        network = Network(Path(scratch), network_settings(student.recipe))
    return OnnxTranslator(network, vocabulary, dataset.max_length)


@contextmanager
def _one_thread() -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
