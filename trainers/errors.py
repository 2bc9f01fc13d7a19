"""The failures that users are told about in a sentence, without a traceback."""

import errno


class InputError(Exception):
    """Something the user gave is wrong. The message says where, and what to do about it."""


class TrainingError(Exception):
    """Training cannot go on, and trying again would end the same way."""


class PluginError(TrainingError):
    """A user's own code has failed. The message names its file and line."""


def explained(error: Exception) -> str:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        where = f" at {error.filename}" if error.filename else ""
        return f"The disk is full{where}. Make room; `clean` frees a store's checkpoints."
    return str(error)
