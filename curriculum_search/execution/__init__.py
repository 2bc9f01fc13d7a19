"""Running a study's jobs.

A job is chosen in `queue` and handed out by `driver`. Ray Tune (`tuning`) takes it to a worker,
where `trainable` runs `jobs.work`, in one process or in several (`ranks`). Its events go back to
the driver, which charges their time to the `budget`.
"""
