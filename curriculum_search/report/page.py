"""The report as one HTML page that needs no other file and runs no script."""

from pathlib import Path

import jinja2

from curriculum_search.report import analysis, figures, words
from curriculum_search.report.findings import Findings
from curriculum_search.report.strip import colour, strip
from curriculum_search.report.terminal import ONE_TEACHER, score_columns
from trainers.curriculum.schedule import N

PAGE = "report.html"
SAMPLES = 6


def write_page(findings: Findings) -> Path:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("curriculum_search.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    schedules = {trial: trial.sample.trajectory.schedule for trial in findings.leaderboard}
    longest = max((schedule.steps for schedule in schedules.values()), default=1)
    ks = {k for schedule in schedules.values() for stage in schedule.stages for k in stage.ks}
    page = templates.get_template("page.html").render(
        findings=findings,
        study=findings.study,
        words=words,
        columns=score_columns(findings),
        strips={trial: strip(schedule, longest) for trial, schedule in schedules.items()},
        legend={k: colour(k) for k in [*sorted(ks - {N}), N]},
        curves=figures.curves(findings),
        speed=figures.speed(findings),
        leads=figures.leads(findings),
        one_teacher=ONE_TEACHER,
        fronts={
            name: figures.pareto(name, costs, findings.metric)
            for name, costs in findings.varying_costs.items()
        },
        importance=analysis.importance(findings),
        pairings=analysis.ablation(findings),
        pacings=analysis.PACINGS,
        samples=_samples(findings),
    )
    path = findings.study.out / PAGE
    path.write_text(page, encoding="utf-8")
    return path


def _samples(findings: Findings) -> list[dict[str, str]]:
    """Evenly spaced through the validation set, so that none is picked for looking good."""
    if not findings.best:
        return []
    sources, references = findings.study.dataset.held_out("valid")
    texts = {
        "source": sources,
        "reference": [own[0] for own in references],
        "teacher": findings.teacher_scores.get("translations"),
        f"trial {findings.best.number}": findings.best_scores["translations"],
    }
    places = range(0, len(sources), -(-len(sources) // SAMPLES))
    return [{name: text[place] for name, text in texts.items() if text} for place in places]
