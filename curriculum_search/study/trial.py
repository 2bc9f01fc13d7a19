"""A trial: one sample, and how far it has come."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal

from curriculum_search.space.sample import Params, Sample
from trainers.caching import cached_property
from trainers.config.recipe import Recipe
from trainers.data.settings import Split
from trainers.progress import CurvePoint

State = Literal["queued", "running", "complete", "pruned", "failed"]
PAPER_METHOD = "the paper's method"
"""The stored name of the baseline that is the paper's whole method, with nothing tuned."""


class Role(StrEnum):
    """Why a trial is in its study. The values are stored."""

    SEARCH = "search"
    """A sample that the search chose, or its promotion to a longer run."""
    BASELINE = "baseline"
    """The first run of a recipe that was fixed by the user or by the paper."""
    CONFIRMATION = "confirmation"
    """A repeat of another trial on a fresh seed."""


@dataclass(eq=False)
class Trial:
    number: int
    role: Role
    params: Params
    recipe: Recipe
    baseline: str | None = None
    confirms: int | None = None
    """The number of the trial that this one repeats with another seed, or at another scale."""
    scale: float = 1
    """The share of the full length that its recipe has been compressed to."""
    promotes: int | None = None
    """The number of the first trial of the same sample, if this one trains it at greater length."""
    derived_from: str | None = None
    """For a user's own baseline, the `settings_and_steps_fingerprint` of the sample that it changes."""
    compared: str | None = None
    """In a comparison, the name of its recipe."""
    inherited: bool = False
    """Whether it was taken over from another study."""
    state: State = "queued"
    valid_score: float | None = None
    """Its score by `search.metric`, which is what the study maximises."""
    valid_bleu: float | None = None
    one_pass_bleu: float | None = None
    latency_ms: float | None = None
    """Its time for one sentence, under `search.max_latency_ms`."""
    scores: str | None = None
    """The key of its scores and translations, once it is complete."""
    teacher_scores: str | None = None
    """The key of its teacher's, once it has ended with one."""
    test_keys: dict[Split, str] | None = None
    """The keys of its test scores by split, once this study has asked for them."""
    error: str | None = None
    lost: bool = False
    """Whether it failed because of the machine, and not its recipe. The next `run` retries it."""
    step: int = 0
    steps_trained: int = 0
    seconds: float = 0
    """The time that it has used, in seconds of one whole device."""
    setup_seconds: float = 0
    """The part of `seconds` that went into a teacher and a distilled corpus for all to share."""
    curve: list[CurvePoint] = field(default_factory=list)
    """It is kept only while the trial is unfinished, so that a long study fits in memory."""

    full_length: Sample | None = field(default=None, init=False, repr=False)
    """A cache of its sample before compression to `scale`. It is not stored."""

    def __post_init__(self) -> None:
        self.role = Role(self.role)

    @cached_property
    def sample(self) -> Sample:
        return Sample(self.params, self.recipe)

    @property
    def steps(self) -> int:
        return self.sample.training_spec.steps

    @property
    def finished(self) -> bool:
        return self.state not in ("queued", "running")

    @property
    def is_too_slow(self) -> bool:
        return self.state == "pruned" and self.error is not None

    @property
    def was_tried(self) -> bool:
        """Whether its end says anything of whether training works here."""
        return self.finished and not self.is_too_slow

    @property
    def is_paper_method(self) -> bool:
        """Whether it is the paper's method, which is measured against but cannot win."""
        return self.baseline == PAPER_METHOD and self.compared is None

    @property
    def is_candidate(self) -> bool:
        """Whether it could win: a searched trial, or a baseline other than the paper's method."""
        return self.role is not Role.CONFIRMATION and not self.is_paper_method

    @property
    def is_sampled(self) -> bool:
        """Whether it is a sample's first run. `search.trials` counts those not inherited."""
        return self.role is Role.SEARCH and self.promotes is None

    def values(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}


@dataclass(frozen=True)
class StoredFinal:
    """The stored result of a final round, which is reported as it is and not recomputed."""

    winner: Trial
    runs: dict[Trial, list[Trial]]
    leads: dict[Trial, dict[str, Any]]
    left_out: list[Trial]
