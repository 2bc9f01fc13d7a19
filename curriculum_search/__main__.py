"""The entry point of `python -m curriculum_search`."""

import sys
from pathlib import Path

# `python -m` looks in the current folder first, where a `trainers/` would hide ours.
if sys.path[0] == str(Path.cwd()) != str(Path(__file__).parents[1]):
    del sys.path[0]

from curriculum_search.cli import main

main()
