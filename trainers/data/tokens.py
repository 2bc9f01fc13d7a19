"""The token ids that mean the same in every vocabulary."""

PAD, UNKNOWN, END = 0, 1, 2
BLANK = PAD
"""CTC's blank is the padding token, so it needs no weights of its own."""
