"""What this machine offers: its cores, its GPUs and the optional libraries. No torch."""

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


def usable_cores() -> int:
    """Those that this process is pinned to, and of them, as many as Slurm has allocated."""
    pinned = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(pinned or 1, int(os.environ.get("SLURM_CPUS_ON_NODE") or pinned or 1))


def has_gpu() -> bool:
    """This asks nvidia-smi, because the search's own process has no other use for torch."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not shutil.which("nvidia-smi"):
        return False
    return b"GPU 0" in subprocess.run(["nvidia-smi", "--list-gpus"], capture_output=True).stdout


def get_cpu_fingerprint() -> str:
    """A name for this kind of CPU. Virtual machines hide the model, but not its features."""
    described = Path("/proc/cpuinfo")
    first = described.read_text().partition("\n\n")[0] if described.exists() else platform.node()
    facts = re.findall(r"^(?:model|cpu family|flags|Features|CPU part).*", first, re.MULTILINE)
    return content_hash(facts or first)


def require_extra(extra: str, module: str, needed_by: str) -> None:
    if not find_spec(module):
        raise InputError(
            f"{needed_by} needs {module}. In the checkout, run `pip install '.[{extra}]'`."
        )


def import_transformers_quietly() -> Any:
    transformers = import_module("transformers")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers
