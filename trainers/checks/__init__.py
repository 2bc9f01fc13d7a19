"""Checks that training works on this machine, for `doctor` and `benchmarks.check_gpu`."""
