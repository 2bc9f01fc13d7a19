"""The errors that are shown to users as one message, without a traceback."""

import errno
import re

OUT_OF_MEMORY_MESSAGE = (
    "It ran out of memory. Raise training.accumulation, or lower training.batch_tokens or the "
    "model's size."
)
# Torch has no one class for running out of memory.
OUT_OF_MEMORY_MARKERS = (
    "MemoryError",
    "allocate memory",
    "out of memory",
    "bad_alloc",
    "size calculation",
)
CUDA_ERROR_PATTERN = re.compile(
    r"AcceleratorError|CUDA (driver )?error|CU(BLAS|DNN)_STATUS|Error \[CUDA", re.I
)


class InputError(Exception):
    """The user's input is wrong. The message says where, and what to do about it."""


class Damaged(InputError):
    """A file that this program wrote is corrupt or missing."""

    def __init__(self, path: object, remedy: str = "Restore it from a copy.") -> None:
        super().__init__(f"{path} is damaged or missing. {remedy}")
        self.path = path


class TrainingError(Exception):
    """Training cannot go on, and trying again would end the same way."""


class PluginError(TrainingError):
    """A user's own code has failed. The message names its file and line."""


def is_out_of_memory(error: Exception) -> bool:
    if not isinstance(error, RuntimeError | MemoryError):
        return False
    text = f"{type(error).__name__}: {error}"
    return any(marker in text for marker in OUT_OF_MEMORY_MARKERS)


def is_device_failure(error: BaseException | None) -> bool:
    """Return whether the error, or any of its causes, is a sticky CUDA error.

    One such as an illegal address lasts until the process ends. Running out of memory does not.
    """
    if not isinstance(error, Exception) or is_out_of_memory(error):
        return False
    if isinstance(error, RuntimeError) and CUDA_ERROR_PATTERN.search(f"{type(error)} {error}"):
        return True
    return is_device_failure(error.__cause__)


def user_message(error: Exception) -> str:
    """Return the error's message for the user, with a remedy if memory or disk has run out."""
    if is_out_of_memory(error):
        return OUT_OF_MEMORY_MESSAGE
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        location = f" at {error.filename}" if error.filename else ""
        return f"The disk is full{location}. Make room; `clean` frees a store's spare checkpoints."
    return str(error)


def summarise_error(error: BaseException) -> str:
    """Return one line of an error: a compiler's or CUDA's `error:` line, or else the first."""
    error_line = re.search(r"\b(fatal |CUDA )?error: .+", str(error))
    if error_line:
        return error_line[0]
    return f"{type(error).__name__}: {str(error).strip()}".partition("\n")[0][:300]
