"""The cores and GPUs that this process may use. No torch."""

import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

from trainers.files import name_of


def usable_cores() -> int:
    """Those that this process is pinned to, and of them, as many as Slurm has allocated."""
    pinned = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(pinned or 1, int(os.environ.get("SLURM_CPUS_ON_NODE") or pinned or 1))


def has_gpu() -> bool:
    """This asks nvidia-smi, because the search's own process has no other use for torch."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not shutil.which("nvidia-smi"):
        return False
    return b"GPU 0" in subprocess.run(["nvidia-smi", "--list-gpus"], capture_output=True).stdout


def processor() -> str:
    """A name for this kind of CPU. Virtual machines hide the model, but not its features."""
    described = Path("/proc/cpuinfo")
    first = described.read_text().partition("\n\n")[0] if described.exists() else platform.node()
    facts = re.findall(r"^(?:model|cpu family|flags|Features|CPU part).*", first, re.MULTILINE)
    return name_of(facts or first)
