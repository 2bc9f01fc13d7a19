"""The report's plots, drawn by matplotlib, and its curriculum diagrams, written as SVG.

A curriculum's schedule raises k, the number of tokens decoded at once, in stages: from 1
(autoregressive, AT) through SAT (semi-autoregressive) to N, the whole sentence (NAT). A strip draws
a schedule over its steps, with a coloured band for each k that a stage trains.
"""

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
from curriculum_search.report.importance import Observations, collect_observations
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
LAST_RESORT_FONT = "Last Resort"
"""Matplotlib's font that draws a box for every character."""
UNDATED_METADATA = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
USER_BASELINE_COLOURS = ("#b8860b", "#008b8b", "#c71585", "#556b2f", "#4169e1", "#8b4513")
MAX_PANEL_COLUMNS = 4
BEST_COLOUR = "#c2410c"
GREY = "#b6bcc6"
BASELINE_COLOURS = {
    PAPER_SCHEDULE: "#2c7db6",
    DIRECT_TRANSFER: "#3f9b7a",
    FROM_SCRATCH: "#1b2456",
    PAPER_METHOD: "#9a6fb0",
}
# A strip is light for k = 1, darker with each doubling, and darkest for N.
K_COLOURS = ("#f6e8b1", "#c7e3b0", "#86c9b5", "#49a9c0", "#2c7db6", "#2a56a0")
NAT_COLOUR = "#1b2456"


def render_figures(findings: Findings, file_format: str) -> dict[str, bytes]:
    """Return each plot that the study has data for, by name, as `svg`, `pdf` or `png`."""
    with rc_context(STYLE):
        figures = {
            "curves": _plot_learning_curves(findings),
            "phases": _plot_phase_lengths(findings),
            "speed": _plot_decoding_time(findings),
        }
        for name, observations in collect_observations(
            findings.study, findings.schedule_trials
        ).items():
            figures[name] = _plot_hyperparameters(observations)
        for cost_name, costs in findings.varying_costs.items():
            figures[f"front-{cost_name.replace(' ', '-')}"] = _plot_pareto_front(
                cost_name, costs, findings.metric
            )
        return {name: _render(figure, file_format) for name, figure in figures.items() if figure}


def _colours_by_baseline(findings: Findings) -> dict[str | None, str]:
    """Return the colour of each baseline by its name, and of searched trials under None."""
    names = dict.fromkeys(trial.baseline for trial in findings.study.with_role(Role.BASELINE))
    user_colours = zip(
        (name for name in names if name not in BASELINE_COLOURS), cycle(USER_BASELINE_COLOURS)
    )
    return dict([(None, GREY), *user_colours, *BASELINE_COLOURS.items()])


def _plot_learning_curves(findings: Findings) -> Figure:
    """Plot each trial's validation BLEU over its steps, highlighting the best and the baselines."""
    figure, axes = _new_plot("step", "BLEU, decoded at the final k")
    colours = _colours_by_baseline(findings)
    legend_labels = set()
    for trial in sorted(findings.leaderboard, key=lambda trial: trial.number):
        curve = findings.study.curve(trial)
        points = [
            (point["step"], point["one_pass_bleu"]) for point in curve if "one_pass_bleu" in point
        ]
        if not points:
            continue
        label = trial.baseline or "other trials"
        colour = colours[trial.baseline]
        if trial is findings.best:
            label = f"{short_name(trial)} (best)"
            colour = BEST_COLOUR
        axes.plot(
            *zip(*points, strict=True),
            color=colour,
            linewidth=1 if colour == GREY else 2,
            zorder=1 if colour == GREY else 2,
            label=None if label in legend_labels else _legend_label(label),
        )
        legend_labels.add(label)
    if legend_labels:
        axes.legend()
    return figure


def _plot_phase_lengths(findings: Findings) -> Figure | None:
    """Plot score against the steps of each phase, for trials that differ only in their schedule."""
    trials = findings.schedule_trials
    if len(trials) < 3 or not findings.best:
        return None
    final_k = findings.best.recipe.decoding.k
    colours = _colours_by_baseline(findings)
    figure = Figure(figsize=(9, 3))
    phase_names = "AT", "SAT", "NAT" if final_k == N else f"k = {final_k}"
    for phase, axes in enumerate(figure.subplots(1, 3, sharey=True)):
        for trial in reversed(trials):
            is_best = trial is findings.best
            axes.scatter(
                trial.sample.training_spec.schedule.phases(final_k)[phase],
                trial.valid_score or 0,
                color=BEST_COLOUR if is_best else colours[trial.baseline],
                label=_legend_label(short_name(trial)) if is_best or trial.baseline else None,
            )
        axes.set(xlabel=f"steps of {phase_names[phase]}", xmargin=0.1)
    figure.axes[0].set_ylabel(f"valid {findings.metric}")
    figure.axes[-1].legend(loc="center left", bbox_to_anchor=(1, 0.5))
    return figure


def _plot_decoding_time(findings: Findings) -> Figure | None:
    """Plot BLEU against the time to decode the validation set, coloured by objective or by k."""
    points_by_label: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for trial in findings.full_length_trials:
        stats = findings.decoding_stats(trial)
        if stats:
            k = trial.recipe.decoding.k
            label = trial.recipe.curriculum.objective if k == N else f"k = {k}"
            points_by_label[label].append((stats["seconds"], trial.valid_bleu or 0))
    # A study with a latency limit has a Pareto front of latency, which is the better measure.
    if not points_by_label or findings.study.search.max_latency_ms:
        return None
    figure, axes = _new_plot("seconds to decode the validation set", "valid BLEU")
    teacher = findings.teacher_scores
    for label, points in points_by_label.items():
        axes.scatter(*zip(*points, strict=True), label=_legend_label(label))
    best = findings.best
    if best and findings.decoding_stats(best):
        point = findings.decoding_stats(best)["seconds"], best.valid_bleu or 0
        label = _legend_label(f"{short_name(best)} (best)")
        axes.scatter(*point, s=170, facecolors="none", edgecolors=BEST_COLOUR, label=label)
    if "seconds" in teacher:
        axes.scatter(teacher["seconds"], teacher["bleu"], 140, "black", marker="*", label="teacher")
    axes.set_xlim(left=0)
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    return figure


def _plot_pareto_front(cost_name: str, costs: dict[Trial, float], metric: str) -> Figure:
    """Plot score against one measure of cost, numbering the trials on the Pareto front."""
    figure, axes = _new_plot(cost_name, f"valid {metric}", width=4.4)
    front = pareto_front(costs)
    axes.scatter(list(costs.values()), [trial.valid_score or 0 for trial in costs], color=GREY)
    corners = [(costs[trial], trial.valid_score or 0) for trial in front]
    axes.step(*zip(*corners, strict=True), "o-", where="post", color=BEST_COLOUR)
    for trial, corner in zip(front, corners, strict=True):
        axes.annotate(str(trial.number), corner, xytext=(4, -12), textcoords="offset points")
    return figure


def _plot_hyperparameters(observations: Observations) -> Figure:
    """Plot score against value, with a panel for each searched hyperparameter."""
    num_rows = math.ceil(len(observations.keys) / MAX_PANEL_COLUMNS)
    num_columns = min(len(observations.keys), MAX_PANEL_COLUMNS)
    figure = Figure(figsize=(0.6 + 2.3 * num_columns, 2.5 * num_rows))
    for index, key in enumerate(observations.keys):
        axes = figure.add_subplot(
            num_rows, num_columns, index + 1, sharey=figure.axes[0] if index else None
        )
        points = observations.points(key)
        if any(type(value) not in (int, float) for value, _ in points):
            points = sorted(
                (drawable_text(str(value).lower()[:24]), score) for value, score in points
            )
            axes.tick_params("x", labelrotation=25)
        axes.scatter(*zip(*points, strict=True), color=BASELINE_COLOURS[PAPER_SCHEDULE], alpha=0.6)
        axes.set(
            xlabel=key, ylabel="" if index % num_columns else observations.score_label, xmargin=0.15
        )
    return figure


def _legend_label(name: str) -> str:
    """Return a label that the legend shows, though matplotlib hides any with a leading `_`."""
    return ("\N{ZERO WIDTH SPACE}" if name.startswith("_") else "") + name


def _new_plot(xlabel: str, ylabel: str, width: float = 9) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(width, 3.6))
    return figure, figure.add_subplot(xlabel=xlabel, ylabel=ylabel)


def _render(figure: Figure, file_format: str) -> bytes:
    """Save a figure, giving matplotlib the fallback fonts that the users' names in it need."""
    for axes in figure.axes:
        axes.get_xticklabels()  # tick labels have no text until they are asked for
    font_paths: dict[str, str] = {}
    for label in figure.findobj(Text):
        label.set_text(drawable_text(label.get_text()))
        font_paths |= dict(filter(None, map(_font_with, label.get_text())))
        label.set_fontfamily(list(dict.fromkeys([DEFAULT_FONT, *font_paths])))
    # Type 42 holds only TrueType outlines. With any others in it, the PDF is invalid.
    is_truetype = all(path.endswith(".ttf") for path in font_paths.values())
    buffer = io.BytesIO()
    with rc_context({} if is_truetype else {"pdf.fonttype": 3}):
        figure.savefig(buffer, format=file_format, metadata=UNDATED_METADATA.get(file_format))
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
        if (font.style, font.weight) == ("normal", 400)
        and not font.name.startswith(LAST_RESORT_FONT)
    )
    for *_, family in fonts:
        path = findfont(FontProperties(family=[family]))
        if get_font(path).get_char_index(ord(char)):
            return family, str(path)
    return None


def k_colour(k: K) -> str:
    return NAT_COLOUR if k == N else K_COLOURS[min(round(math.log2(k)), len(K_COLOURS) - 1)]


def schedule_strip_svg(
    schedule: Schedule, max_steps: int, width: int = 180, height: int = 18
) -> str:
    """Return an unlabelled strip, scaled so that `max_steps` steps would fill the width."""
    return _svg_document(
        width, height, _svg_bands(schedule, width / max_steps, height, labelled=False)
    )


def schedule_diagram_svg(schedule: Schedule) -> str:
    """Return a large strip, labelled with each band's k and the steps at which stages begin."""
    width = 900
    height = 120
    pixels_per_step = width / schedule.steps
    elements = _svg_bands(schedule, pixels_per_step, height, labelled=True)
    next_free_x = -math.inf
    for step in [stage.start for stage in schedule.stages] + [schedule.steps]:
        if step * pixels_per_step >= next_free_x:
            elements.append(_svg_text(step * pixels_per_step, height + 16, f"{step:,}", "#333"))
            next_free_x = step * pixels_per_step + 9 * len(f"{schedule.steps:,}")
    elements.append(_svg_text(width / 2, height + 38, "step", "#333"))
    background = '<rect width="100%" height="100%" fill="white"/>'
    return _svg_document(
        width + 80, height + 66, [background, '<g transform="translate(40 16)">', *elements, "</g>"]
    )


def _svg_bands(
    schedule: Schedule, pixels_per_step: float, height: int, labelled: bool
) -> list[str]:
    """Return an SVG rectangle for each k of each stage, as tall as that k's share of the stage."""
    elements = []
    for stage in schedule.stages:
        left = stage.start * pixels_per_step
        width = stage.steps * pixels_per_step
        top = 0.0
        for k, share in reversed(stage.task_mix.shares.items()):
            band_height = share * height
            elements.append(
                f'<rect x="{left:.1f}" y="{top:.1f}" width="{width:.1f}" '
                f'height="{band_height:.1f}" fill="{k_colour(k)}">'
                f"<title>k = {stage.label}, steps {stage.start:,} to {stage.end:,}</title></rect>"
            )
            if labelled and width > 18 and band_height > 12:
                text_colour = "white" if k == N or k > 8 else "#222"
                label = f"k = {k}" if width > 50 else str(k)
                elements.append(
                    _svg_text(left + width / 2, top + band_height / 2 + 5, label, text_colour)
                )
            top += band_height
    return elements


def _svg_text(x: float, y: float, text: str, text_colour: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" fill="{text_colour}" text-anchor="middle">{text}</text>'


def _svg_document(width: int, height: int, elements: list[str]) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" role="img" '
        f'font-family="sans-serif" font-size="13">{"".join(elements)}</svg>'
    )
