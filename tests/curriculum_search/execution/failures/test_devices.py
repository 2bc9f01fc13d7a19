"""A device that fails, a job that stalls, a node that has gone and a driver that is stuck."""

import json
import subprocess
import sys

import pytest
import torch

from curriculum_search.execution import stalls
from curriculum_search.execution.jobs import error_event
from curriculum_search.execution.stalls import StallDetector
from tests.curriculum_search.execution.failures.scene import SPACE
from tests.support import PLAIN_SEARCH, plugins, tiny_file
from trainers.errors import PluginError

ILLEGAL_ADDRESS = "CUDA error: an illegal memory access was encountered"
SABOTAGE = """
import os, pathlib, signal, time, torch
from curriculum_search import pacing
from trainers.training.step import Stepper

step, steps, fault = Stepper.__call__, 0, None

def claim_fault():
    for name in {faults!r}:
        try:
            pathlib.Path({folder!r}, name).touch(exist_ok=False)
            return name
        except FileExistsError:
            pass

def sabotaged(*arguments):
    '''Each fault breaks one process, from its 100th step for as long as it lives.'''
    global steps, fault
    if (steps := steps + 1) == 100:
        fault = claim_fault()
    if fault == "device":
        raise torch.AcceleratorError({error!r})
    if fault == "sleeping":
        time.sleep(10_000)
    if fault == "frozen":  # as one that holds Python's lock
        os.kill(os.getpid(), signal.SIGSTOP)
    step(*arguments)

Stepper.__call__ = sabotaged

@pacing
def unused(stage):
    return 0
"""


def run_patched(patch, *arguments):
    script = f"{patch}\nfrom curriculum_search.cli import main\nmain()"
    command = [sys.executable, "-c", script, "run", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def test_only_an_error_that_lasts_ends_a_worker():
    lasting, through_a_plugin = torch.AcceleratorError(ILLEGAL_ADDRESS), PluginError("mine.py")
    through_a_plugin.__cause__ = RuntimeError("CUBLAS_STATUS_EXECUTION_FAILED")
    assert error_event(lasting).device_error and error_event(through_a_plugin).device_error
    for passing in (torch.AcceleratorError("CUDA error: out of memory"), RuntimeError("shapes")):
        assert error_event(passing).trial_error and not error_event(passing).device_error


def test_a_deadline_doubles_and_the_drivers_own_pauses_do_not_count(monkeypatch):
    def after(seconds, steps=1):
        found = {}
        for _ in range(steps):
            clock[0] += seconds
            found |= deadlines.overdue([job])
        return found

    clock, job = [0], type("Job", (), {"output_key": "model"})
    monkeypatch.setattr(stalls, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    deadlines = StallDetector(5)
    assert not after(1000) and not after(1, 3)
    deadlines.on_heartbeat(job)
    assert not after(1, 5) and after(1) == {"model": 6}
    assert not after(1, 10) and after(1) == {"model": 11}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("faults", "message"),
    [(["device"], "A device has failed"), (["sleeping", "frozen"], "made no progress")],
    ids=["device", "stalls"],
)
def test_with_broken_workers_every_trial_has_its_undisturbed_score(
    scene, tmp_path, faults, message
):
    source = SABOTAGE.format(faults=faults, folder=str(tmp_path), error=ILLEGAL_ADDRESS)
    limits = {"search.workers": 2, "search.stall_minutes": 0.7}
    tiny_file(tmp_path, SPACE | limits | plugins(tmp_path, sabotage=source))
    scene.start()
    scene.until(lambda: all((tmp_path / fault).exists() for fault in faults))
    scene.ends_well()
    assert scene.said.count(message) == scene.said.count("A worker died") == len(faults)


@pytest.mark.slow
def test_a_teacher_that_was_widened_to_a_node_that_has_gone_goes_on_narrower(tmp_path):
    patch = "from curriculum_search.cluster import capacity\n"
    patch += "from curriculum_search.execution import queue\n"
    patch += "queue.MIN_TOKENS_PER_GPU = 1024\n"
    patch += "capacity._max_processes = lambda *_: 2"
    space = tiny_file(
        tmp_path, PLAIN_SEARCH | {"teacher.training.batch_tokens": 2048, "search.workers": 1}
    )
    ran = run_patched(patch, space, "--out", tmp_path / "out", "--json")
    assert "so it gets fewer" in ran.stderr
    assert [trial["state"] for trial in json.loads(ran.stdout)["trials"]] == ["complete"]


@pytest.mark.slow
def test_a_stuck_driver_ends_with_its_stacks_and_the_way_to_resume(scene):
    patch = """
import threading
from curriculum_search.execution import driver, stalls

def hang(*_):
    stalls.TICK_SECONDS = 43  # the watchdog's current tick then counts as that long
    threading.Event().wait()

stalls.MIN_DRIVER_TIMEOUT_SECONDS = 0
driver.Driver._complete = hang
"""
    ran = run_patched(patch, *scene.arguments[1:], "--set=search.stall_minutes=0.7")
    assert ran.returncode == 1 and "in on_job_end" in ran.stderr
    assert (
        "has been stuck for 42 s" in ran.stderr
        and "To resume:\n  curriculum-search run" in ran.stderr
    )
    scene.resumes()
