"""Kept graphs, against an imitation of how torch treats streams, workspaces and memory."""

import gc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch

from tests.imitated_cuda import imitate_cuda
from trainers.model.capture import NUM_STREAMS, GraphedFunction, GraphGroup
from trainers.training import stepper_cache
from trainers.training.step import StepGraphs

CPU = torch.device("cpu")


@pytest.fixture
def cuda(monkeypatch):
    """The stream of each capture so far."""
    return imitate_cuda(monkeypatch).captures


def captured():
    return GraphGroup(CPU).capture(list)[0]


def test_a_kept_graph_outlasts_any_number_of_others(cuda):
    kept = captured()
    for _ in range(3 * NUM_STREAMS):
        captured().replay()
        kept.replay()
    assert cuda.count(kept.stream) == 1


def test_no_stream_is_shared_when_all_are_taken_and_garbage_gives_its_own_back(cuda):
    kept = [captured() for _ in range(NUM_STREAMS)]
    with pytest.raises(RuntimeError, match="hold all 32"):
        captured()
    kept.append(kept)
    del kept
    assert GraphGroup(CPU).capture(gc.isenabled)[1] is False and gc.isenabled()


def test_after_a_failed_capture_no_earlier_graph_is_replayed(cuda):
    calls = []

    def doubled(tensor):
        calls.append(len(tensor))
        if calls == [1, 1, 2, 2]:
            raise RuntimeError("operation not permitted when stream is capturing")
        return (2 * tensor,)

    replayed = GraphedFunction(doubled, CPU)
    for size in (1, 1, 2, 2, 1):
        assert replayed(torch.ones(size))[0].tolist() == [2] * size
    assert "not permitted" in replayed.failure and calls == [1, 1, 2, 2, 2, 1]


def test_a_thread_runs_a_step_plainly_before_it_captures_one(cuda):
    graphs = StepGraphs(CPU)
    graphs.run(len, [])
    with ThreadPoolExecutor(1) as other:
        other.submit(graphs.run, len, []).result()
        assert not cuda
        other.submit(graphs.run, len, []).result()
    graphs.run(len, [])
    assert len(cuda) == 1


@pytest.mark.parametrize(("share", "each", "kept"), [(1, 25, 4), (0.25, 25, 1), (1, 1, 16)])
def test_idle_steppers_keep_to_the_processs_share_and_leave_streams(monkeypatch, share, each, kept):
    monkeypatch.setattr(stepper_cache, "_idle", idle := [*range(40)])
    monkeypatch.setattr(torch.cuda, "get_per_process_memory_fraction", lambda _: share)
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: each * len(idle))
    gpu = SimpleNamespace(total_memory=800)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: gpu)
    stepper_cache._evict(torch.device("cuda"))
    assert idle == [*range(40 - kept, 40)]
