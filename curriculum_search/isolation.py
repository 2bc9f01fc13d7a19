"""Switching off what Ray and MLflow do by default that reaches beyond the machine.

Both read these as they are imported, so `keep_to_this_machine` has to be called first.
"""

import os

NO_CALLS_HOME = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Even with statistics off, a cluster reports that they are.
    "RAY_USAGE_STATS_REPORT_URL": "disabled://",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_ENABLE_AI_GATEWAY": "false",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
}
# Without this, Ray finds its address by connecting to a public DNS server, and listens there.
LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


def keep_to_this_machine(*, on_cluster: bool = False) -> None:
    os.environ.update(NO_CALLS_HOME if on_cluster else NO_CALLS_HOME | LOOPBACK_ONLY)
