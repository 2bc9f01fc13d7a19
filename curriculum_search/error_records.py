"""A command's error as data, for the Python API and for `--cluster`, which both run commands."""

import json
import os

from trainers.errors import InputError, TrainingError, explained

SWITCH = "CURRICULUM_SEARCH_ERROR_RECORDS"
"""With this variable set, a command that fails ends its standard output with a line of JSON."""
MARK = b'{"error": '


def print_record(error: Exception) -> None:
    if os.environ.get(SWITCH):
        kind = "input" if isinstance(error, InputError) else "training"
        print(f"\n{json.dumps({'error': kind, 'message': explained(error)})}", flush=True)


def recorded_error(output: bytes) -> InputError | TrainingError | None:
    """None if the command ended without one, as when it was killed."""
    last_line = output.strip().rpartition(b"\n")[2]
    if not last_line.startswith(MARK):
        return None
    record = json.loads(last_line)
    return (InputError if record["error"] == "input" else TrainingError)(record["message"])
