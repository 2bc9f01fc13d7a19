"""The report as one HTML page that needs no other file and runs no script."""

import base64
from collections.abc import Iterable
from pathlib import Path

import jinja2

from curriculum_search.environment import on_cluster
from curriculum_search.formatting import export_command, train_command
from curriculum_search.output import write_file
from curriculum_search.report import ablation, importance, tables
from curriculum_search.report.figures import colour, render_figures, strip
from curriculum_search.report.findings import Findings
from curriculum_search.study import display
from curriculum_search.study.study import Study
from trainers.curriculum.schedule import K, N

PAGE_FILE = "report.html"
SAMPLES = 6
Example = tuple[str | None, dict[str, str]]
"""Its picture, if the source is one, and its texts by name."""


def write_page(findings: Findings) -> Path:
    path = findings.study.out / PAGE_FILE
    write_file(path, render_page(findings).encode())
    return path


def render_page(findings: Findings) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("curriculum_search.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    schedules = {trial: trial.sample.training_spec.schedule for trial in findings.leaderboard}
    longest = max((schedule.steps for schedule in schedules.values()), default=1)
    used = {k for schedule in schedules.values() for stage in schedule.stages for k in stage.ks}
    ks: list[K] = [*sorted(k for k in used if k != N), N]
    study, evidence = findings.study, importance.evidence(findings.study, findings.schedules)
    return templates.get_template("page.html").render(
        findings=findings,
        study=study,
        display=display,
        tables=tables,
        strips={trial: strip(schedule, longest) for trial, schedule in schedules.items()},
        legend={k: colour(k) for k in ks},
        # In an <img>, nothing in a picture can run.
        pictures={
            name: _inline(picture, "svg+xml")
            for name, picture in render_figures(findings, "svg").items()
        },
        commands=_commands(study),
        wide_strips={t: strip(schedules[t], longest, width=420) for t in findings.schedules},
        evidence=evidence,
        importances={name: importance.importances(found) for name, found in evidence.items()},
        papers_tables=ablation.paper_tables(findings),
        samples={
            "Sample translations": _spaced(findings),
            "Furthest behind the teacher": _behind(findings),
        },
    )


def _inline(picture: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(picture).decode()}"


def _commands(study: Study) -> list[str]:
    """Here they are for the page's own folder, so that they hold in a copy of it."""
    has_plugins, best = study.description.has_plugins, Path("best.yaml")
    if on_cluster():
        export = export_command(study.out, has_plugins, Path("ray_cluster.yaml"))
        return [export, train_command(best, study.store.address)]
    here = "# in the study's folder"
    return [here, export_command(Path(), has_plugins), train_command(best, study.description.store)]


def _spaced(findings: Findings) -> list[Example]:
    """Evenly spaced through the validation set, so that none is picked for looking good."""
    count = len(findings.best_scores.get("translations", ()))
    return _samples(findings, range(0, count, -(-count // SAMPLES) or 1))


def _behind(findings: Findings) -> list[Example]:
    errors = [*findings.errors.values()]
    return _samples(findings, errors[0].furthest_behind(errors[1])) if errors[1:] else []


def _samples(findings: Findings, places: Iterable[int]) -> list[Example]:
    if not findings.best:
        return []
    dataset = findings.study.dataset
    sources, references = dataset.held_out("valid")
    texts = {
        "source": sources,
        "reference": [own[0] for own in references],
        "teacher": findings.teacher_scores.get("translations"),
        display.short_name(findings.best): findings.best_scores["translations"],
    }
    thumbnails = {place: dataset.thumbnail(place) for place in places}
    return [
        (
            _inline(thumbnail, "jpeg") if thumbnail else None,
            {name: text[place] for name, text in texts.items() if text},
        )
        for place, thumbnail in thumbnails.items()
    ]
