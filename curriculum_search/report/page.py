"""The report as one HTML page that needs no other file and runs no script."""

import base64
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import groupby
from pathlib import Path

import jinja2

from curriculum_search.environment import on_cluster
from curriculum_search.formatting import export_command, format_command, train_command
from curriculum_search.output import write_file
from curriculum_search.report import ablation, figures, importance, tables
from curriculum_search.report.findings import Findings
from curriculum_search.report.glossary import Glossary
from curriculum_search.study import display
from curriculum_search.study.trial import Trial
from curriculum_search.verdict.leads import valid_score
from trainers.curriculum.schedule import group_size

PAGE_FILE = "report.html"
NUM_EXAMPLES = 6
UNSPACED_LETTERS = "\u0e01-\u0e5b\u3000-\u30ff\u3400-\u9fff\uff00-\uffef"
"""Thai, Japanese and Chinese, whose translations are compared letter by letter."""
THAI_MARKS = "\u0e31\u0e34-\u0e3a\u0e47-\u0e4e"
WORD = re.compile(rf"(\s*)([{UNSPACED_LETTERS}][{THAI_MARKS}]*|[^\s{UNSPACED_LETTERS}]+)")
"""A word, and the space before it."""
MarkedText = list[tuple[str, bool]]
"""A text in pieces, each with whether it is highlighted."""


@dataclass(frozen=True)
class Example:
    """A validation sentence and its translations."""

    picture: str | None
    """A data URI, if the source is an image."""
    texts: dict[str, MarkedText]
    """The source, the reference and the translations, by label."""


def write_page(findings: Findings) -> Path:
    """Write the report into the study's folder, and return its path."""
    path = findings.study.out / PAGE_FILE
    write_file(path, render_page(findings).encode())
    return path


def render_page(findings: Findings) -> str:
    """Return the report's HTML. A strip draws a trial's k (tokens decoded at once) by step."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("curriculum_search.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    shown_trials = [*findings.leaderboard, *findings.contenders]
    schedules = {trial: trial.sample.training_spec.schedule for trial in shown_trials}
    max_steps = max((schedule.steps for schedule in schedules.values()), default=1)
    trained_ks = {
        k for schedule in schedules.values() for stage in schedule.stages for k in stage.ks
    }
    observations = importance.collect_observations(findings.study, findings.schedule_trials)
    _, curve_metric = figures.curve_metric(findings)
    return templates.get_template("page.html").render(
        findings=findings,
        study=findings.study,
        display=display,
        tables=tables,
        glossary=Glossary(findings),
        schedules=schedules,
        strip=lambda trial, width: figures.schedule_strip_svg(schedules[trial], max_steps, width),
        ks=sorted(trained_ks, key=group_size),
        k_colour=figures.k_colour,
        k_text_colour=figures.k_text_colour,
        # In an <img>, no script in an SVG can run.
        figures={
            name: _data_uri(svg, "svg+xml")
            for name, svg in figures.render_figures(findings, "svg").items()
        },
        curve_metric=curve_metric,
        commands=_next_commands(findings),
        on_cluster=on_cluster(),
        top_scorer=_outscoring_trial(findings),
        observations=observations,
        importances={name: importance.importances(group) for name, group in observations.items()},
        paper_tables=ablation.paper_tables(findings),
        examples=_evenly_spaced_examples(findings),
        worst_examples=_worst_examples(findings),
    )


def _data_uri(image: bytes, mime_subtype: str) -> str:
    return f"data:image/{mime_subtype};base64,{base64.b64encode(image).decode()}"


def _outscoring_trial(findings: Findings) -> Trial | None:
    """Return the top trial by its first run's score, if the final's winner scored less there."""
    best = findings.best
    candidates = [trial for trial in findings.full_length_trials if trial.is_candidate]
    if not (findings.verdict and best in candidates):
        return None
    return candidates[0] if valid_score(candidates[0]) > valid_score(best) else None


def _next_commands(findings: Findings) -> dict[str, str]:
    """Return the shell commands that follow a study, by their purpose.

    Off a cluster they are relative to the study's folder, so that they also work in a copy of it.
    """
    study = findings.study
    has_plugins = study.description.has_plugins
    folder = Path()
    cluster = None
    store = study.description.store
    if on_cluster():
        folder = study.out
        cluster = Path("ray_cluster.yaml")
        store = study.store.address
    translate = format_command("translate", "best-model", trust_plugins=has_plugins)
    commands = {
        "Save the best model's configuration": export_command(folder, has_plugins, cluster),
        "Train it into the folder best-model, reusing this study's work": train_command(
            Path("best.yaml"), store
        ),
        "Translate with it, line by line": f"{translate} < input.txt",
    }
    if findings.front:
        limit_ms = math.ceil(100 * next(iter(findings.front.scores)).cost_ms()) / 100
        export = export_command(folder, has_plugins, cluster)
        commands["Or first save the best one within a time limit"] = (
            f"{export} --max-latency-ms {limit_ms:g}"
        )
    if findings.test_splits and not (findings.status or findings.test_results):
        commands["Optional: add test set scores to this page"] = format_command(
            "report", folder, test=True, cluster=cluster, trust_plugins=has_plugins
        )
    return commands


def _evenly_spaced_examples(findings: Findings) -> list[Example]:
    """Return examples from across the validation set, so that none is cherry-picked."""
    num_sentences = len(findings.best_scores.get("translations", ()))
    stride = max(math.ceil(num_sentences / NUM_EXAMPLES), 1)
    return _examples(findings, range(0, num_sentences, stride))


def _worst_examples(findings: Findings) -> list[Example]:
    """Return the examples on which the best trial is furthest behind its teacher, if it has one."""
    if len(findings.error_analyses) < 2:
        return []
    student_errors, teacher_errors = findings.error_analyses.values()
    return _examples(
        findings, student_errors.furthest_behind(teacher_errors), marks_differences=True
    )


def _examples(
    findings: Findings, indices: Iterable[int], marks_differences: bool = False
) -> list[Example]:
    """Return these validation examples, with the teacher's and the best trial's translations."""
    if not findings.best:
        return []
    dataset = findings.study.dataset
    sources, references = dataset.held_out("valid")
    columns = {
        "source": sources,
        "reference": [alternatives[0] for alternatives in references],
        "teacher": findings.teacher_scores.get("translations"),
        "best model": findings.best_scores["translations"],
    }
    examples = []
    for index in indices:
        lines = {label: column[index] for label, column in columns.items() if column}
        texts = {label: [(line, False)] for label, line in lines.items()}
        if marks_differences:
            texts["teacher"], texts["best model"] = mark_differences(
                lines["teacher"], lines["best model"]
            )
        thumbnail = dataset.thumbnail(index)
        examples.append(Example(_data_uri(thumbnail, "jpeg") if thumbnail else None, texts))
    return examples


def mark_differences(first: str, second: str) -> tuple[MarkedText, MarkedText]:
    """Align two sentences, and highlight in each the words that the other lacks in that place."""
    first_words = WORD.findall(first)
    second_words = WORD.findall(second)
    matcher = SequenceMatcher(
        a=[word for _, word in first_words], b=[word for _, word in second_words], autojunk=False
    )
    blocks = matcher.get_matching_blocks()
    return (
        _mark_words(first_words, {block.a + i for block in blocks for i in range(block.size)}),
        _mark_words(second_words, {block.b + i for block in blocks for i in range(block.size)}),
    )


def _mark_words(words: list[tuple[str, str]], matched_indices: set[int]) -> MarkedText:
    """Join (space, word) pairs into pieces, highlighting each run of words that did not match."""
    pieces = []
    for is_matched, indices in groupby(range(len(words)), key=matched_indices.__contains__):
        text = "".join("".join(words[index]) for index in indices)
        stripped = text.lstrip()
        pieces += [(text.removesuffix(stripped), False), (stripped, not is_matched)]
    return [(text, is_marked) for text, is_marked in pieces if text]
