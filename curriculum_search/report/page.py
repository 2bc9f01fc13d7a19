"""The report as one HTML page that needs no other file and runs no script."""

import base64
import math
from collections.abc import Iterable
from pathlib import Path

import jinja2

from curriculum_search.environment import on_cluster
from curriculum_search.formatting import export_command, train_command
from curriculum_search.output import write_file
from curriculum_search.report import ablation, importance, tables
from curriculum_search.report.figures import k_colour, render_figures, schedule_strip_svg
from curriculum_search.report.findings import Findings
from curriculum_search.study import display
from curriculum_search.study.study import Study
from trainers.curriculum.schedule import K, N

PAGE_FILE = "report.html"
NUM_EXAMPLES = 6
Example = tuple[str | None, dict[str, str]]
"""A validation example: a data URI if its source is an image, and its texts by label."""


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
    schedules = {trial: trial.sample.training_spec.schedule for trial in findings.leaderboard}
    max_steps = max((schedule.steps for schedule in schedules.values()), default=1)
    trained_ks = {
        k for schedule in schedules.values() for stage in schedule.stages for k in stage.ks
    }
    ks: list[K] = [*sorted(k for k in trained_ks if k != N), N]
    observations = importance.collect_observations(findings.study, findings.schedule_trials)
    return templates.get_template("page.html").render(
        findings=findings,
        study=findings.study,
        display=display,
        tables=tables,
        strips={
            trial: schedule_strip_svg(schedule, max_steps) for trial, schedule in schedules.items()
        },
        legend={k: k_colour(k) for k in ks},
        # In an <img>, no script in an SVG can run.
        figures={
            name: _data_uri(svg, "svg+xml") for name, svg in render_figures(findings, "svg").items()
        },
        commands=_retraining_commands(findings.study),
        wide_strips={
            trial: schedule_strip_svg(schedules[trial], max_steps, width=420)
            for trial in findings.schedule_trials
        },
        observations=observations,
        importances={name: importance.importances(group) for name, group in observations.items()},
        paper_tables=ablation.paper_tables(findings),
        examples={
            "Sample translations": _evenly_spaced_examples(findings),
            "Furthest behind the teacher": _worst_examples(findings),
        },
    )


def _data_uri(image: bytes, mime_subtype: str) -> str:
    return f"data:image/{mime_subtype};base64,{base64.b64encode(image).decode()}"


def _retraining_commands(study: Study) -> list[str]:
    """Return the shell commands that export the best trial and train it by itself.

    Off a cluster they are relative to the study's folder, so that they also work in a copy of it.
    """
    has_plugins = study.description.has_plugins
    recipe_path = Path("best.yaml")
    if on_cluster():
        export = export_command(study.out, has_plugins, Path("ray_cluster.yaml"))
        return [export, train_command(recipe_path, study.store.address)]
    return [
        "# in the study's folder",
        export_command(Path(), has_plugins),
        train_command(recipe_path, study.description.store),
    ]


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
    return _examples(findings, student_errors.furthest_behind(teacher_errors))


def _examples(findings: Findings, indices: Iterable[int]) -> list[Example]:
    """Return these validation examples, with the teacher's and the best trial's translations."""
    if not findings.best:
        return []
    dataset = findings.study.dataset
    sources, references = dataset.held_out("valid")
    columns = {
        "source": sources,
        "reference": [alternatives[0] for alternatives in references],
        "teacher": findings.teacher_scores.get("translations"),
        display.short_name(findings.best): findings.best_scores["translations"],
    }
    thumbnails = {index: dataset.thumbnail(index) for index in indices}
    return [
        (
            _data_uri(thumbnail, "jpeg") if thumbnail else None,
            {label: column[index] for label, column in columns.items() if column},
        )
        for index, thumbnail in thumbnails.items()
    ]
