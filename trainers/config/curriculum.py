"""The `curriculum` section of a recipe, and how it compiles into a training schedule.

The curriculum is TCL-NAT's (Liu et al. 2020). A task's k is the number of tokens decoded at once.
Training goes from k = 1 (the AT phase) through rising values of k (SAT) to k = N, all (NAT).
"""

from typing import Annotated, Any, Self

from pydantic import (
    ConfigDict,
    Field,
    PrivateAttr,
    Strict,
    ValidationInfo,
    field_validator,
    model_validator,
)

from trainers.config.effect import (
    DEFAULT_PACING,
    FINAL_K_KEY,
    has_effect,
    objective_name,
    uses_total_steps,
)
from trainers.config.registry import BUILT_IN_REGISTRY, CURRICULUM_KEYS, SCHEDULE_KEYS, Registry
from trainers.config.sections import FiniteK
from trainers.config.stages import (
    StageSettings,
    check_single_rest_stage,
    check_stages_fill,
    resized_lengths,
    resized_stages,
    stage_lengths,
    steps_of_share,
)
from trainers.curriculum.pacing import split_steps, stage_starts_from_shares
from trainers.curriculum.schedule import K, N, Schedule
from trainers.curriculum.window import window_stages
from trainers.errors import PluginError
from trainers.objectives import DEFAULT_OBJECTIVE, Objective
from trainers.plugins import plugin_errors
from trainers.settings import (
    Count,
    Number,
    PositiveCount,
    PositiveNumber,
    Settings,
    Share,
    Switch,
    validate_across,
    validate_choice,
)

DEFAULT_TOTAL_STEPS = 2400
MUTUALLY_EXCLUSIVE_KEYS = [
    *(("nat_steps", key) for key in ("total_steps", "at_share", "sat_share")),
    ("at_steps", "at_share"),
    ("sat_steps", "sat_share"),
]


class Curriculum(Settings):
    """The schedule, as three phases (AT, SAT, NAT) or explicit `stages`, and the NAT objective.

    Keys that are not declared here are settings of the objectives. The validation context is the
    `Registry` that lists the objectives and the pacing functions.
    """

    model_config = ConfigDict(extra="allow")

    ks: Annotated[tuple[FiniteK, ...], Field(min_length=1, max_length=64)] = (2, 4, 8, 16)
    window: PositiveCount = 2
    pacing: str | tuple[Number, ...] = DEFAULT_PACING
    base: Annotated[float, Strict(), Field(gt=1, le=100)] = 1.5
    rate: PositiveNumber | None = None
    at_steps: Count | None = None
    sat_steps: Count | None = None
    at_share: Share | None = None
    sat_share: Share | None = None
    nat_steps: Count | None = None
    total_steps: PositiveCount | None = None
    stages: tuple[StageSettings, ...] | None = None
    start_from_teacher: Switch = False
    objective: str = DEFAULT_OBJECTIVE.name
    final_k: K = Field(default=N, alias="decoding.k", exclude=True)
    """The task of the last phase. The recipe passes it on from its `decoding`."""

    _registry: Registry = PrivateAttr()

    def model_post_init(self, context: Registry | None) -> None:
        self._registry = context or BUILT_IN_REGISTRY

    @field_validator("pacing", mode="before")
    @classmethod
    def _check_pacing_name(cls, pacing: object, info: ValidationInfo) -> object:
        if isinstance(pacing, list | tuple):
            return pacing
        return validate_choice((info.context or BUILT_IN_REGISTRY).pacings, pacing, " or be a list")

    @field_validator("objective", mode="before")
    @classmethod
    def _check_objective_name(cls, objective: object, info: ValidationInfo) -> object:
        return validate_choice((info.context or BUILT_IN_REGISTRY).objectives, objective)

    @field_validator("stages")
    @classmethod
    def _check_rest_stage(
        cls, stages: tuple[StageSettings, ...] | None
    ) -> tuple[StageSettings, ...] | None:
        check_single_rest_stage(stages or ())
        return stages

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        self._check_objective_settings()
        if self.stages is None:
            self._check_phases()
        elif uses_total_steps(self.stages):
            check_stages_fill(self.stages, self._total_or_default)
        if not self.schedule().steps:
            raise ValueError("it has no steps at all; give a phase or a stage some")
        return self

    def _check_objective_settings(self) -> None:
        """Validate each extra key with the chosen objective, or else with another that has it."""
        settings = self.model_extra
        assert settings is not None
        objectives = self.registry.objectives
        settings |= validate_across((objectives[self.objective], *objectives.values()), settings)
        with plugin_errors():  # so that a faulty property shows before anything is trained
            objective = self.chosen_objective()
            _ = objective.anneals, objective.cost, objective.noise_channels

    def _check_phases(self) -> None:
        """Raise ValueError if the phases' lengths, the window and the pacing do not agree."""
        for first, second in MUTUALLY_EXCLUSIVE_KEYS:
            if getattr(self, first) is not None and getattr(self, second) is not None:
                raise ValueError(f"{first} and {second} are both given; remove one")
        at, sat, nat = self.phases()
        if nat < 0:
            raise ValueError(
                f"at_steps ({at}) and sat_steps ({sat}) do not fit in total_steps "
                f"({at + sat + nat}); shorten a phase or raise total_steps"
            )
        if not sat:
            return
        num_stages = len(self._sat_tasks())
        if not num_stages:
            raise ValueError(
                f"window {self.window} is wider than the ladder 1, {list(self.ks)}, N; "
                f"use at most {len(self.ks) + 2}"
            )
        if isinstance(self.pacing, tuple) and (
            len(self.pacing) != num_stages or not any(self.pacing)
        ):
            raise ValueError(
                f"pacing {list(self.pacing)} does not fit: these ks and window make {num_stages} "
                f"stages, so give {num_stages} shares, not all zero"
            )

    @property
    def registry(self) -> Registry:
        return self._registry

    @property
    def _total_or_default(self) -> int:
        return self.total_steps or DEFAULT_TOTAL_STEPS

    def phases(self) -> tuple[int, int, int]:
        """Return the AT, SAT and NAT steps. The default ratio is the paper's, 1 : 3 : 4."""
        total = self._total_or_default
        implied_total = total if self.nat_steps is None else 2 * self.nat_steps
        default_at = 0 if self.start_from_teacher else implied_total // 8
        at = _phase_steps(self.at_steps, self.at_share, total, default_at)
        sat = _phase_steps(self.sat_steps, self.sat_share, total, 3 * implied_total // 8)
        nat = total - at - sat if self.nat_steps is None else self.nat_steps
        return at, sat, nat

    def sat_stages(self) -> list[tuple[int, tuple[K, ...]]]:
        """Return each stage of the SAT phase as (steps, ks), including any that get no steps."""
        tasks = self._sat_tasks()
        if not tasks:
            return []
        try:
            starts = self.stage_starts()
        except PluginError:  # a trial with a `pacing_error` is never trained, but it is shown
            starts = stage_starts_from_shares([1] * len(tasks))
        _, sat_steps, _ = self.phases()
        return list(zip(split_steps(sat_steps, starts), tasks, strict=True))

    def stage_starts(self) -> list[float]:
        """Return the fraction of the SAT phase at which each of its stages begins."""
        num_stages = len(self._sat_tasks())
        if not num_stages:
            return []
        if isinstance(self.pacing, tuple):
            return stage_starts_from_shares(self.pacing)
        pacing = self.registry.pacings[self.pacing]
        return pacing.starts(num_stages, self.base, self.rate or num_stages)

    @property
    def pacing_error(self) -> str | None:
        """The error that a plugin's pacing function gives for these settings, if any."""
        try:
            self.stage_starts()
        except PluginError as error:
            return str(error)
        return None

    def _sat_tasks(self) -> list[tuple[K, ...]]:
        """Return the ks that each SAT stage trains together; none if there is no SAT phase."""
        has_sat_phase = self.stages is None and self.phases()[1] != 0
        return window_stages(self.ks, self.window, self.final_k) if has_sat_phase else []

    def custom_stages(self) -> list[tuple[int, StageSettings]]:
        """Return each entry of `stages` as (steps, entry), including any that get no steps."""
        stages = self.stages or ()
        return list(zip(stage_lengths(stages, self._total_or_default), stages, strict=True))

    def schedule(self) -> Schedule:
        if self.stages is not None:
            return Schedule.of((steps, stage.task_mix) for steps, stage in self.custom_stages())
        at, _, nat = self.phases()
        return Schedule.of([(at, [1]), *self.sat_stages(), (nat, [self.final_k])])

    def chosen_objective(self) -> Objective:
        """Return the NAT objective with its settings, or the default one if k = N is never trained.

        Settings that depend on the corpus's target-to-source length ratio are fitted to it.
        """
        values = {
            FINAL_K_KEY: self.final_k,
            "curriculum.stages": self.stages,
            "curriculum.objective": self.objective,
        }
        objective_class = self.registry.objectives[objective_name(values.get)]
        extra = self.model_extra or {}
        settings = {key: extra[key] for key in extra if key in objective_class.model_fields}
        objective = objective_class.model_validate(settings)
        length_ratio = self.registry.length_ratio_p99
        return objective.without_outgrown(self.registry.inherited, length_ratio).sized(length_ratio)

    def resolved(self) -> dict[str, Any]:
        """Return the values that affect training, defaults included, and none of the others."""
        values = self.model_dump(mode="json", include=set(CURRICULUM_KEYS))
        if self.stages is None:
            at, sat, nat = self.phases()
            values |= _absolute_phase_settings(at, sat, at + sat + nat)
            values |= {"rate": self.rate or float(len(self._sat_tasks()))}
        else:
            values["total_steps"] = self._total_or_default
        dotted = {f"curriculum.{key}": value for key, value in values.items()}
        dotted[FINAL_K_KEY] = self.final_k
        effective = {
            key: value
            for key, value in values.items()
            if value is not None and has_effect(f"curriculum.{key}", dotted.get, self.registry)
        }
        return effective | self.chosen_objective().model_dump(mode="json")

    def with_overrides(self, **overrides: Any) -> Self:
        """Return a validated copy with some settings replaced."""
        return self._revalidate(self.model_dump() | overrides, self.registry)

    def with_schedule(self, **schedule: Any) -> Self:
        """Return a copy with these schedule settings, and the defaults for all other such keys."""
        other_settings = self.model_dump(exclude=set(SCHEDULE_KEYS))
        return self._revalidate(other_settings | schedule, self.registry)

    def with_registry(self, registry: Registry) -> Self:
        return self._revalidate(self.model_dump(), registry)

    def _revalidate(self, values: dict[str, Any], registry: Registry) -> Self:
        """Return a curriculum of dumped `values`, with this one's `final_k`, which dumps omit."""
        return self.model_validate(values | {FINAL_K_KEY: self.final_k}, context=registry)

    def resized(self, total: int) -> Self:
        """Return a curriculum with the same proportions, and exactly `total` steps."""
        if self.stages is not None:
            stages = resized_stages(self.stages, self.schedule().steps, total)
            return self.with_overrides(stages=stages, total_steps=total)
        at, sat, _ = resized_lengths(self.phases(), total)
        return self.with_overrides(**_absolute_phase_settings(at, sat, total))

    def scaled(self, factor: float) -> Self:
        """Return the same curriculum with `factor` times the steps."""
        if self.stages is not None and uses_total_steps(self.stages):
            return self.resized(round(self._total_or_default * factor))
        if self.stages is not None:
            stages = [
                stage.model_dump() | {"steps": round(steps * factor)}
                for steps, stage in self.custom_stages()
            ]
            return self.with_overrides(stages=stages)
        at, sat, nat = self.phases()
        # Boundaries are scaled, not lengths, so that rounding cannot overfill the total.
        at_end, sat_end, total = (round(step * factor) for step in (at, at + sat, at + sat + nat))
        return self.with_overrides(**_absolute_phase_settings(at_end, sat_end - at_end, total))


def _phase_steps(steps: int | None, share: float | None, total: int, default: int) -> int:
    """Return a phase's length, which is given as steps, as a share of `total`, or not at all."""
    if share is not None:
        return steps_of_share(share, total)
    return default if steps is None else steps


def _absolute_phase_settings(at: int, sat: int, total: int) -> dict[str, int | None]:
    """Return settings that give the phases in steps, and unset the keys that would conflict."""
    unset = dict.fromkeys(("at_share", "sat_share", "nat_steps"))
    return {"at_steps": at, "sat_steps": sat, "total_steps": total, **unset}
