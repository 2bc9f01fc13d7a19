"""The report's plots."""

import io
from collections import defaultdict
from itertools import cycle
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

from curriculum_search.policy.baselines import DIRECT_TRANSFER, FROM_SCRATCH, PAPER, PAPER_METHOD
from curriculum_search.report.findings import Findings, pareto_front
from curriculum_search.report.fonts import choose_fonts, drawable, is_truetype
from curriculum_search.report.importance import Evidence, evidence
from curriculum_search.study.trial import Trial
from curriculum_search.study.words import called
from trainers.curriculum.schedule import N

# Users' names stay text. Many publishers refuse matplotlib's default, Type 3 fonts.
STYLE: Any = {"text.parse_math": False, "pdf.fonttype": 42}
UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
OTHER_COLOURS = ("#b8860b", "#008b8b", "#c71585", "#556b2f", "#4169e1", "#8b4513")
PANELS_ACROSS = 4
BEST, GREY = "#c2410c", "#b6bcc6"
BASELINES = {
    PAPER: "#2c7db6",
    DIRECT_TRANSFER: "#3f9b7a",
    FROM_SCRATCH: "#1b2456",
    PAPER_METHOD: "#9a6fb0",
}


def pictures(findings: Findings, kind: str) -> dict[str, bytes]:
    """Each plot that the study has something for, by name, as `svg`, `pdf` or `png`."""
    with rc_context(STYLE):
        figures = {
            "curves": _curves(findings),
            "phases": _phases(findings),
            "speed": _speed(findings),
        }
        for name, found in evidence(findings.study, findings.schedules).items():
            figures[name] = _values(found)
        for cost, values in findings.varying_costs.items():
            figures[f"front-{cost.replace(' ', '-')}"] = _pareto(cost, values, findings.metric)
        return {name: _saved(figure, kind) for name, figure in figures.items() if figure}


def _colours(findings: Findings) -> dict[str | None, str]:
    names = dict.fromkeys(trial.baseline for trial in findings.study.with_role("baseline"))
    own = zip((name for name in names if name not in BASELINES), cycle(OTHER_COLOURS))
    return dict([(None, GREY), *own, *BASELINES.items()])


def _curves(findings: Findings) -> Figure:
    axes, colours = _axes("step", "BLEU, decoded at the final k", width=9), _colours(findings)
    labelled = set()
    for trial in sorted(findings.leaderboard, key=lambda trial: trial.number):
        curve = findings.study.curve(trial)
        points = [(p["step"], p["one_pass_bleu"]) for p in curve if "one_pass_bleu" in p]
        if not points:
            continue
        label, colour = trial.baseline or "other trials", colours[trial.baseline]
        if trial is findings.best:
            label, colour = f"{called(trial)} (best)", BEST
        axes.plot(
            *zip(*points, strict=True),
            color=colour,
            linewidth=1 if colour == GREY else 2,
            zorder=1 if colour == GREY else 2,
            label=None if label in labelled else _in_legend(label),
        )
        labelled.add(label)
    if labelled:
        axes.legend(frameon=False)
    return _figure(axes)


def _phases(findings: Findings) -> Figure | None:
    """Score against the length of each phase, among trials with the same settings."""
    if len(trials := findings.schedules) < 3 or not findings.best:
        return None
    k, colours = findings.best.recipe.decoding.k, _colours(findings)
    figure = Figure(figsize=(9, 3), layout="constrained")
    names = "AT", "SAT", "NAT" if k == N else f"k = {k}"
    for phase, axes in enumerate(figure.subplots(1, 3, sharey=True)):
        for trial in reversed(trials):
            is_best = trial is findings.best
            axes.scatter(
                trial.sample.trajectory.schedule.phases(k)[phase],
                trial.valid_score or 0,
                color=BEST if is_best else colours[trial.baseline],
                label=_in_legend(called(trial)) if is_best or trial.baseline else None,
            )
        axes.set(xlabel=f"steps of {names[phase]}", xmargin=0.1)
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel(f"valid {findings.metric}")
    figure.axes[-1].legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return figure


def _speed(findings: Findings) -> Figure | None:
    """BLEU against the time that decoding the validation set took, by objective."""
    groups: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for trial in findings.complete:
        if measured := findings.decoding(trial):
            point = measured["seconds"], trial.valid_bleu or 0
            k, objective = trial.recipe.decoding.k, trial.recipe.curriculum.objective
            groups[objective if k == N else f"k = {k}"].append(point)
    if not groups or findings.study.search.max_latency_ms:  # whose own front has a better measure
        return None
    axes, teacher = (
        _axes("seconds to decode the validation set", "valid BLEU", 9),
        findings.teacher_scores,
    )
    for objective, points in groups.items():
        axes.scatter(*zip(*points, strict=True), label=_in_legend(objective))
    if (best := findings.best) and (measured := findings.decoding(best)):
        place, label = (measured["seconds"], best.valid_bleu or 0), f"{called(best)} (best)"
        axes.scatter(*place, s=170, facecolors="none", edgecolors=BEST, label=_in_legend(label))
    if "seconds" in teacher:
        axes.scatter(teacher["seconds"], teacher["bleu"], 140, "black", marker="*", label="teacher")
    axes.set_xlim(left=0)
    axes.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return _figure(axes)


def _pareto(name: str, costs: dict[Trial, float], metric: str) -> Figure:
    axes, front = _axes(name, f"valid {metric}", width=4.4), pareto_front(costs)
    axes.scatter(list(costs.values()), [trial.valid_score or 0 for trial in costs], color=GREY)
    corners = [(costs[trial], trial.valid_score or 0) for trial in front]
    axes.step(*zip(*corners, strict=True), "o-", where="post", color=BEST)
    for trial, corner in zip(front, corners, strict=True):
        axes.annotate(str(trial.number), corner, xytext=(4, -12), textcoords="offset points")
    return _figure(axes)


def _values(found: Evidence) -> Figure:
    """Score against value, for each searched key."""
    rows, across = -(-len(found.keys) // PANELS_ACROSS), min(len(found.keys), PANELS_ACROSS)
    figure = Figure(figsize=(0.6 + 2.3 * across, 2.5 * rows), layout="constrained")
    for place, key in enumerate(found.keys):
        axes = figure.add_subplot(rows, across, place + 1, sharey=figure.axes[0] if place else None)
        points = found.points(key)
        if any(type(value) not in (int, float) for value, _ in points):
            points = sorted((drawable(str(value).lower()[:24]), score) for value, score in points)
            axes.tick_params("x", labelrotation=25)
        axes.scatter(*zip(*points, strict=True), color=BASELINES[PAPER], alpha=0.6)
        axes.set(xlabel=key, ylabel="" if place % across else found.measure, xmargin=0.15)
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def _in_legend(name: str) -> str:
    """Matplotlib leaves out a label that begins with an underscore."""
    return ("\N{ZERO WIDTH SPACE}" if name.startswith("_") else "") + name


def _axes(across: str, up: str, width: float) -> Axes:
    axes = Figure(figsize=(width, 3.6), layout="constrained").subplots()
    axes.set(xlabel=across, ylabel=up)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _figure(axes: Axes) -> Figure:
    figure = axes.get_figure(root=True)
    assert figure is not None
    return figure


def _saved(figure: Figure, kind: str) -> bytes:
    for axes in figure.axes:
        axes.get_xticklabels()  # which have no text until they are asked for
    families = {family for label in figure.findobj(Text) for family in choose_fonts(label)}
    # Type 42 holds only TrueType outlines. With any others in it, the PDF is invalid.
    with rc_context({} if all(map(is_truetype, families)) else {"pdf.fonttype": 3}):
        figure.savefig(picture := io.BytesIO(), format=kind, metadata=UNDATED.get(kind))
    return picture.getvalue()
