"""MLflow: its runs, its database and its server."""
