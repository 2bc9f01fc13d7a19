"""`doctor`'s checks of CUDA graphs, on an imitated device: they pass, and catch planted faults."""

from collections import Counter
from dataclasses import replace

import pytest
import torch

from tests.imitated_cuda import imitate_cuda
from trainers.checks import CheckFailed, decoding, graphs
from trainers.checks.numerics import REFERENCE_RUNTIME, with_overrides
from trainers.config.recipe import Recipe
from trainers.decoding.methods import NAT
from trainers.objectives import OBJECTIVES
from trainers.training import step as step_graphs
from trainers.training.gradients import ForwardBackward
from trainers.training.optimiser import Muon, Optimiser

SIZES = {"d_model": 16, "d_hidden": 16, "layers": 1, "heads": 2}
RECIPE = Recipe.model_validate({"data": "demo", "model": SIZES, "training": {"batch_tokens": 128}})
GRAPHED = replace(REFERENCE_RUNTIME, graphed=True)
VECTOR_FIELDS = {"vectors": "inputs", "mask": "mask", "copy_indices": "copy_indices"}
"""The fields of a `SourceBatch` that are made stale one by one, under a source of vectors."""
ON_REPLAY = "in a replay on a new batch and rate"


@pytest.fixture
def cuda(monkeypatch):
    return imitate_cuda(monkeypatch)


@pytest.fixture
def only_task_n(monkeypatch):
    """One graph is enough to show a fault, and takes a third of the time."""
    monkeypatch.setattr(graphs, "TASK_MIXES", [["N"]])


def with_curriculum(**settings):
    return with_overrides(RECIPE, {"curriculum": settings})


def assert_each_graph_was_replayed_on_new_batches(cuda):
    """The first replay of a graph is on the batch that it captured."""
    replays = Counter(cuda.replays)
    assert len(replays) == len(cuda.captures) > 0 and min(replays.values()) >= 3


@pytest.mark.slow
def test_every_kind_of_step_is_replayed_as_it_runs_eagerly(cuda):
    checks = list(graphs.graph_checks(RECIPE, None, GRAPHED))
    assert [str(check) for check in checks if check.skipped or not check.ok] == []
    kinds = [*OBJECTIVES, "bigram loss", "plain layers and Adam", "vectors"]
    assert [check.name for check in checks] == [f"graphs of {kind}" for kind in kinds]
    assert_each_graph_was_replayed_on_new_batches(cuda)


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_sound_graphs_pass_in_each_precision(cuda, only_task_n, precision):
    finding = graphs.check_graphed_steps(RECIPE, replace(GRAPHED, precision=precision))
    assert "by 0.0000, the gradient by 0.0% and the update by 0.0%" in finding
    assert_each_graph_was_replayed_on_new_batches(cuda)


def plant_stale_input(monkeypatch, field):
    """From its capture on, a graph's copy of this field of the batch is never refreshed."""
    run = step_graphs.StepGraphs.run

    def with_stale_field(batch, captured):
        if field in VECTOR_FIELDS:
            name = VECTOR_FIELDS[field]
            return replace(batch, source=batch.source._replace(**{name: captured.tensors[name]}))
        return replace(batch, **{field: getattr(captured, field)})

    def run_with_stale_input(self, step, batches):
        shapes = step_graphs.batch_signature(batches)
        if shapes in self._graphs:
            _, static_inputs = self._graphs[shapes]
            batches = list(map(with_stale_field, batches, static_inputs))
        run(self, step, batches)

    monkeypatch.setattr(step_graphs.StepGraphs, "run", run_with_stale_input)


@pytest.mark.parametrize(
    ("field", "objective"),
    [
        *((field, "cross_entropy") for field in ("source", "target", "k", "loss_indices")),
        *((field, "cross_entropy") for field in ("token_keys", "feature_keys")),
        *((field, "cross_entropy") for field in VECTOR_FIELDS),
        ("noise", "glancing"),
        ("progress", "glancing"),
        ("annotations", "fertility"),
    ],
)
def test_a_stale_input_is_found(cuda, only_task_n, monkeypatch, field, objective):
    plant_stale_input(monkeypatch, field)
    with pytest.raises(CheckFailed, match=ON_REPLAY):
        graphs.check_graphed_steps(
            with_curriculum(objective=objective), GRAPHED, field in VECTOR_FIELDS
        )


@pytest.mark.parametrize("optimiser", ["adam", "muon"])
def test_a_baked_in_rate_is_found(cuda, only_task_n, monkeypatch, optimiser):
    """One of the two takes its rate as a number, which is right in every eager step."""
    optimiser_step, muon_step = Optimiser.step, Muon.step

    def step_with_number_for_adam(self):
        self._adam.param_groups[0]["lr"] = self.learning_rate.tolist()
        optimiser_step(self)

    def step_with_number_for_muon(self, rate, *others):
        muon_step(self, rate.tolist(), *others)

    if optimiser == "adam":
        monkeypatch.setattr(Optimiser, "step", step_with_number_for_adam)
    else:
        monkeypatch.setattr(Muon, "step", step_with_number_for_muon)
    with pytest.raises(CheckFailed, match=rf"{ON_REPLAY}.* gradient by 0.0% and the update by 7\d"):
        graphs.check_graphed_steps(RECIPE, GRAPHED)


def test_a_graph_that_stays_in_the_phase_before_bigrams_is_found(cuda, only_task_n, monkeypatch):
    shapes_of = step_graphs.batch_signature

    def shapes_without_phase(batches):
        return shapes_of([replace(batch, phase=0) for batch in batches])

    monkeypatch.setattr(step_graphs, "batch_signature", shapes_without_phase)
    with pytest.raises(CheckFailed, match="the loss differs"):
        graphs.check_graphed_steps(with_curriculum(objective="ctc", bigram_share=0.5), GRAPHED)


@pytest.mark.parametrize(
    ("owner", "method", "attribute"),
    [
        (ForwardBackward, "set_regularisation", "_smoothing"),
        (ForwardBackward, "set_regularisation", "_drop_below"),
        (Optimiser, "restart", "_muon_factor"),
    ],
)
def test_a_restart_that_graphs_do_not_see_is_found(
    cuda, only_task_n, monkeypatch, owner, method, attribute
):
    in_place = getattr(owner, method)

    def at_a_new_address(self, training):
        setattr(self, attribute, getattr(self, attribute).clone())
        in_place(self, training)

    monkeypatch.setattr(owner, method, at_a_new_address)
    with pytest.raises(CheckFailed, match="in a replay for the next job"):
        graphs.check_graphed_steps(RECIPE, GRAPHED)


@pytest.mark.parametrize("objective", ["cross_entropy", "ctc", "dag"])
def test_a_failed_capture_is_found(cuda, only_task_n, monkeypatch, objective):
    loss = OBJECTIVES[objective].loss

    def loss_that_waits(self, context):
        context.loss_mask.sum().item()
        loss(self, context)

    monkeypatch.setattr(OBJECTIVES[objective], "loss", loss_that_waits)
    with pytest.raises(CheckFailed, match=r"no graph was captured.*not permitted"):
        graphs.check_graphed_steps(with_curriculum(objective=objective), GRAPHED)


@pytest.mark.parametrize("source", ["text", "vectors"])
def test_a_stale_input_in_decoding_is_found(cuda, dataset, monkeypatch, source):
    sample = decoding.text_inputs(dataset) if source == "text" else decoding.vector_inputs()
    sample = sample._replace(lines=sample.lines[:4], capture_lines=sample.capture_lines[:4])
    assert "0 of 4" in decoding.check_graphed_decoding(RECIPE, dataset, sample, NAT(), GRAPHED)
    assert min(Counter(cuda.replays).values()) >= 2
    monkeypatch.setattr(torch, "_foreach_copy_", lambda fixed, fresh: None)
    with pytest.raises(CheckFailed, match="4 of 4 translations differ"):
        decoding.check_graphed_decoding(RECIPE, dataset, sample, NAT(), GRAPHED)


@pytest.mark.slow
def test_every_way_of_decoding_is_replayed_as_it_runs_eagerly(cuda, dataset, monkeypatch):
    monkeypatch.setattr(decoding, "NUM_SENTENCES", 4)
    checks = {check.name: check for check in decoding.decoding_checks(RECIPE, dataset, GRAPHED)}
    assert [str(check) for check in checks.values() if "0 of 4" not in check.detail] == []
    assert {f"decoding {name} from graphs" for name in (*OBJECTIVES, "vectors")} < checks.keys()
