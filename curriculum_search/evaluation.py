"""What `evaluate` finds of one system, alone or against another."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from curriculum_search.verdict.statistics import TailProbabilities, p_value, paired_test
from trainers.metrics import Metric, References
from trainers.metrics.bootstrap import CorpusStatistics, paired_p_value
from trainers.metrics.scoring import ErrorAnalysis

Record = dict[str, Any]
"""A system's scores, with its `translations`."""


@dataclass(frozen=True)
class Evaluation:
    sources: Sequence[str]
    references: References
    tokenizer: str
    metric: type[Metric]

    def results(self, own: Record, other: Record | None) -> dict[str, Any]:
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
        test = _paired(measured, their_measured, len(self.sources))
        return found | {"against": shown | test | {"behind": behind}}

    def _described(self, record: Record) -> tuple[dict[str, Any], CorpusStatistics, ErrorAnalysis]:
        texts = record["translations"], self.references
        measured = CorpusStatistics(self.metric, self.tokenizer, self.sources, *texts)
        errors = ErrorAnalysis(*texts, self.tokenizer)
        found = {name: value for name, value in record.items() if name != "translations"}
        found |= {"metric": self.metric.name, "score": measured.score()}
        found |= {
            "length_ratio": errors.length_ratio,
            "by_length": [*map(asdict, errors.by_length())],
        }
        return found, measured, errors


def _paired(
    own: CorpusStatistics, other: CorpusStatistics, sentences: int
) -> dict[str, float | None]:
    scores = np.array([[own.score()], [other.score()]])
    resampled = np.array([[own.sacrebleu_resampled_scores], [other.sacrebleu_resampled_scores]])
    lead = paired_test(
        scores, resampled, sentences, TailProbabilities.of_pairs(1), covers_seeds=False
    )
    fields = lead.as_json()
    return {
        "lead": lead.score,
        **{name: fields[name] for name in ("low", "high", "sentences_needed")},
        "p": p_value(lead, num_contenders=2, num_seeds=1, num_leads=1) if lead.is_tested else None,
        "sacrebleu_p": paired_p_value([own], [other]) if lead.is_tested else None,
    }


def format_evaluation(found: dict[str, Any], metric: str, against: str | None) -> str:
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
    lines = lines or [""]
    lines.append(f"{name} has BLEU {other['bleu']:.2f} and chrF {other['chrf']:.2f}")
    lead = f"The lead over it is {other['lead']:+.2f} {metric}"
    if needed := other["sentences_needed"]:
        return [*lines, f"{lead}. It is untested, since a test needs at least {needed} sentences."]
    p = "p < 0.001" if other["p"] < 0.001 else f"p = {other['p']:.3f}"
    return [
        *lines,
        f"{lead} (95% interval {other['low']:+.2f} to {other['high']:+.2f}, two-sided {p}).",
        "That covers the choice of sentences alone. `compare` covers seed noise too.",
    ]
