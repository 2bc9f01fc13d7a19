"""The `curriculum` section of a recipe, and how it compiles into a schedule."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    ConfigDict,
    Field,
    PrivateAttr,
    SerializerFunctionWrapHandler,
    Strict,
    ValidationInfo,
    field_validator,
    model_serializer,
    model_validator,
)

from trainers.config.effect import DEFAULT_PACING, FINAL_K_KEY, has_effect, objective_name
from trainers.config.registry import BUILT_IN_REGISTRY, CURRICULUM_KEYS, SCHEDULE_KEYS, Registry
from trainers.config.sections import FiniteK
from trainers.curriculum.pacing import split_steps, stage_starts_from_shares
from trainers.curriculum.schedule import K, N, Schedule, Targets, TaskMix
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


class StageSettings(Settings):
    steps: Count
    ks: Annotated[tuple[FiniteK | Literal["N"], ...], Field(min_length=1)]
    weights: tuple[Number, ...] | None = None
    targets: Targets | None = None

    @model_validator(mode="after")
    def _weights_fit(self) -> Self:
        weights = self.weights
        if weights is not None and not (len(weights) == len({*self.ks}) == len(self.ks)):
            raise ValueError(
                f"give one of the weights for each k of {list(self.ks)}, and no k twice"
            )
        if weights is not None and not any(weights):
            raise ValueError("the weights are all zero; raise one")
        return self

    @model_serializer(mode="wrap")
    def _as_written(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in dump(self).items() if value is not None}

    @property
    def task_mix(self) -> TaskMix:
        return TaskMix.of(self.ks, self.weights, self.targets)


class Curriculum(Settings):
    """Three phases (AT, SAT, NAT), or the user's own `stages`; and the objective at k = N.

    The keys that are not declared here are the objectives' own. The validation context is the
    `Registry` that knows them.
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
    def _known_pacing(cls, pacing: object, info: ValidationInfo) -> object:
        if isinstance(pacing, list | tuple):
            return pacing
        return validate_choice((info.context or BUILT_IN_REGISTRY).pacings, pacing, " or be a list")

    @field_validator("objective", mode="before")
    @classmethod
    def _known_objective(cls, objective: object, info: ValidationInfo) -> object:
        return validate_choice((info.context or BUILT_IN_REGISTRY).objectives, objective)

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        self._check_objective_settings()
        if self.stages is None:
            self._check_phases()
        if not self.schedule().steps:
            raise ValueError("it has no steps at all; give a phase or a stage some")
        return self

    def _check_objective_settings(self) -> None:
        """A key is checked by the chosen objective or, if it is another's, by that one."""
        written, objectives = self.model_extra, self.registry.objectives
        assert written is not None
        written |= validate_across((objectives[self.objective], *objectives.values()), written)
        with plugin_errors():  # so that a faulty property shows before anything is trained
            chosen = self.chosen_objective()
            _ = chosen.anneals, chosen.cost, chosen.noise_channels

    def _check_phases(self) -> None:
        for one, other in MUTUALLY_EXCLUSIVE_KEYS:
            if getattr(self, one) is not None and getattr(self, other) is not None:
                raise ValueError(f"{one} and {other} are both given; remove one")
        at, sat, nat = self.phases()
        if nat < 0:
            raise ValueError(
                f"at_steps ({at}) and sat_steps ({sat}) do not fit in total_steps "
                f"({at + sat + nat}); shorten a phase or raise total_steps"
            )
        if not sat:
            return
        stages = len(self._sat_tasks())
        if not stages:
            raise ValueError(
                f"window {self.window} is wider than the ladder 1, {list(self.ks)}, N; "
                f"use at most {len(self.ks) + 2}"
            )
        if isinstance(self.pacing, tuple) and (len(self.pacing) != stages or not any(self.pacing)):
            raise ValueError(
                f"pacing {list(self.pacing)} does not fit: these ks and window make {stages} "
                f"stages, so give {stages} shares, not all zero"
            )

    @property
    def registry(self) -> Registry:
        return self._registry

    def phases(self) -> tuple[int, int, int]:
        """AT, SAT and NAT steps. Those left out take the paper's proportions, 1 : 3 : 4."""
        total = self.total_steps or DEFAULT_TOTAL_STEPS
        scale = total if self.nat_steps is None else 2 * self.nat_steps
        default_at = 0 if self.start_from_teacher else scale // 8
        at = _phase_steps(self.at_steps, self.at_share, total, default_at)
        sat = _phase_steps(self.sat_steps, self.sat_share, total, 3 * scale // 8)
        return at, sat, total - at - sat if self.nat_steps is None else self.nat_steps

    def sat_stages(self) -> list[tuple[int, tuple[K, ...]]]:
        """The SAT phase as (steps, ks), with the stages that get no steps still in it."""
        tasks = self._sat_tasks()
        try:
            starts = self.stage_starts()
        except PluginError:  # a trial with a `pacing_error` is never trained, but it is shown
            starts = stage_starts_from_shares([1] * len(tasks))
        return list(zip(split_steps(self.phases()[1], starts), tasks, strict=True)) if tasks else []

    def stage_starts(self) -> list[float]:
        """The share of the SAT phase at which each of its stages begins."""
        if not (stages := len(self._sat_tasks())):
            return []
        if isinstance(self.pacing, tuple):
            return stage_starts_from_shares(self.pacing)
        return self.registry.pacings[self.pacing].starts(stages, self.base, self.rate or stages)

    @property
    def pacing_error(self) -> str | None:
        """Why a plugin's pacing function gives no schedule for these settings."""
        try:
            self.stage_starts()
        except PluginError as error:
            return str(error)
        return None

    def _sat_tasks(self) -> list[tuple[K, ...]]:
        has_phase = self.stages is None and self.phases()[1]
        return window_stages(self.ks, self.window, self.final_k) if has_phase else []

    def schedule(self) -> Schedule:
        if self.stages is not None:
            return Schedule.of((stage.steps, stage.task_mix) for stage in self.stages)
        at, _, nat = self.phases()
        return Schedule.of([(at, [1]), *self.sat_stages(), (nat, [self.final_k])])

    def chosen_objective(self) -> Objective:
        """The default stands in where k = N is never reached."""
        values = {FINAL_K_KEY: self.final_k, "curriculum.stages": self.stages}
        name = objective_name((values | {"curriculum.objective": self.objective}).get)
        kind, written = self.registry.objectives[name], self.model_extra or {}
        own = kind.model_validate({k: v for k, v in written.items() if k in kind.model_fields})
        stretch = self.registry.length_ratio_p99
        return own.without_outgrown(self.registry.inherited, stretch).sized(stretch)

    def resolved(self) -> dict[str, Any]:
        """The values that shape training, defaults included, and none of the others."""
        values = self.model_dump(mode="json", include=set(CURRICULUM_KEYS))
        if self.stages is None:
            at, sat, nat = self.phases()
            values |= _in_steps(at, sat, at + sat + nat)
            values |= {"rate": self.rate or float(len(self._sat_tasks()))}
        dotted = {f"curriculum.{key}": value for key, value in values.items()}
        dotted[FINAL_K_KEY] = self.final_k
        own = {
            key: value
            for key, value in values.items()
            if value is not None and has_effect(f"curriculum.{key}", dotted.get, self.registry)
        }
        return own | self.chosen_objective().model_dump(mode="json")

    def with_overrides(self, **values: Any) -> Self:
        return self._validated(self.model_dump() | values, self.registry)

    def with_schedule(self, **values: Any) -> Self:
        """A copy whose schedule is made of `values` and the defaults alone."""
        return self._validated(self.model_dump(exclude=set(SCHEDULE_KEYS)) | values, self.registry)

    def with_registry(self, registry: Registry) -> Self:
        return self._validated(self.model_dump(), registry)

    def _validated(self, values: dict[str, Any], registry: Registry) -> Self:
        return self.model_validate(values | {FINAL_K_KEY: self.final_k}, context=registry)

    def scaled(self, factor: float) -> Self:
        """The same curriculum with `factor` times the steps."""
        if self.stages is not None:
            stages = [s.model_dump() | {"steps": round(s.steps * factor)} for s in self.stages]
            return self.with_overrides(stages=stages)
        at, sat, nat = self.phases()
        # Boundaries are scaled, not lengths, so that rounding cannot overfill the total.
        at, both, total = (round(steps * factor) for steps in (at, at + sat, at + sat + nat))
        return self.with_overrides(**_in_steps(at, both - at, total))


def _phase_steps(steps: int | None, share: float | None, total: int, default: int) -> int:
    if share is not None:  # rounded down, so that shares which sum to 1 cannot overfill the total
        return int(round(share * total, 6))
    return default if steps is None else steps


def _in_steps(at: int, sat: int, total: int) -> dict[str, int | None]:
    unset = dict.fromkeys(("at_share", "sat_share", "nat_steps"))
    return {"at_steps": at, "sat_steps": sat, "total_steps": total, **unset}
