"""The cores and GPUs that this process may use. No torch."""

import os
import shutil
import subprocess


def usable_cores() -> int:
    """Those that this process is pinned to, and of them, as many as Slurm has allocated."""
    pinned = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(pinned or 1, int(os.environ.get("SLURM_CPUS_ON_NODE") or pinned or 1))


def has_gpu() -> bool:
    """This asks nvidia-smi, because the search's own process has no other use for torch."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not shutil.which("nvidia-smi"):
        return False
    return b"GPU 0" in subprocess.run(["nvidia-smi", "--list-gpus"], capture_output=True).stdout
