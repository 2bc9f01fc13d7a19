"""Execution of a study's jobs. `train` dispatches its own through `tuning` and `ranks` too.

A job is chosen in `queue` and dispatched by `driver`. Ray Tune (`tuning`) sends it to a worker,
where `trainable` calls `jobs.run_job`, in one process or in several (`ranks`). Its events go back
to the driver, which charges their time to the `budget`.
"""
