"""The results of the `evaluate` command: one system's scores, alone or against another's."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from curriculum_search.verdict.statistics import TailProbabilities, p_value, paired_test
from trainers.metrics import Metric, References
from trainers.metrics.bootstrap import CorpusStatistics, paired_p_value
from trainers.metrics.scoring import ErrorAnalysis, Scorer

Record = dict[str, Any]
"""A system's scores, with its `translations`."""


@dataclass(frozen=True)
class Evaluation:
    """A test set, and the metric by which systems are compared on it."""

    sources: Sequence[str]
    references: References
    tokenizer: str
    metric: type[Metric]
    lowercase: bool = False
    """Whether every score ignores case."""

    def results(self, record: Record, other_record: Record | None) -> dict[str, Any]:
        """Return a system's results as JSON, with any comparison under the key `against`."""
        results, statistics, errors = self._analyse(record)
        results["sentences"] = len(self.sources)
        if "seconds" in record:
            results["sentences_per_second"] = len(self.sources) / record["seconds"]
        if not other_record:
            return results
        other_results, other_statistics, other_errors = self._analyse(other_record)
        compared_keys = "bleu", "chrf", "score", "length_ratio", "by_length"
        comparison = {key: other_results[key] for key in compared_keys}
        comparison |= _test_difference(statistics, other_statistics, len(self.sources))
        comparison["behind"] = [
            {
                "source": self.sources[index],
                "reference": self.references[index][0],
                "translation": record["translations"][index],
                "other": other_record["translations"][index],
            }
            for index in errors.furthest_behind(other_errors)
        ]
        return results | {"against": comparison}

    def _analyse(self, record: Record) -> tuple[dict[str, Any], CorpusStatistics, ErrorAnalysis]:
        """Return one system's scores as JSON, its sentence statistics and its error analysis."""
        hypotheses = record["translations"]
        references = self.references
        results = {name: value for name, value in record.items() if name != "translations"}
        if self.lowercase:
            results |= Scorer(references, self.tokenizer, lowercase=True).scores(hypotheses)
            hypotheses = [text.lower() for text in hypotheses]
            references = [[text.lower() for text in texts] for texts in references]
        statistics = CorpusStatistics(
            self.metric, self.tokenizer, self.sources, hypotheses, references
        )
        errors = ErrorAnalysis(hypotheses, references, self.tokenizer)
        results |= {
            "metric": self.metric.name,
            "score": statistics.score(),
            "length_ratio": errors.length_ratio,
            "by_length": [asdict(group) for group in errors.by_length()],
        }
        return results, statistics, errors


def _test_difference(
    system: CorpusStatistics, other_system: CorpusStatistics, num_sentences: int
) -> dict[str, float | None]:
    """Return the lead (score difference) of `system`, with its 95% interval and p-values.

    The paired bootstrap covers the choice of sentences, and not seed noise.
    """
    scores = np.array([[system.score()], [other_system.score()]])
    resampled = np.array(
        [[system.sacrebleu_resampled_scores], [other_system.sacrebleu_resampled_scores]]
    )
    lead = paired_test(
        scores, resampled, num_sentences, TailProbabilities.of_pairs(1), covers_seeds=False
    )
    lead_json = lead.as_json()
    return {
        "lead": lead.score,
        **{name: lead_json[name] for name in ("low", "high", "sentences_needed")},
        "p": p_value(lead, num_contenders=2, num_seeds=1, num_leads=1) if lead.is_tested else None,
        "sacrebleu_p": paired_p_value([system], [other_system]) if lead.is_tested else None,
    }


def format_evaluation(results: dict[str, Any], metric: str, other_name: str | None) -> str:
    """Format `Evaluation.results` for the terminal. `other_name` names any compared system."""
    lines = [f"BLEU {results['bleu']:.2f} ({results['signature']})", f"chrF {results['chrf']:.2f}"]
    if metric not in ("BLEU", "chrF"):
        lines.append(f"{metric} {results['score']:.4g}")
    lines.append(
        f"The translations are {results['length_ratio']:.3f} times as long as the references"
    )
    if "seconds" in results:
        lines += [
            f"{results['repeated']:.1%} of the tokens repeat the one before, without NPD or dedup",
            f"{results['sentences']:,} sentences in {results['seconds']:.1f} s, "
            f"{results['sentences_per_second']:,.0f} a second",
        ]
    comparison = results.get("against")
    other_groups = comparison["by_length"] if comparison else None
    lines += ["", *_length_table(results["by_length"], other_groups)]
    if comparison:
        lines += _comparison_lines(comparison, metric, str(other_name))
    if "robustness" in results:
        lines += ["", *_robustness_table(results["robustness"])]
    return "\n".join(lines)


def _robustness_table(rows: list[Record]) -> list[str]:
    """Return the lines of a table of each perturbation's BLEU, and of the lines that survive it."""
    lines = [f"{'sources':16}{'BLEU':>7}{'change':>8}{'intact':>16}"]
    for row in rows:
        scores = ""
        if row["bleu"] is not None:
            scores = f"{row['bleu']:7.2f}{row['bleu'] - rows[0]['bleu']:+8.2f}"
        count = f"{row['survived']:,} of {row['lines']:,}" if row["lines"] else ""
        lines.append(f"{row['name']:16}{scores:15}{count:>16}".rstrip())
    return [
        *lines,
        "BLEU ignores case and the inserted spans. A line is intact if its span came through.",
        "In the other rows, it is intact if it got no full stop, was unchanged, or got a word.",
    ]


def _length_table(groups: list[Record], other_groups: list[Record] | None) -> list[str]:
    """Return the lines of a table of scores by reference length, with any other system's BLEU."""
    header = "reference length  sentences  length ratio    BLEU"
    rows = [
        f"{group['shortest']:6} to {group['longest']:<6}{group['sentences']:11,}"
        f"{group['length_ratio']:14.3f}{group['bleu']:8.2f}"
        for group in groups
    ]
    if other_groups:
        header += "  the other's"
        rows = [
            f"{row}{group['bleu']:13.2f}" for row, group in zip(rows, other_groups, strict=True)
        ]
    return [header, *rows]


def _comparison_lines(comparison: dict[str, Any], metric: str, other_name: str) -> list[str]:
    """Describe the sentences on which the other system is furthest ahead, and the paired test."""
    lines = [""]
    if comparison["behind"]:
        lines.append(f"The sentences on which it is furthest behind {other_name}:")
    for example in comparison["behind"]:
        lines += [*(f"  {label:12}{text}" for label, text in example.items()), ""]
    lines.append(
        f"{other_name} has BLEU {comparison['bleu']:.2f} and chrF {comparison['chrf']:.2f}"
    )
    lead = f"The lead over it is {comparison['lead']:+.2f} {metric}"
    min_sentences = comparison["sentences_needed"]
    if min_sentences:
        return [
            *lines,
            f"{lead}. It is untested, since a test needs at least {min_sentences} sentences.",
        ]
    p_text = "p < 0.001" if comparison["p"] < 0.001 else f"p = {comparison['p']:.3f}"
    return [
        *lines,
        f"{lead} (95% interval {comparison['low']:+.2f} to {comparison['high']:+.2f}, "
        f"two-sided {p_text}).",
        "That covers the choice of sentences alone. `compare` covers seed noise too.",
    ]
