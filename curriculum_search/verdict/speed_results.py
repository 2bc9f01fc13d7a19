"""The stored results of the speed benchmark (the paper's Table 4): quality and speed by system."""

from dataclasses import asdict, dataclass
from typing import Any

from curriculum_search.study.study import Study
from curriculum_search.verdict.leads import RunsByContender, run_numbers
from trainers.files import content_hash


@dataclass(frozen=True)
class SystemResult:
    """One system's test scores, single-sentence latency and full-batch throughput."""

    name: str
    bleu: float
    chrf: float
    latency_ms: float
    sentences_per_second: float


@dataclass(frozen=True)
class SpeedResults:
    """The table of one benchmark on one test split and device. The first row is the reference."""

    split: str
    device: str
    rows: list[SystemResult]
    winner: int
    """The index of the row of the study's best model, decoded as its recipe says."""

    def speed_up(self, row: SystemResult) -> float:
        """Return the speed-up over the first row, for single sentences."""
        return self.rows[0].latency_ms / row.latency_ms

    def batch_speed_up(self, row: SystemResult) -> float:
        """Return the speed-up over the first row, in full batches."""
        return row.sentences_per_second / self.rows[0].sentences_per_second

    def as_json(self) -> dict[str, Any]:
        rows = [
            asdict(row)
            | {"speed_up": self.speed_up(row), "batch_speed_up": self.batch_speed_up(row)}
            for row in self.rows
        ]
        return asdict(self) | {"rows": rows}


def load_speed_results(study: Study, runs: RunsByContender) -> SpeedResults | None:
    """Return the latest results for these runs. Each `report --test` times its own machine."""
    prefix = _key_prefix(study, runs)
    latest = len(study.store.names(prefix))
    record = study.store.read_record(f"{prefix}/{latest}") if latest else None
    if not record:
        return None
    rows = [SystemResult(**row) for row in record["rows"]]
    return SpeedResults(record["split"], record["device"], rows, record["winner"])


def save_speed_results(study: Study, runs: RunsByContender, results: SpeedResults) -> None:
    """Store the results under the next number, since a record is never overwritten."""
    prefix = _key_prefix(study, runs)
    study.store.record(f"{prefix}/{len(study.store.names(prefix)) + 1}", lambda: asdict(results))


def _key_prefix(study: Study, runs: RunsByContender) -> str:
    """Return the store prefix of the benchmarks of exactly these runs of the study's final."""
    return f"{study.key}/races/{content_hash(run_numbers(runs))}"
