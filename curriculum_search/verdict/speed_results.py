"""The paper's Table 4, as it is stored: each system's quality on a test set, and its speed."""

from dataclasses import asdict, dataclass
from typing import Any

from curriculum_search.study.study import Study
from curriculum_search.verdict.leads import RunsByContender, run_numbers
from trainers.files import content_hash

SHALLOW_STUDENT = "one-layer AT student"


@dataclass(frozen=True)
class SystemResult:
    name: str
    bleu: float
    chrf: float
    latency_ms: float
    sentences_per_second: float


@dataclass(frozen=True)
class SpeedResults:
    split: str
    device: str
    rows: list[SystemResult]
    winner: int
    """The place of its row, as its recipe decodes."""
    shallow_steps: int | None = None

    def speed_up(self, row: SystemResult) -> float:
        """Over the first row, for single sentences."""
        return self.rows[0].latency_ms / row.latency_ms

    def batch_speed_up(self, row: SystemResult) -> float:
        return row.sentences_per_second / self.rows[0].sentences_per_second

    @property
    def sentence(self) -> str | None:
        shallow = [row for row in self.rows if row.name.startswith(SHALLOW_STUDENT)]
        if not shallow:
            return None
        winner = self.rows[self.winner]
        steps = f"{self.shallow_steps:,} steps"
        trained = f"The {SHALLOW_STUDENT} had the winner's corpus and time, {steps}, on one seed."
        better = [row for row in shallow if row.bleu > winner.bleu]
        ways = {
            "for single sentences": any(row.latency_ms < winner.latency_ms for row in better),
            "in full batches": any(
                r.sentences_per_second > winner.sentences_per_second for r in better
            ),
        }
        if faster := " and ".join(way for way, holds in ways.items() if holds):
            return f"{trained} It is both better than the winner and faster, {faster}."
        finding = "better than the winner, but slower" if better else "no better than the winner"
        return f"{trained} It is {finding}."

    def as_json(self) -> dict[str, Any]:
        rows = [
            asdict(row)
            | {"speed_up": self.speed_up(row), "batch_speed_up": self.batch_speed_up(row)}
            for row in self.rows
        ]
        return asdict(self) | {"rows": rows, "sentence": self.sentence}


def load_speed_results(study: Study, runs: RunsByContender) -> SpeedResults | None:
    """The latest, since each `report --test` times the machine that it is on."""
    if not (count := len(study.store.names(_prefix(study, runs)))):
        return None
    record = study.store.read_record(f"{_prefix(study, runs)}/{count}")
    return (
        SpeedResults(**record | {"rows": [SystemResult(**row) for row in record["rows"]]})
        if record
        else None
    )


def save_speed_results(study: Study, runs: RunsByContender, race: SpeedResults) -> None:
    prefix = _prefix(study, runs)
    study.store.record(f"{prefix}/{len(study.store.names(prefix)) + 1}", lambda: asdict(race))


def _prefix(study: Study, runs: RunsByContender) -> str:
    return f"{study.key}/races/{content_hash(run_numbers(runs))}"
