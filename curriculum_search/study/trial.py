"""A trial: one training run of a study, with its progress and its results."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal

from curriculum_search.space.sample import Params, Sample
from curriculum_search.space.settings import Cost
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
    TIMING = "timing"
    """A sample that is only timed, to predict the times of others. It ends as `pruned`."""


@dataclass(eq=False)
class Trial:
    """One training run. Its field names are the keys of its stored records."""

    number: int
    """The trial's index in its study."""
    role: Role
    params: Params
    recipe: Recipe
    baseline: str | None = None
    """The baseline's name, if the trial is one."""
    confirms: int | None = None
    """The number of the trial that this one repeats with another seed, or at another scale."""
    scale: float = 1
    """The fraction of the full number of steps that the recipe has been scaled to."""
    promotes: int | None = None
    """The number of the first trial of the same sample, if this one trains it at greater length."""
    derived_from: str | None = None
    """For a custom baseline, the `settings_and_steps_fingerprint` of the sample it overrides."""
    compared: str | None = None
    """In a comparison, the name of its recipe."""
    inherited: bool = False
    """Whether the trial was copied from another study by `run --from`."""
    state: State = "queued"
    valid_score: float | None = None
    """The validation score by `search.metric`, which the study maximises."""
    valid_bleu: float | None = None
    one_pass_bleu: float | None = None
    """The validation BLEU of a single decoder pass, without rescoring or refinement."""
    latency_ms: float | None = None
    """The mean time for one sentence. This and the next four, which `SPEED_FIELDS` explains, are
    measured under `search.cost` or `search.max_latency_ms`."""
    latency_p95_ms: float | None = None
    latency_error: float | None = None
    sentences_per_second: float | None = None
    throughput_error: float | None = None
    scores: str | None = None
    """The store key of the validation scores and translations, once the trial is complete."""
    teacher_scores: str | None = None
    """The store key of the teacher's validation scores, once a trial with a teacher has ended."""
    test_keys: dict[Split, str] | None = None
    """The store keys of the test scores by split, once this study has asked for them."""
    error: str | None = None
    lost: bool = False
    """Whether the machine, not the recipe, caused the failure. The next `run` retries the trial."""
    step: int = 0
    """The step that training has reached."""
    steps_trained: int = 0
    """The steps that this trial computed itself, excluding those reused from the store."""
    seconds: float = 0
    """The time used, in seconds of one whole device."""
    setup_seconds: float = 0
    """The part of `seconds` that went into a teacher and a distilled corpus for all to share."""
    teacher_seconds: float = 0
    """The wall-clock time of this trial's jobs that trained a teacher."""
    curve: list[CurvePoint] = field(default_factory=list)
    """The training curve. It is dropped when the trial ends, so that long studies fit in memory."""

    full_length: Sample | None = field(default=None, init=False, repr=False)
    """A cache of the sample before scaling by `scale`. It is not stored."""

    def __post_init__(self) -> None:
        self.role = Role(self.role)

    @cached_property
    def sample(self) -> Sample:
        return Sample(self.params, self.recipe)

    @property
    def steps(self) -> int:
        """The total number of training steps in the trial's recipe."""
        return self.sample.training_spec.steps

    @property
    def finished(self) -> bool:
        return self.state not in ("queued", "running")

    @property
    def is_too_slow(self) -> bool:
        """Whether the trial was pruned for exceeding `search.max_latency_ms`."""
        return self.state == "pruned" and self.error is not None

    @property
    def was_tried(self) -> bool:
        """Whether the trial has ended in a way that shows if training works on this machine."""
        return self.finished and not self.is_too_slow and self.role is not Role.TIMING

    @property
    def is_paper_method(self) -> bool:
        """Whether it is the paper's method, which is measured against but cannot win."""
        return self.baseline == PAPER_METHOD and self.compared is None

    @property
    def is_candidate(self) -> bool:
        """Whether it could win: a searched trial, or a baseline other than the paper's method."""
        return self.role in (Role.SEARCH, Role.BASELINE) and not self.is_paper_method

    @property
    def is_sampled(self) -> bool:
        """Whether it is a sample's first run. `search.trials` counts those not inherited."""
        return self.role is Role.SEARCH and self.promotes is None

    def cost_ms(self, cost: Cost | None = None) -> float:
        """Return a timed trial's milliseconds per sentence: in batches for `throughput`."""
        if cost == "throughput" and self.sentences_per_second:
            return 1000 / self.sentences_per_second
        return self.latency_ms or 0

    def values(self, *names: str) -> dict[str, Any]:
        """Return the named fields as a dict."""
        return {name: getattr(self, name) for name in names}


@dataclass(frozen=True)
class StoredFinal:
    """The stored result of a search's final round, which is reported without being recomputed."""

    winner: Trial
    runs: dict[Trial, list[Trial]]
    """The fresh-seed runs of each trial in the final."""
    leads: dict[Trial, dict[str, Any]]
    """The winner's lead in score over each rival, with its confidence interval."""
    left_out: list[Trial]
    """The trials that entered the final but lack enough complete runs."""
