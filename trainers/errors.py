"""The failures that users are told about in a sentence, without a traceback."""

import errno
import re

OUT_OF_MEMORY_MESSAGE = (
    "It ran out of memory. Raise training.accumulation, or lower training.batch_tokens or the "
    "model's size."
)
# Torch has no one class for running out of memory.
MEMORY_SIGNS = ("MemoryError", "allocate memory", "out of memory", "bad_alloc", "size calculation")
DEVICE_SIGNS = re.compile(
    r"AcceleratorError|CUDA (driver )?error|CU(BLAS|DNN)_STATUS|Error \[CUDA", re.I
)


class InputError(Exception):
    """Something the user gave is wrong. The message says where, and what to do about it."""


class Damaged(InputError):
    """A file that we wrote is not as we left it."""

    def __init__(self, path: object, remedy: str = "Restore it from a copy.") -> None:
        super().__init__(f"{path} is damaged or missing. {remedy}")
        self.path = path


class TrainingError(Exception):
    """Training cannot go on, and trying again would end the same way."""


class PluginError(TrainingError):
    """A user's own code has failed. The message names its file and line."""


def is_out_of_memory(error: Exception) -> bool:
    text = f"{type(error).__name__}: {error}"
    return isinstance(error, RuntimeError | MemoryError) and any(s in text for s in MEMORY_SIGNS)


def is_device_failure(error: BaseException | None) -> bool:
    """Whether CUDA has failed in a way that lasts until the process ends, as after an illegal
    address. Running out of memory does not last."""
    if not isinstance(error, Exception) or is_out_of_memory(error):
        return False
    is_own = isinstance(error, RuntimeError) and DEVICE_SIGNS.search(f"{type(error)} {error}")
    return bool(is_own) or is_device_failure(error.__cause__)


def user_message(error: Exception) -> str:
    if is_out_of_memory(error):
        return OUT_OF_MEMORY_MESSAGE
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        where = f" at {error.filename}" if error.filename else ""
        return f"The disk is full{where}. Make room; `clean` frees a store's spare checkpoints."
    return str(error)


def summarise_error(error: BaseException) -> str:
    """One line of a long error: a compiler's own complaint if it has one, or else the first."""
    if complaint := re.search(r"\b(fatal |CUDA )?error: .+", str(error)):
        return complaint[0]
    return f"{type(error).__name__}: {str(error).strip()}".partition("\n")[0][:300]
