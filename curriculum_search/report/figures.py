"""The report's plots, drawn by matplotlib, and its schedule strips, written as SVG."""

import io
import math
from collections import defaultdict
from functools import cache
from itertools import cycle, groupby
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font
from matplotlib.text import Text

from curriculum_search.policy.baselines import DIRECT_TRANSFER, FROM_SCRATCH, PAPER_SCHEDULE
from curriculum_search.report.findings import Findings, pareto_front
from curriculum_search.report.importance import Observations, evidence
from curriculum_search.study.display import code_points, short_name
from curriculum_search.study.trial import PAPER_METHOD, Role, Trial
from trainers.curriculum.schedule import K, N, Schedule

STYLE: Any = {
    "text.parse_math": False,  # a `$` in a user's name stays text
    "pdf.fonttype": 42,  # many publishers refuse the default, Type 3
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}
DEFAULT_FONT = "DejaVu Sans"
LAST_RESORT = "Last Resort"
"""Matplotlib's font that draws a box for every character."""
UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
OTHER_COLOURS = ("#b8860b", "#008b8b", "#c71585", "#556b2f", "#4169e1", "#8b4513")
PANELS_ACROSS = 4
BEST, GREY = "#c2410c", "#b6bcc6"
BASELINES = {
    PAPER_SCHEDULE: "#2c7db6",
    DIRECT_TRANSFER: "#3f9b7a",
    FROM_SCRATCH: "#1b2456",
    PAPER_METHOD: "#9a6fb0",
}
# A strip is light for k = 1, darker with each doubling, and darkest for N.
SHADES = ("#f6e8b1", "#c7e3b0", "#86c9b5", "#49a9c0", "#2c7db6", "#2a56a0")
WHOLE = "#1b2456"


def render_figures(findings: Findings, kind: str) -> dict[str, bytes]:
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
        return {name: _render(figure, kind) for name, figure in figures.items() if figure}


def _colours(findings: Findings) -> dict[str | None, str]:
    names = dict.fromkeys(trial.baseline for trial in findings.study.with_role(Role.BASELINE))
    own = zip((name for name in names if name not in BASELINES), cycle(OTHER_COLOURS))
    return dict([(None, GREY), *own, *BASELINES.items()])


def _curves(findings: Findings) -> Figure:
    figure, axes = _new_plot("step", "BLEU, decoded at the final k")
    colours = _colours(findings)
    labelled = set()
    for trial in sorted(findings.leaderboard, key=lambda trial: trial.number):
        curve = findings.study.curve(trial)
        points = [(p["step"], p["one_pass_bleu"]) for p in curve if "one_pass_bleu" in p]
        if not points:
            continue
        label, colour = trial.baseline or "other trials", colours[trial.baseline]
        if trial is findings.best:
            label, colour = f"{short_name(trial)} (best)", BEST
        axes.plot(
            *zip(*points, strict=True),
            color=colour,
            linewidth=1 if colour == GREY else 2,
            zorder=1 if colour == GREY else 2,
            label=None if label in labelled else _in_legend(label),
        )
        labelled.add(label)
    if labelled:
        axes.legend()
    return figure


def _phases(findings: Findings) -> Figure | None:
    """Score against the length of each phase, among trials with the same settings."""
    if len(trials := findings.schedules) < 3 or not findings.best:
        return None
    k, colours = findings.best.recipe.decoding.k, _colours(findings)
    figure = Figure(figsize=(9, 3))
    names = "AT", "SAT", "NAT" if k == N else f"k = {k}"
    for phase, axes in enumerate(figure.subplots(1, 3, sharey=True)):
        for trial in reversed(trials):
            is_best = trial is findings.best
            axes.scatter(
                trial.sample.training_spec.schedule.phases(k)[phase],
                trial.valid_score or 0,
                color=BEST if is_best else colours[trial.baseline],
                label=_in_legend(short_name(trial)) if is_best or trial.baseline else None,
            )
        axes.set(xlabel=f"steps of {names[phase]}", xmargin=0.1)
    figure.axes[0].set_ylabel(f"valid {findings.metric}")
    figure.axes[-1].legend(loc="center left", bbox_to_anchor=(1, 0.5))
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
    figure, axes = _new_plot("seconds to decode the validation set", "valid BLEU")
    teacher = findings.teacher_scores
    for objective, points in groups.items():
        axes.scatter(*zip(*points, strict=True), label=_in_legend(objective))
    if (best := findings.best) and (measured := findings.decoding(best)):
        place, label = (measured["seconds"], best.valid_bleu or 0), f"{short_name(best)} (best)"
        axes.scatter(*place, s=170, facecolors="none", edgecolors=BEST, label=_in_legend(label))
    if "seconds" in teacher:
        axes.scatter(teacher["seconds"], teacher["bleu"], 140, "black", marker="*", label="teacher")
    axes.set_xlim(left=0)
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    return figure


def _pareto(name: str, costs: dict[Trial, float], metric: str) -> Figure:
    figure, axes = _new_plot(name, f"valid {metric}", width=4.4)
    front = pareto_front(costs)
    axes.scatter(list(costs.values()), [trial.valid_score or 0 for trial in costs], color=GREY)
    corners = [(costs[trial], trial.valid_score or 0) for trial in front]
    axes.step(*zip(*corners, strict=True), "o-", where="post", color=BEST)
    for trial, corner in zip(front, corners, strict=True):
        axes.annotate(str(trial.number), corner, xytext=(4, -12), textcoords="offset points")
    return figure


def _values(found: Observations) -> Figure:
    """Score against value, for each searched key."""
    rows, across = -(-len(found.keys) // PANELS_ACROSS), min(len(found.keys), PANELS_ACROSS)
    figure = Figure(figsize=(0.6 + 2.3 * across, 2.5 * rows))
    for place, key in enumerate(found.keys):
        axes = figure.add_subplot(rows, across, place + 1, sharey=figure.axes[0] if place else None)
        points = found.points(key)
        if any(type(value) not in (int, float) for value, _ in points):
            points = sorted(
                (drawable_text(str(value).lower()[:24]), score) for value, score in points
            )
            axes.tick_params("x", labelrotation=25)
        axes.scatter(*zip(*points, strict=True), color=BASELINES[PAPER_SCHEDULE], alpha=0.6)
        axes.set(xlabel=key, ylabel="" if place % across else found.measure, xmargin=0.15)
    return figure


def _in_legend(name: str) -> str:
    """Matplotlib leaves out a label that begins with an underscore."""
    return ("\N{ZERO WIDTH SPACE}" if name.startswith("_") else "") + name


def _new_plot(xlabel: str, ylabel: str, width: float = 9) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(width, 3.6))
    return figure, figure.add_subplot(xlabel=xlabel, ylabel=ylabel)


def _render(figure: Figure, file_format: str) -> bytes:
    """Save a figure, giving matplotlib the fallback fonts that the users' names in it need."""
    for axes in figure.axes:
        axes.get_xticklabels()  # tick labels have no text until they are asked for
    fonts: dict[str, str] = {}
    for label in figure.findobj(Text):
        label.set_text(drawable_text(label.get_text()))
        fonts |= dict(filter(None, map(_font_with, label.get_text())))
        label.set_fontfamily(list(dict.fromkeys([DEFAULT_FONT, *fonts])))
    # Type 42 holds only TrueType outlines. With any others in it, the PDF is invalid.
    is_truetype = all(path.endswith(".ttf") for path in fonts.values())
    buffer = io.BytesIO()
    with rc_context({} if is_truetype else {"pdf.fonttype": 3}):
        figure.savefig(buffer, format=file_format, metadata=UNDATED.get(file_format))
    return buffer.getvalue()


def drawable_text(text: str) -> str:
    """Return the text on one line, with code points for characters that no installed font has."""
    runs = groupby(" ".join(text.split()), key=lambda char: bool(_font_with(char)))
    return "".join(
        "".join(run) if has_font else code_points("".join(run)) for has_font, run in runs
    )


@cache
def _font_with(char: str) -> tuple[str, str] | None:
    """Return the family and file of an installed font that has a character, preferably TrueType.

    Matplotlib falls back only to the families that it is given, and does not search for one.
    """
    fonts = sorted(
        (font.name != DEFAULT_FONT, not font.fname.endswith(".ttf"), font.name)
        for font in fontManager.ttflist
        if (font.style, font.weight) == ("normal", 400) and not font.name.startswith(LAST_RESORT)
    )
    for *_, family in fonts:
        path = findfont(FontProperties(family=[family]))
        if get_font(path).get_char_index(ord(char)):
            return family, str(path)
    return None


def colour(k: K) -> str:
    return WHOLE if k == N else SHADES[min(round(math.log2(k)), len(SHADES) - 1)]


def strip(schedule: Schedule, longest: int, width: int = 180, height: int = 18) -> str:
    """The strip, drawn so that a schedule of `longest` steps would fill the width."""
    return _svg(width, height, _bands(schedule, width / longest, height, labelled=False))


def schedule_diagram_svg(schedule: Schedule) -> str:
    """A strip with each band's k, and the steps at which stages begin."""
    width, height = 900, 120
    scale = width / schedule.steps
    parts = _bands(schedule, scale, height, labelled=True)
    free_from = -math.inf
    for step in [stage.start for stage in schedule.stages] + [schedule.steps]:
        if step * scale >= free_from:
            parts.append(_text(step * scale, height + 16, f"{step:,}", "#333"))
            free_from = step * scale + 9 * len(f"{schedule.steps:,}")
    parts.append(_text(width / 2, height + 38, "step", "#333"))
    page = '<rect width="100%" height="100%" fill="white"/>'
    return _svg(width + 80, height + 66, [page, '<g transform="translate(40 16)">', *parts, "</g>"])


def _bands(schedule: Schedule, scale: float, height: int, labelled: bool) -> list[str]:
    parts = []
    for stage in schedule.stages:
        left, width, top = stage.start * scale, stage.steps * scale, 0.0
        for k, share in reversed(stage.task_mix.shares.items()):
            band = share * height
            parts.append(
                f'<rect x="{left:.1f}" y="{top:.1f}" width="{width:.1f}" '
                f'height="{band:.1f}" fill="{colour(k)}">'
                f"<title>k = {stage.label}, steps {stage.start:,} to {stage.end:,}</title></rect>"
            )
            if labelled and width > 18 and band > 12:
                ink = "white" if k == N or k > 8 else "#222"
                label = f"k = {k}" if width > 50 else str(k)
                parts.append(_text(left + width / 2, top + band / 2 + 5, label, ink))
            top += band
    return parts


def _text(x: float, y: float, words: str, ink: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" fill="{ink}" text-anchor="middle">{words}</text>'


def _svg(width: int, height: int, parts: list[str]) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" role="img" '
        f'font-family="sans-serif" font-size="13">{"".join(parts)}</svg>'
    )
