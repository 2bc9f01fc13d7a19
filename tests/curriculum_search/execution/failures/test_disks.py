"""Real file systems that fill up, and that lose what was not yet written."""

import shutil
import subprocess
from contextlib import contextmanager, suppress

import pytest

pytestmark = pytest.mark.cluster


@pytest.fixture(autouse=True)
def _real_fsync(monkeypatch):
    monkeypatch.setenv("TESTS_KEEP_FSYNC", "1")


@contextmanager
def mounted(folder, *what):
    folder.mkdir(exist_ok=True)
    subprocess.run(["mount", *what, folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_full_disk_stops_the_study_until_there_is_room(scene, tmp_path):
    scene.out, filler = tmp_path / "disk" / "out", tmp_path / "disk" / "filler"
    with mounted(tmp_path / "disk", "-t", "tmpfs", "-o", "size=32m", "tmpfs"):
        scene.hold(1)
        scene.start()
        scene.until_held(finished=1)
        with suppress(OSError), filler.open("wb", buffering=0) as file:
            while True:
                file.write(bytes(4096))
        scene.release(1)
        scene.ends(1)
        assert "The disk is full" in scene.said and "resume with:" in scene.said
        filler.unlink()
        scene.resumes()


def test_a_power_cut_loses_no_finished_trial(scene, tmp_path):
    disk, before, after = tmp_path / "disk", tmp_path / "before.img", tmp_path / "after.img"
    scene.out = disk / "out"
    subprocess.run(["mkfs.ext4", "-q", before, "64m"], check=True)
    with mounted(disk, "-o", "loop,noauto_da_alloc", before):
        scene.hold(2)
        scene.start()
        scene.until_held(finished=2)
        scene.kill_everything()
        scene.release(2)
        shutil.copyfile(before, after)  # the device, without what the kernel still holds for it
    with mounted(disk, "-o", "loop", after):
        scene.resumes()
        assert "Trial 0" not in scene.said and "Trial 1" not in scene.said
