"""Measurements for the docs. Run each from the checkout: `python -m benchmarks.NAME --help`."""
