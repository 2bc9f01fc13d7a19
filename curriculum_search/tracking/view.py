"""The list of runs that MLflow's UI opens with: the best first, without the repeats."""

import json
from collections.abc import Sequence
from urllib.parse import urlencode

from curriculum_search.tracking.database import shared_uri

ORDER = {
    "orderByKey": "metrics.`valid_score`",
    "orderByAsc": False,
    "searchFilter": "tags.role != 'confirmation'",
}
SHOWN = "at_steps", "sat_steps", "nat_steps", "ks", "window", "pacing", "objective"
COLUMNS = {
    "selectedColumns": [
        *(f"metrics.`{name}_score`" for name in ("valid", "confirmed")),
        *(f"params.`curriculum.{name}`" for name in SHOWN),
    ],
    "columnWidths": {"tags.`mlflow.runName`": 300},
}
NAME = "schedules"
TAG, VIEW = f"mlflow.sharedViewState.{NAME}", json.dumps(ORDER | COLUMNS)
"""An address can give the order, but only a view that is saved in the experiment the columns."""


def address(experiments: Sequence[str]) -> str:
    """Where in the UI their runs are."""
    query = {"workflowType": "machine_learning"}
    order = {key: str(value) for key, value in ORDER.items()} | {"orderByAsc": "false"}
    if len(experiments) > 1:
        query |= order | {"experiments": json.dumps(experiments)}
        return f"#/compare-experiments/s?{urlencode(query)}"
    query |= order if shared_uri() else {"viewStateShareKey": NAME}
    return f"#/experiments/{experiments[0]}/runs?{urlencode(query)}" if experiments else ""
