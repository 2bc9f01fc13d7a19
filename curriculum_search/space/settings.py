"""The `search` section of a search space's file."""

import math
import re
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationInfo, field_validator

from trainers.config.registry import BUILT_IN_REGISTRY
from trainers.settings import (
    Count,
    Number,
    PositiveCount,
    PositiveNumber,
    Settings,
    Switch,
    validate_choice,
)

Cost = Literal["latency", "throughput"]
"""The time that a front trades quality against: for single sentences, or in full batches."""

DEFAULT_FINALISTS = 2
DEFAULT_FRONT_FINALISTS = 6
DEFAULT_SCALES = 0.1, 0.3, 1
"""The rungs, as fractions of the full run length, if `early_stopping` is on and none are given."""
AUTO_SEED_COUNTS = 2, 3, 4, 6
"""Under `confirm_seeds: auto`, the number of fresh seeds at each interim analysis of the final."""
RESUMABLE_KEYS = {
    *("trials", "start_with", "device_hours", "confirm_seeds", "stall_minutes"),
    *("finalists", "min_teacher_bleu"),
    *("cpus_per_trial", "gpus_per_trial", "processes_per_trial", "workers"),
}
"""The keys for budget and resources, which may change on resuming. Others identify the study."""
BUILT_IN_KEY = "built_in"
"""The entry of a `baselines` mapping that switches the built-in baselines on or off."""


class SearchSettings(Settings):
    """The sampler, budget and resources of a study. docs/file-format.md describes each key.

    A study ends with a *final*, which retrains the best trials and the baselines on fresh seeds.
    """

    trials: PositiveCount = 24
    metric: str = "bleu"
    sampler: Literal["tpe", "random", "grid"] = "tpe"
    seed: Count = 0
    scales: Annotated[tuple[PositiveNumber, ...], Field(min_length=1, max_length=6)] = (1,)
    early_stopping: Switch = True
    baselines: Switch | dict[str, Any] = True
    start_with: Annotated[tuple[dict[str, Any], ...], Field(max_length=1000)] = ()
    confirm_seeds: Count | Literal["auto"] = "auto"
    finalists: Annotated[PositiveCount, Field(le=100)] = DEFAULT_FINALISTS
    min_teacher_bleu: Number = 1
    device_hours: PositiveNumber | None = None
    cost: Cost | None = None
    max_latency_ms: PositiveNumber | None = None
    int8: Switch = False
    cpus_per_trial: PositiveCount = 1
    gpus_per_trial: Number | None = None
    processes_per_trial: PositiveCount | None = None
    workers: PositiveCount | None = None
    stall_minutes: PositiveNumber = 20

    @field_validator("metric", mode="before")
    @classmethod
    def _check_metric(cls, metric: object, info: ValidationInfo) -> str:
        return validate_choice((info.context or BUILT_IN_REGISTRY).metrics, metric)

    @property
    def times_trials(self) -> bool:
        """Whether each trial's decoding speed is measured before it is trained."""
        return bool(self.cost or self.max_latency_ms)

    @property
    def world_size(self) -> int:
        """The number of data-parallel processes that train one trial."""
        return self.processes_per_trial or math.ceil(self.gpus_per_trial or 1)

    @property
    def analysis_seed_counts(self) -> tuple[int, ...]:
        """The number of fresh seeds at each interim analysis, after which the final may stop."""
        return AUTO_SEED_COUNTS if self.confirm_seeds == "auto" else (self.confirm_seeds,)

    @property
    def initial_seed_count(self) -> int:
        """The number of fresh seeds at the final's first analysis; 0 if there is no final."""
        return self.analysis_seed_counts[0]

    @property
    def built_in_baselines(self) -> bool:
        """Whether the built-in baselines are trained."""
        if isinstance(self.baselines, dict):
            return bool(self.baselines.get(BUILT_IN_KEY, True))
        return self.baselines

    @property
    def custom_baselines(self) -> dict[str, dict[str, Any]]:
        """The user's baselines: the nested recipe overrides of each, by name."""
        by_name = self.baselines if isinstance(self.baselines, dict) else {}
        return {name: overrides for name, overrides in by_name.items() if name != BUILT_IN_KEY}

    @property
    def has_baselines(self) -> bool:
        return self.built_in_baselines or bool(self.custom_baselines)

    @field_validator("baselines")
    @classmethod
    def _check_baselines(cls, baselines: bool | dict[str, Any]) -> bool | dict[str, Any]:
        if not isinstance(baselines, dict):
            return baselines
        for name, settings in baselines.items():
            if name == BUILT_IN_KEY and not isinstance(settings, bool):
                raise ValueError(f"{BUILT_IN_KEY} should be true or false")
            if not re.fullmatch(r"\w[\w .-]{0,59}", name):
                raise ValueError(f"'{name}' cannot name a baseline; use letters, digits and spaces")
            if name != BUILT_IN_KEY and not isinstance(settings, dict):
                raise ValueError(f"give {name} its settings, as in {{curriculum: {{window: 1}}}}")
        return baselines

    @field_validator("scales")
    @classmethod
    def _check_scales(cls, scales: tuple[float, ...]) -> tuple[float, ...]:
        if list(scales) != sorted(set(scales)) or scales[-1] != 1:
            raise ValueError("they must rise, and end at 1 for full length, as in [0.1, 0.3, 1]")
        return scales

    @field_validator("confirm_seeds")
    @classmethod
    def _check_confirm_seeds(cls, seeds: int | str) -> int | str:
        if seeds == 1:
            raise ValueError(
                "one seed says nothing about seed noise; use auto, 2 or more, or 0 for none"
            )
        return seeds

    @field_validator("gpus_per_trial")
    @classmethod
    def _check_gpus(cls, gpus: float | None) -> float | None:
        if gpus and gpus > 1 and gpus % 1:
            raise ValueError("above 1, it must be a whole number")
        return gpus

    @field_validator("processes_per_trial")
    @classmethod
    def _check_one_process_per_gpu(cls, processes: int | None, info: ValidationInfo) -> int | None:
        gpus = info.data.get("gpus_per_trial")
        if processes and gpus and processes != math.ceil(gpus):
            raise ValueError(
                f"each process needs a GPU of its own, and gpus_per_trial is {gpus:g}. Give only "
                "one of the two"
            )
        return processes
