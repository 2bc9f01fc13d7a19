"""MLflow tracking: the runs to log, the sync that logs them, and the database and server."""
