"""What a GPU needs of the step, as far as a CPU can show it."""

import itertools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.imitated_cuda import imitate_cuda
from tests.support import PAPERS, tiny_recipe
from trainers.decoding.methods import NAT
from trainers.decoding.translator import Translator
from trainers.model.transformer import Transformer
from trainers.objectives import OBJECTIVES
from trainers.training.batches import BatchLoader
from trainers.training.distributed import SINGLE_PROCESS, ProcessGroup
from trainers.training.loop import PREFETCH_STEPS, prefetch
from trainers.training.optimiser import orthogonalise
from trainers.training.runtime import Runtime, _set_up_process, compiler, default_device
from trainers.training.spec import TrainingSpec
from trainers.training.step import Stepper, _warn_of_graphs, batch_signature
from trainers.training.stepper_cache import cached_stepper

PLAIN = Runtime(torch.device("cpu"), "fp32", compiled=False)
META = torch.device("meta")
TASKS = [[1], [2, 4], [4, "N"], ["N"]]


class Run:
    def __init__(self, dataset, changes=None):
        recipe = tiny_recipe({"model.length_predictor": True} | (changes or {}))
        self.training_spec = training_spec = TrainingSpec.for_student(recipe)
        self.model = Transformer(training_spec.model, len(dataset.vocabulary), recipe.training.seed)
        self.batches = BatchLoader(dataset.corpus, training_spec)

    def stepper(self, runtime=PLAIN):
        return Stepper(
            self.model, self.training_spec.training, runtime, self.training_spec.objective
        )

    def losses(self, stepper):
        found = []
        for step, ks in enumerate(TASKS):
            stepper(self.batches.at(step, ks), 0.01)
            found.append(stepper.pop_loss_sum())
        return found

    def plain_losses(self):
        return self.losses(self.stepper())


class OnlyOnMeta(TorchDispatchMode):
    """A meta tensor has no values, so whatever would wait for a GPU fails on it by itself."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        # Adam's fused update has no meta kernel, and works in place.
        result = None if "_fused_adam" in str(function) else function(*args, **(kwargs or {}))
        tensors = [t for t in tree_leaves((args, kwargs, result)) if isinstance(t, torch.Tensor)]
        assert all(t.is_meta or not t.dim() for t in tensors), f"{function} has a CPU tensor"
        return result


@pytest.fixture
def step_on_meta(dataset, monkeypatch):
    # Torch does not list this device for these, though it has their operations.
    monkeypatch.setattr("torch.autocast", lambda *_, **__: nullcontext())
    monkeypatch.setattr(sys.modules["torch.optim.adam"], "_device_dtype_check_for_fused", id)
    monkeypatch.setattr("torch.nn.utils.clip_grad._device_has_foreach_support", bool)

    def step(objective, parts=1, changes=None):
        run = Run(dataset, {"curriculum.objective": objective} | (changes or {}))
        stepper, batches = run.stepper(replace(PLAIN, device=META)), run.batches.at(0, [4, "N"])
        moved = [b.map(lambda tensor: tensor.to(META)) for b in batches]
        with OnlyOnMeta():
            stepper._step([part for batch in moved for part in batch.split(parts)])
        return stepper

    return step


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_a_step_neither_waits_for_the_device_nor_leaves_it(step_on_meta, objective):
    stepper = step_on_meta(objective, parts=2)
    assert all(weights.grad.is_meta for weights in stepper.model.parameters())
    assert any(k.startswith("momentum/") and own.is_meta for k, own in stepper.state_dict().items())


def test_nor_does_a_step_of_the_papers_trainer(step_on_meta):
    stepper = step_on_meta("ctc", changes=PAPERS)
    assert len(stepper.state_dict()) == 3 * len([*stepper.model.parameters()])


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        (lambda context: context.loss_mask.sum().item(), "cannot be called on meta"),
        (lambda context: context.target[context.loss_mask], "nonzero"),
        (lambda context: torch.arange(context.target.size(1)), "has a CPU tensor"),
    ],
)
def test_a_step_that_did_would_be_noticed(step_on_meta, monkeypatch, fault, error):
    monkeypatch.setattr(OBJECTIVES["glancing"], "loss", lambda _, context: fault(context))
    with pytest.raises((AssertionError, RuntimeError), match=error):
        step_on_meta("glancing")


@pytest.fixture
def compiling(monkeypatch):
    monkeypatch.setenv("CURRICULUM_SEARCH_COMPILE", "yes")
    monkeypatch.setattr(compiler, "_failed", False)
    config = tiny_recipe()
    yield lambda: Runtime.choose(config.model, config.training, 600)
    torch.compiler.reset()


def test_without_a_compiler_training_says_so_once(compiling, monkeypatch, caplog):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert not compiling().compiled and not compiling().compiled
    (warning,) = caplog.messages
    assert "runs uncompiled" in warning and "no-such-compiler" in warning


def test_a_compiler_that_fails_costs_only_a_warning(dataset, compiling, monkeypatch, caplog):
    def backend(graph, inputs):
        raise RuntimeError("C++ compile error\n\nOutput:\na.cpp:5:10: fatal error: Python.h: No")

    monkeypatch.setattr("torch._TorchCompileInductorWrapper.__call__", staticmethod(backend))
    stepper = (run := Run(dataset)).stepper(replace(PLAIN, compiled=True))
    # It goes on packing its batches, which rounds differently.
    assert run.losses(stepper) == pytest.approx(Run(dataset).plain_losses(), rel=1e-5)
    assert not stepper.runtime.describe()["compiled"] and not compiling().compiled
    records = (record for record in caplog.records if record.name.startswith("trainers"))
    (warning,) = (record.message for record in records if record.levelname == "WARNING")
    assert "runs uncompiled" in warning and "fatal error: Python.h" in warning


@pytest.mark.slow
def test_a_stepper_stays_compiled_on_a_thread_that_did_not_make_it(dataset, compiling, monkeypatch):
    monkeypatch.setattr("torch._TorchCompileInductorWrapper.__call__", lambda _, graph, __: graph)
    # A new thread has torch's own limit on versions of a layer: eight, and here one, to be quick.
    monkeypatch.setattr(torch._dynamo.config._config["recompile_limit"], "default", 1)
    stepper = (run := Run(dataset)).stepper(replace(PLAIN, compiled=True))
    (batch,) = run.batches.at(0, [1])  # a single row of it needs a second version
    with ThreadPoolExecutor(1) as other:
        other.submit(stepper, batch.split(len(batch.target))[:1], 0.01).result()
    assert stepper.runtime.compiled and compiler.is_usable()


def test_choosing_a_device_keeps_every_threads_attention_off_cudnn():
    torch.backends.cuda.enable_cudnn_sdp(True)
    _set_up_process.cache_clear()
    default_device()
    with ThreadPoolExecutor(1) as other:
        assert not other.submit(torch.backends.cuda.cudnn_sdp_enabled).result()


@pytest.mark.skipif(torch.cuda.is_available(), reason="it relies on having no GPU to capture on")
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_graph_that_fails_costs_only_a_warning(dataset, caplog, precision):
    _warn_of_graphs.cache_clear()
    runtime, plain = replace(PLAIN, precision=precision), Run(dataset)
    expected = plain.losses(plain.stepper(runtime))
    for run in (Run(dataset), Run(dataset)):
        stepper = run.stepper(replace(runtime, graphed=True))
        assert stepper.runtime.graphed
        assert run.losses(stepper) == expected and not stepper.runtime.graphed
    (warning,) = caplog.messages
    assert "A CUDA graph failed" in warning and "The cause is: " in warning


@pytest.mark.parametrize("ranks", [1, 2])
def test_graphs_train_as_eager_steps_do_also_after_a_late_capture_fails(
    dataset, monkeypatch, ranks
):
    """With several ranks, a graph leaves its gradients in place for the exchange."""
    cuda = imitate_cuda(monkeypatch)
    monkeypatch.setattr(torch.distributed, "all_reduce", lambda tensor: tensor.mul_(ranks))
    run = Run(dataset, {"curriculum.objective": "dag"})
    settings = run.training_spec.objective, ProcessGroup(0, ranks)
    eager, graphed = (
        Stepper(deepcopy(run.model), run.training_spec.training, runtime, *settings)
        for runtime in (PLAIN, replace(PLAIN, graphed=True))
    )

    def assert_same_steps(task_mixes):
        for index, ks in enumerate(task_mixes):
            for stepper in (eager, graphed):
                stepper(run.batches.at(0, ks), 0.001 * (index + 1))
            assert graphed.pop_loss_sum() == eager.pop_loss_sum()
        torch.testing.assert_close(graphed.model.state_dict(), eager.model.state_dict())

    assert_same_steps([[1], ["N"]] * 3)
    num_update_replays = 5 if ranks > 1 else 0
    assert len(cuda.replays) == 4 + num_update_replays and graphed.runtime.graphed
    monkeypatch.setattr("tests.imitated_cuda.WAITS_FOR_DEVICE", {"embedding_dense_backward"})
    assert_same_steps([[4, "N"], [4, "N"], [1]])
    assert "not permitted" in graphed.graph_failure


def test_shapes_past_the_limit_of_graphs_run_eagerly(dataset, monkeypatch):
    cuda = imitate_cuda(monkeypatch)
    monkeypatch.setattr("trainers.training.step.MAX_GRAPHS", 1)
    eager, graphed = Run(dataset), Run(dataset)
    steppers = eager.stepper(), graphed.stepper(replace(PLAIN, graphed=True))
    for _ in range(3):
        assert eager.losses(steppers[0]) == graphed.losses(steppers[1])
    assert len(cuda.captures) == 1 and cuda.replays and steppers[1].runtime.graphed


def test_bucketed_loss_positions_have_fewer_shapes_and_the_same_gradient(dataset):
    run = Run(dataset, {"curriculum.objective": "ctc_glancing"})
    batches = [batch for step in range(200) for batch in run.batches.at(step, ["N"])]
    bucketed = [batch.with_bucketed_loss() for batch in batches]
    shapes, bucketed_shapes = ({batch_signature([b]) for b in bs} for bs in (batches, bucketed))
    assert len(bucketed_shapes) < len(shapes)

    index = max(
        range(200), key=lambda n: len(bucketed[n].loss_indices) - len(batches[n].loss_indices)
    )
    stepper = run.stepper()
    gradients = []
    for batch in (batches[index], bucketed[index]):
        stepper.compute_gradients([batch])
        gradients.append([parameter.grad for parameter in run.model.parameters()])
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("failing_call", [1, 2])
def test_a_warm_up_that_runs_out_of_memory_in_muon_updates_the_weights_once(
    dataset, monkeypatch, failing_call
):
    """Muon orthogonalises each shape of matrix in turn, so it can fail with some of them done."""
    eager = Run(dataset)
    expected_losses = eager.plain_losses()
    imitate_cuda(monkeypatch)
    calls = itertools.count(1)

    def orthogonalise_or_fail(matrices, dtype):
        if next(calls) == failing_call:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return orthogonalise(matrices, dtype)

    monkeypatch.setattr("trainers.training.optimiser.orthogonalise", orthogonalise_or_fail)
    graphed = Run(dataset)
    stepper = graphed.stepper(replace(PLAIN, graphed=True))
    assert graphed.losses(stepper) == expected_losses
    assert "out of memory" in stepper.graph_failure
    torch.testing.assert_close(graphed.model.state_dict(), eager.model.state_dict(), rtol=0, atol=0)


def limit_rows(model, most):
    """The decoder runs out of memory in its backward pass, when some gradients have been added."""

    def refuse(module, gradient):
        if len(gradient[0]) > most:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    model.decoder[0].register_full_backward_pre_hook(refuse)


@pytest.mark.parametrize("objective", ["cross_entropy", "refinement", "ctc_glancing"])
def test_a_batch_that_does_not_fit_is_learnt_in_parts(dataset, caplog, objective):
    whole, tight = (Run(dataset, {"curriculum.objective": objective}) for _ in range(2))
    limit_rows(tight.model, 2)
    assert tight.plain_losses() == pytest.approx(whole.plain_losses(), rel=1e-4)
    assert caplog.messages == ["A batch does not fit in memory, so it is learnt in parts."]


def test_a_single_row_that_does_not_fit_is_an_error(dataset):
    limit_rows((run := Run(dataset)).model, 0)
    with pytest.raises(torch.OutOfMemoryError):
        run.plain_losses()


def test_sentences_that_do_not_fit_together_are_translated_in_halves(dataset):
    def refuse(module, inputs):
        if len(inputs[0]) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory")

    translator = Translator(model := Run(dataset).model, dataset.vocabulary, 1.2, 256)
    expected = translator.translate(lines := dataset.held_out("valid")[0][:7], NAT())
    model.decoder[0].register_forward_pre_hook(refuse)
    assert translator.translate(lines, NAT()) == expected and len(set(expected)) > 3


def test_the_next_job_gets_the_same_stepper_as_if_it_were_new(dataset):
    def job(changes):
        run = Run(dataset, changes)
        with cached_stepper(run.model, run.training_spec, SINGLE_PROCESS) as stepper:
            return stepper, run.losses(stepper), [p.data_ptr() for p in stepper.model.parameters()]

    searched = {"model.dropout": 0.3, "training.label_smoothing": 0.2, "training.seed": 7}
    (first, _, addresses), second = job({}), job(searched)
    assert second == (first, Run(dataset, searched).plain_losses(), addresses)
    for captured in ({"training.weight_decay": 0.5}, {"curriculum.objective": "ctc"}):
        assert job(searched | captured)[0] is not job(searched)[0]


def test_for_a_gpu_another_thread_builds_the_same_batches_ahead(dataset):
    run, built = Run(dataset), []
    steps, at = range(15, 30), run.batches.at
    expected = [*prefetch(run.batches, steps, PLAIN.device)]
    run.batches.at = lambda *when: built.append(threading.current_thread()) or at(*when)
    ahead = prefetch(run.batches, steps, META)
    for found, wanted in zip(ahead, expected, strict=True):
        torch.testing.assert_close([b.tensors for b in found], [b.tensors for b in wanted])
    assert threading.current_thread() not in built

    built.clear()
    next(ahead := prefetch(run.batches, steps, META))
    ahead.close()
    assert len(built) == 1 + PREFETCH_STEPS


def test_nor_does_a_step_on_bigrams(step_on_meta):
    stepper = step_on_meta("ctc", changes={"curriculum.bigram_share": 1.0})
    assert stepper.model.embedding.weight.grad.is_meta
