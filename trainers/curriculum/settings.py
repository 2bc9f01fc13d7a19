"""The `curriculum` section of a recipe, and how it compiles into a schedule."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, Strict, model_validator

from trainers.curriculum.objective import OBJECTIVE_KEYS, OWN_KEYS, Objective, ObjectiveName
from trainers.curriculum.pacing import PacingFunction, paced_steps, shared_steps
from trainers.curriculum.schedule import K, N, Schedule
from trainers.curriculum.window import window_stages
from trainers.settings import Count, Number, PositiveCount, PositiveNumber, Settings, Switch

DEFAULT_TOTAL_STEPS = 2400
FiniteK = Annotated[int, Strict(), Field(ge=1, le=1024)]
Share = Annotated[float, Strict(), Field(ge=0, le=1)]
BESIDE_SCHEDULE = {"objective", "start_from_teacher", *OBJECTIVE_KEYS}
DECIDED_IN_ORDER = ("stages", "sat_steps", "pacing", "objective")
"""The keys whose values decide whether the others matter."""


def has_effect(key: str, values: Mapping[str, Any]) -> bool:
    """Whether `key` can change training, given the keys that come before it in that order."""
    if key in OBJECTIVE_KEYS:
        return key in OWN_KEYS.get(values.get("objective", "cross_entropy"), ())
    if key == "stages" or key in BESIDE_SCHEDULE:
        return True
    if values.get("stages") is not None:
        return False
    if key not in {"ks", "window", "pacing", "base", "rate"}:
        return True
    pacing = values.get("pacing", "linear")
    needs = {"base": pacing in ("logarithmic", "exponential"), "rate": isinstance(pacing, str)}
    return values.get("sat_steps") != 0 and needs.get(key, True)


class StageSettings(Settings):
    steps: Count
    ks: Annotated[tuple[FiniteK | Literal["N"], ...], Field(min_length=1)]


class Curriculum(Settings):
    """Three phases (AT, SAT, NAT), or the user's own `stages`; and the objective at k = N."""

    ks: Annotated[tuple[FiniteK, ...], Field(min_length=1, max_length=64)] = (2, 4, 8, 16)
    window: PositiveCount = 2
    pacing: PacingFunction | tuple[Number, ...] = "linear"
    base: Annotated[float, Strict(), Field(gt=1, le=100)] = 1.5
    rate: PositiveNumber | None = None
    at_steps: Count | None = None
    sat_steps: Count | None = None
    nat_steps: Count | None = None
    total_steps: PositiveCount | None = None
    stages: tuple[StageSettings, ...] | None = None
    start_from_teacher: Switch = False
    objective: ObjectiveName = "cross_entropy"
    passes: Annotated[int, Strict(), Field(ge=2, le=10)] = 2
    denoising: Share = 0.5
    glance_start: Share = 0.5
    glance_end: Share = 0.3
    upsample: Annotated[float, Strict(), Field(ge=1, le=8)] = 2.0

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if self.stages is None:
            self._check_phases()
        if not self.schedule().steps:
            raise ValueError("it has no steps at all; give a phase or a stage some")
        return self

    def _check_phases(self) -> None:
        if self.nat_steps is not None and self.total_steps is not None:
            raise ValueError("nat_steps and total_steps are both given; remove one")
        at, sat, nat = self.phases()
        if nat < 0:
            raise ValueError(
                f"at_steps ({at}) and sat_steps ({sat}) do not fit in total_steps "
                f"({at + sat + nat}); shorten a phase or raise total_steps"
            )
        if not sat:
            return
        stages = len(window_stages(self.ks, self.window))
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

    def phases(self) -> tuple[int, int, int]:
        """AT, SAT and NAT steps. Those left out take the paper's proportions, 1 : 3 : 4."""
        total = self.total_steps or DEFAULT_TOTAL_STEPS
        scale = total if self.nat_steps is None else 2 * self.nat_steps
        usual_at = 0 if self.start_from_teacher else scale // 8
        at = usual_at if self.at_steps is None else self.at_steps
        sat = 3 * scale // 8 if self.sat_steps is None else self.sat_steps
        return at, sat, total - at - sat if self.nat_steps is None else self.nat_steps

    def sat_stages(self) -> list[tuple[int, tuple[K, ...]]]:
        """The SAT phase as (steps, ks), with the stages that get no steps still in it."""
        _, steps, _ = self.phases()
        if self.stages is not None or not steps:
            return []
        tasks = window_stages(self.ks, self.window)
        if isinstance(self.pacing, tuple):
            lengths = shared_steps(self.pacing, steps)
        else:
            rate = self.rate or len(tasks)
            lengths = paced_steps(self.pacing, len(tasks), steps, self.base, rate)
        return list(zip(lengths, tasks, strict=True))

    def schedule(self) -> Schedule:
        if self.stages is not None:
            return Schedule.of((stage.steps, stage.ks) for stage in self.stages)
        at, _, nat = self.phases()
        return Schedule.of([(at, [1]), *self.sat_stages(), (nat, [N])])

    def compiled_objective(self) -> Objective:
        values = self.model_dump(include=OWN_KEYS[self.objective])
        if values.get("glance_start") != values.get("glance_end"):
            schedule = self.schedule()
            first = next((stage.start for stage in schedule.stages if N in stage.ks), 0)
            values["glance_steps"] = first, schedule.steps
        return Objective(self.objective, **values)

    def effective(self) -> dict[str, Any]:
        """The values that shape training, defaults included, and none of the others."""
        values = self.model_dump(mode="json")
        if self.stages is None:
            at, sat, nat = self.phases()
            values |= {"at_steps": at, "sat_steps": sat, "nat_steps": None}
            values |= {"total_steps": at + sat + nat}
            values |= {"rate": self.rate or float(len(self.sat_stages()))}
        return {k: v for k, v in values.items() if v is not None and has_effect(k, values)}

    def scaled(self, factor: float) -> "Curriculum":
        """The same curriculum with `factor` times the steps."""
        if self.stages is not None:
            stages = [{"steps": round(s.steps * factor), "ks": s.ks} for s in self.stages]
            return Curriculum.model_validate(self.model_dump() | {"stages": stages})
        at, sat, nat = self.phases()
        # Boundaries are scaled, not lengths, so that rounding cannot overfill the total.
        at, both, total = (round(steps * factor) for steps in (at, at + sat, at + sat + nat))
        steps = {"at_steps": at, "sat_steps": both - at, "nat_steps": None, "total_steps": total}
        return Curriculum.model_validate(self.model_dump() | steps)
