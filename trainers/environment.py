"""Detection of this machine's cores, GPUs and optional libraries. No torch."""

import os
import platform
import re
import shutil
import subprocess
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from trainers.errors import InputError
from trainers.files import content_hash

SAFE_LOAD_KWARGS = {"trust_remote_code": False, "local_files_only": True}
"""Arguments for Hugging Face's `from_pretrained` that forbid remote code and downloads."""


def usable_cores() -> int:
    """Return the number of cores in this process's CPU affinity, capped by Slurm's allocation."""
    pinned = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    num_cores = pinned or 1
    return min(num_cores, int(os.environ.get("SLURM_CPUS_ON_NODE") or num_cores))


def has_gpu() -> bool:
    """Return whether a GPU is visible. It asks nvidia-smi, so the caller need not import torch."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not shutil.which("nvidia-smi"):
        return False
    return b"GPU 0" in subprocess.run(["nvidia-smi", "--list-gpus"], capture_output=True).stdout


def get_cpu_fingerprint() -> str:
    """Return a hash of the CPU's model and feature flags, or of the host name if they are unknown.

    Virtual machines hide the model, but not its features.
    """
    cpuinfo = Path("/proc/cpuinfo")
    description = cpuinfo.read_text().partition("\n\n")[0] if cpuinfo.exists() else platform.node()
    fields = re.findall(
        r"^(?:model|cpu family|flags|Features|CPU part).*", description, re.MULTILINE
    )
    return content_hash(fields or description)


def require_extra(extra: str, module: str, needed_by: str) -> None:
    """Raise InputError, naming the pip extra to install, if `module` is not installed."""
    if not find_spec(module):
        raise InputError(
            f"{needed_by} needs {module}. In the checkout, run `pip install '.[{extra}]'`."
        )


def import_transformers_quietly() -> Any:
    transformers = import_module("transformers")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers
