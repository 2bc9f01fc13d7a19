"""A small study, run by the real command, for things to go wrong with."""

import json
import subprocess
from contextlib import suppress

import psutil

from tests.support import (
    NO_TEACHER,
    PLAIN_SEARCH,
    cli,
    cli_json,
    descendants,
    mlflow_runs,
    plugins,
    start,
    tiny_file,
    wait_for,
)
from trainers.store import open_store

STEPS = 160
WEIGHT_DECAYS = [0.0, 0.01, 0.1]
SPACE = (
    NO_TEACHER
    | PLAIN_SEARCH
    | {
        "training.weight_decay": {"choice": WEIGHT_DECAYS},
        "curriculum": {"ks": [2, 4], "at_steps": 30, "sat_steps": 30, "total_steps": STEPS},
        "search.sampler": "grid",
        "search.workers": 1,
    }
)
HOLD = """
import pathlib, time
from curriculum_search import pacing
from trainers.store import open_store
from trainers.training.loop import Trainer

train_step = Trainer._train_step

def train_step_unless_held(trainer, batches):
    if trainer.step == 70:
        store = open_store({store!r}, check=False)
        finished = len(store.names(f"studies/{{store.names('studies')[0]}}/outcomes"))
        while pathlib.Path({folder!r}, f"hold-{{finished}}").exists():
            pathlib.Path({folder!r}, f"held-{{finished}}").touch()
            time.sleep(0.05)
    train_step(trainer, batches)

Trainer._train_step = train_step_unless_held

@pacing
def unused(stage):
    return 0
"""


def undisturbed_scores(folder):
    """The scores of the study's trials, each trained by `train`, which needs no Ray."""
    scores = []
    for weight_decay in WEIGHT_DECAYS:
        recipe = tiny_file(folder, SPACE | {"training.weight_decay": weight_decay})
        scores.append(cli_json("train", recipe, "--out", folder / str(weight_decay))["valid_bleu"])
    assert len(set(scores)) == 3
    return scores


class Scene:
    def __init__(self, folder, undisturbed):
        self.space, self.out = tiny_file(folder, SPACE), folder / "out"
        self.store, self.env, self.process = None, {}, None
        self._log, self._undisturbed, self._seen = folder / "log", undisturbed, set()

    @property
    def arguments(self):
        return "run", self.space, "--out", self.out, "--store", self.opened_store.address, "--json"

    @property
    def opened_store(self):
        return open_store(self.store or self.out / "store", check=False)

    @property
    def said(self):
        return self._log.read_text()

    def hold(self, *finished_counts):
        """Make a trial wait after its SAT phase for `release`, if so many others are finished.

        Call it before the first `start`. Numbers would not do, since a lost trial may run last.
        """
        folder = self.space.parent
        source = HOLD.format(folder=str(folder), store=str(self.opened_store.address))
        tiny_file(folder, SPACE | plugins(folder, hold=source))
        for finished in finished_counts:
            (folder / f"hold-{finished}").touch()

    def release(self, finished):
        self.space.with_name(f"hold-{finished}").unlink()

    def start(self):
        self._earlier = set(self._seen)
        with self._log.open("w") as log:
            self.process = start(*self.arguments, stderr=log, env=self.env, start_new_session=True)

    def until(self, condition):
        wait_for(lambda: self.process.poll() is not None or condition())
        assert self.process.poll() is None, self.said
        self._seen.update(descendants(self.process))

    def until_held(self, finished=0):
        """Until so many trials are finished, and another is waiting for `release`."""
        self.until(self.space.with_name(f"held-{finished}").exists)

    def workers(self):
        found = []
        for process in descendants(self.process):
            with suppress(psutil.Error):
                found += [process] if "ImplicitFunc" in " ".join(process.cmdline()) else []
        assert found
        return found

    def ends(self, status, within=300):
        output = self.process.communicate(timeout=within)[0]
        assert self.process.returncode == status, self.said
        assert "Traceback" not in self.said, self.said
        family = self._seen - self._earlier
        left = psutil.wait_procs(family, timeout=10)[1]
        assert not [process.cmdline() for process in left]
        return output

    def ends_well(self):
        """With the scores of an undisturbed study."""
        report = json.loads(self.ends(0))
        assert [trial["valid_bleu"] for trial in report["trials"]] == self._undisturbed
        return report

    def resumes(self):
        self.start()
        report = self.ends_well()
        self.check_mlflow()
        return report

    def refuses_a_second_run(self):
        assert "already running" in cli(*self.arguments, status=2, env=self.env).stderr

    def mlflow(self):
        return mlflow_runs(self.env.get("MLFLOW_TRACKING_URI", f"sqlite:///{self.out}/mlflow.db"))

    def check_mlflow(self):
        client, runs = self.mlflow()
        assert [run.info.status for run in runs] == ["FINISHED"] * 3
        for run, score in zip(runs, self._undisturbed, strict=True):
            losses, scores = (
                client.get_metric_history(run.info.run_id, key) for key in ("loss", "valid_bleu")
            )
            assert len(losses) == len({point.step for point in losses}) >= STEPS // 10
            assert [point.value for point in scores] == [score]

    def kill_everything(self):
        if self.process:
            self._seen.update(descendants(self.process) if self.process.poll() is None else [])
            for member in [self.process, *self._seen]:
                with suppress(psutil.Error):
                    member.kill()
            with suppress(subprocess.TimeoutExpired, ValueError):
                self.process.communicate(timeout=10)
