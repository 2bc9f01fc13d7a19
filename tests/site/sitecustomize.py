"""Python runs this in each process that a test starts, since conftest.py puts it on the path."""

import atexit
import gc
import os

# Garbage collection walks all of torch, Ray and MLflow, which is a quarter of the time to import
# them. Freezing skips the last collection, at exit.
gc.set_threshold(50_000)
atexit.register(gc.freeze)

# Only a test that cuts the power needs to wait for the disk.
if "TESTS_KEEP_FSYNC" not in os.environ:
    os.fsync = lambda descriptor: None
