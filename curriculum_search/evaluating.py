"""What `evaluate` finds of one system, alone or against another."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from curriculum_search.verdict.statistics import Tails, lead, sentence_variance
from trainers.metrics import Metric
from trainers.metrics.base import References
from trainers.metrics.bootstrap import Measurement, paired_p_value
from trainers.metrics.errors import Errors

Record = dict[str, Any]
"""A system's scores, with its `translations`."""


@dataclass(frozen=True)
class Evaluation:
    sources: Sequence[str]
    references: References
    tokenizer: str
    metric: type[Metric]

    def findings(self, own: Record, other: Record | None) -> dict[str, Any]:
        found, measured, errors = self._described(own)
        found["sentences"] = len(self.sources)
        if "seconds" in own:
            found["sentences_per_second"] = len(self.sources) / own["seconds"]
        if not other:
            return found
        theirs, their_measured, their_errors = self._described(other)
        behind = [
            {"source": self.sources[n], "reference": self.references[n][0]}
            | {"translation": own["translations"][n], "other": other["translations"][n]}
            for n in errors.furthest_behind(their_errors)
        ]
        shown = {
            name: theirs[name] for name in ("bleu", "chrf", "score", "length_ratio", "by_length")
        }
        return found | {"against": shown | _paired(measured, their_measured) | {"behind": behind}}

    def _described(self, record: Record) -> tuple[dict[str, Any], Measurement, Errors]:
        texts = record["translations"], self.references
        measured = Measurement(self.metric, self.tokenizer, self.sources, *texts)
        errors = Errors(*texts, self.tokenizer)
        found = {name: value for name, value in record.items() if name != "translations"}
        found |= {"metric": self.metric.name, "score": measured.score()}
        found |= {
            "length_ratio": errors.length_ratio,
            "by_length": [*map(asdict, errors.by_length())],
        }
        return found, measured, errors


def _paired(own: Measurement, other: Measurement) -> dict[str, float]:
    scores, resampled = zip(*(([m.score()], [m.as_sacrebleu]) for m in (own, other)), strict=True)
    found = lead(np.array(scores), sentence_variance(np.array(resampled)), Tails.of_pairs(1))
    p = paired_p_value([own], [other])
    return {"lead": found.score, "low": found.low, "high": found.high, "p": p}


def as_text(found: dict[str, Any], metric: str, against: str | None) -> str:
    lines = [f"BLEU {found['bleu']:.2f} ({found['signature']})", f"chrF {found['chrf']:.2f}"]
    if metric not in ("BLEU", "chrF"):
        lines.append(f"{metric} {found['score']:.4g}")
    lines.append(
        f"The translations are {found['length_ratio']:.3f} times as long as the references"
    )
    if "seconds" in found:
        lines += [
            f"{found['repeated']:.1%} of the tokens repeat the one before, without NPD or dedup",
            f"{found['sentences']:,} sentences in {found['seconds']:.1f} s, "
            f"{found['sentences_per_second']:,.0f} a second",
        ]
    other = found.get("against")
    lines += ["", *_length_table(found["by_length"], other and other["by_length"])]
    return "\n".join(lines + (_comparison(other, metric, str(against)) if other else []))


def _length_table(own: list[Record], other: list[Record] | None) -> list[str]:
    def their_bleu(place: int) -> str:
        return f"{other[place]['bleu']:13.2f}" if other else ""

    rows = [
        f"{group['shortest']:6} to {group['longest']:<6}{group['sentences']:11,}"
        f"{group['length_ratio']:14.3f}{group['bleu']:8.2f}{their_bleu(place)}"
        for place, group in enumerate(own)
    ]
    return [
        "reference length  sentences  length ratio    BLEU" + ("  the other's" if other else ""),
        *rows,
    ]


def _comparison(other: dict[str, Any], metric: str, name: str) -> list[str]:
    lines = ["", f"The sentences on which it is furthest behind {name}:"] if other["behind"] else []
    for sentence in other["behind"]:
        lines += [*(f"  {kind:12}{text}" for kind, text in sentence.items()), ""]
    return [
        *(lines or [""]),
        f"{name} has BLEU {other['bleu']:.2f} and chrF {other['chrf']:.2f}",
        f"The lead over it is {other['lead']:+.2f} {metric} (95% interval {other['low']:+.2f} to "
        f"{other['high']:+.2f}).",
        f"sacreBLEU's paired bootstrap gives p = {other['p']:.3f}. It is one-sided, so the "
        "interval matches a threshold of 0.025.",
        "Both cover the choice of sentences alone. `compare` covers seed noise too.",
    ]
