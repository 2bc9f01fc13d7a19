"""The failures that users are told about in a sentence, without a traceback."""


class InputError(Exception):
    """Something the user gave is wrong. The message says where, and what to do about it."""


class TrainingError(Exception):
    """Training cannot go on, and trying again would end the same way."""
