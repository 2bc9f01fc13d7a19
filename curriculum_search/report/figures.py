"""The report's plots, drawn by matplotlib, and its curriculum diagrams, written as SVG.

A curriculum's schedule raises k, the number of tokens decoded at once, in stages: from 1
(autoregressive, AT) through SAT (semi-autoregressive) to N, the whole sentence (NAT). A strip draws
a schedule over its steps, with a coloured band for each k that a stage trains.
"""

import io
import math
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from itertools import cycle, groupby
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font
from matplotlib.text import Text
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter

from curriculum_search.formatting import format_count
from curriculum_search.policy.baselines import DIRECT_TRANSFER, FROM_SCRATCH, PAPER_SCHEDULE
from curriculum_search.policy.phase import pareto_front
from curriculum_search.report.findings import Findings
from curriculum_search.report.importance import Observations, collect_observations
from curriculum_search.study.display import code_points, short_name
from curriculum_search.study.trial import PAPER_METHOD, Trial
from curriculum_search.verdict.front import Front
from trainers.curriculum.schedule import K, N, Schedule, group_size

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
OTHER_COLOURS = ("#c71585", "#008b8b", "#b8860b", "#556b2f", "#4169e1", "#8b4513")
WIDTH_INCHES = 6
"""The width of a plot: narrow enough for its text to be legible on a phone."""
PANEL_COLUMNS = 2
MAX_LISTED_NUMBERS = 8
"""The most distinct numbers that a hyperparameter's panel lists as categories."""
MAX_LABEL_LENGTH = 20
LEGEND_LINE_LENGTH = 70
BLEU_CURVE_KEY = "one_pass_bleu"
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
        return {name: _render(figure, file_format) for name, figure in plot_all(findings).items()}


def plot_all(findings: Findings) -> dict[str, Figure]:
    """Return each plot that the study has data for, by name."""
    figures = {
        "curves": _plot_learning_curves(findings),
        "phases": _plot_phase_lengths(findings),
        "front": _plot_front(findings.front) if findings.front else None,
        "speed": None if findings.front else _plot_decoding_time(findings),
    }
    groups = collect_observations(findings.study, findings.schedule_trials)
    for name, observations in groups.items():
        figures[name] = _plot_hyperparameters(observations)
    for cost_name, costs in findings.varying_costs.items():
        figures[f"front-{cost_name.replace(' ', '-')}"] = _plot_pareto_front(
            cost_name, costs, findings.metric
        )
    return {name: figure for name, figure in figures.items() if figure}


def _highlight_colours(findings: Findings) -> dict[Trial, str]:
    """Return the colour of each contender, with the best first."""
    names = {trial.baseline for trial in findings.contenders}
    spare_colours = [colour for name, colour in BASELINE_COLOURS.items() if name not in names]
    other_colours = cycle([*spare_colours, *OTHER_COLOURS])
    colours = {findings.best: BEST_COLOUR} if findings.best else {}
    for trial in findings.contenders:
        if trial not in colours:
            colours[trial] = BASELINE_COLOURS.get(trial.baseline or "") or next(other_colours)
    return colours


def curve_metric(findings: Findings) -> tuple[str, str]:
    """Return the curve key and the display name of the metric that the learning curves plot.

    It is the study's metric, unless some steps were validated by BLEU alone: those of a plugin's
    metric, or those that a study of another metric trained.
    """
    key = f"one_pass_{findings.study.metric.name}"
    runs = [run for seed_runs in findings.contenders.values() for run in seed_runs]
    points = (point for run in runs or findings.leaderboard for point in findings.study.curve(run))
    if all(key in point for point in points if BLEU_CURVE_KEY in point):
        return key, findings.metric
    return BLEU_CURVE_KEY, "BLEU"


def _scores_by_step(
    findings: Findings, runs: Iterable[Trial], key: str
) -> dict[float, list[float]]:
    """Return the score of each run that has a curve, at the steps where all were validated."""
    all_curves = (
        {point["step"]: point[key] for point in findings.study.curve(run) if key in point}
        for run in runs
    )
    curves = [curve for curve in all_curves if curve]
    steps = set.intersection(*map(set, curves)) if curves else set()
    return {step: [curve[step] for curve in curves] for step in sorted(steps)}


def _plot_learning_curves(findings: Findings) -> Figure:
    """Plot each contender's mean score and standard deviation by step, and other trials in grey."""
    key, metric = curve_metric(findings)
    figure, axes = _new_plot("training step", f"valid {metric}")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    colours = _highlight_colours(findings)
    for trial, colour in colours.items():
        scores_by_step = _scores_by_step(findings, findings.contenders.get(trial, [trial]), key)
        if not scores_by_step:
            continue
        steps = list(scores_by_step)
        scores = np.array(list(scores_by_step.values()))  # [steps, seeds]
        num_seeds = scores.shape[1]
        mean = scores.mean(1)
        is_best = trial is findings.best
        details = ("best, " if is_best else "") + format_count(num_seeds, "seed")
        label = _legend_label(f"{short_name(trial)} ({details})")
        axes.plot(steps, mean, color=colour, linewidth=2, zorder=4 if is_best else 3, label=label)
        if num_seeds > 1:
            std = scores.std(1, ddof=1)
            axes.fill_between(steps, mean - std, mean + std, color=colour, alpha=0.2, linewidth=0)
    for trial in findings.leaderboard:
        scores_by_step = {} if trial in colours else _scores_by_step(findings, [trial], key)
        if scores_by_step:
            axes.plot(
                list(scores_by_step),
                list(scores_by_step.values()),
                color=GREY,
                linewidth=0.8,
                zorder=0,
                label="other trials (1 seed each)",
            )
    _add_legend(figure)
    return figure


def _plot_phase_lengths(findings: Findings) -> Figure | None:
    """Plot score against the steps of each phase, for trials that differ only in their schedule."""
    trials = findings.schedule_trials
    if len(trials) < 3 or not findings.best:
        return None
    final_k = findings.best.recipe.decoding.k
    colours = _highlight_colours(findings)
    figure = Figure(figsize=(WIDTH_INCHES, 2.4))
    phase_names = "at k = 1", "in between", f"at k = {final_k}"
    for phase, axes in enumerate(figure.subplots(1, 3, sharey=True)):
        for trial in trials:
            axes.scatter(
                trial.sample.training_spec.schedule.phases(final_k)[phase],
                trial.valid_score or 0,
                color=colours.get(trial, GREY),
                zorder=2 if trial in colours else 1,
                label=_legend_label(short_name(trial)) if trial in colours else "other trials",
            )
        axes.set(xlabel=f"steps {phase_names[phase]}", xmargin=0.1)
        axes.xaxis.set_major_locator(MaxNLocator(3, integer=True, min_n_ticks=1))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.axes[0].set_ylabel(f"valid {findings.metric}")
    _add_legend(figure)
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
    axes.set_xlim(0, 1.05 * axes.get_xlim()[1])
    axes.xaxis.set_major_locator(MaxNLocator(5))
    _add_legend(figure)
    return figure


def _plot_front(front: Front) -> Figure:
    """Plot each trial's score against its time, with a marker for each k, and label the front."""
    mode = "one at a time" if front.cost == "latency" else "in full batches"
    figure, axes = _new_plot(f"ms a sentence, {mode}", f"valid {front.metric}")
    scores = {trial: trial.valid_score or 0 for trial in front.others} | front.scores
    corners = [(trial.cost_ms(front.cost), score) for trial, score in front.scores.items()]
    axes.step(*zip(*corners, strict=True), where="post", color=BEST_COLOUR, zorder=1)
    ks = sorted({trial.recipe.decoding.k for trial in scores}, key=group_size)
    for k, marker in zip(ks, cycle("os^Dv"), strict=False):
        trials = [trial for trial in scores if trial.recipe.decoding.k == k]
        axes.scatter(
            [trial.cost_ms(front.cost) for trial in trials],
            [scores[trial] for trial in trials],
            marker=marker,
            color=k_colour(k),
            edgecolors=[BEST_COLOUR if trial in front.scores else GREY for trial in trials],
            label=f"k = {k}",
        )
    for trial, corner in zip(front.scores, corners, strict=True):
        axes.annotate(
            str(trial.number), corner, xytext=(-4, 5), textcoords="offset points", ha="right"
        )
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.margins(0.08)
    _add_legend(figure)
    return figure


def _plot_pareto_front(cost_name: str, costs: dict[Trial, float], metric: str) -> Figure:
    """Plot score against one measure of cost, numbering the trials on the Pareto front."""
    figure, axes = _new_plot(cost_name, f"valid {metric}", width=4.4)
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    front = pareto_front(costs)
    axes.scatter(list(costs.values()), [trial.valid_score or 0 for trial in costs], color=GREY)
    corners = [(costs[trial], trial.valid_score or 0) for trial in front]
    axes.step(*zip(*corners, strict=True), "o-", where="post", color=BEST_COLOUR)
    for trial, corner in zip(front, corners, strict=True):
        axes.annotate(str(trial.number), corner, xytext=(4, -12), textcoords="offset points")
    return figure


def _plot_hyperparameters(observations: Observations) -> Figure:
    """Plot the scores at each value, with a panel for each searched hyperparameter.

    The values run down the side, and a panel grows with their number, so labels cannot overlap.
    """
    keys = observations.keys
    points = {key: observations.points(key) for key in keys}
    categories = {key: _categories([value for value, _ in points[key]]) for key in keys}
    num_columns = min(len(keys), PANEL_COLUMNS)
    row_inches = [
        1 + 0.22 * max(len(categories[key]) or 5 for key in keys[start : start + num_columns])
        for start in range(0, len(keys), num_columns)
    ]
    figure = Figure(figsize=(WIDTH_INCHES, sum(row_inches)))
    grid = figure.add_gridspec(len(row_inches), num_columns, height_ratios=row_inches, hspace=0.05)
    for index, key in enumerate(keys):
        axes = figure.add_subplot(grid[index], sharex=figure.axes[0] if index else None)
        values, scores = map(list, zip(*points[key], strict=True))
        if categories[key]:
            labels = [_value_label(value) for value in categories[key]]
            axes.set_yticks(range(len(labels)), labels)
            axes.set_ylim(len(labels) - 0.5, -0.5)
            values = [categories[key].index(value) for value in values]
        axes.scatter(scores, values, color=BASELINE_COLOURS[PAPER_SCHEDULE], alpha=0.6)
        axes.set_title(key, fontsize="medium", loc="right")
        axes.set(xlabel=observations.score_label, xmargin=0.1)
        axes.xaxis.set_major_locator(MaxNLocator(3))
    return figure


def _categories(values: list[Any]) -> list[Any]:
    """Return the distinct values in order, or none if they are numbers that need a scale."""
    distinct = list({str(value): value for value in values}.values())
    if any(type(value) not in (int, float) for value in distinct):
        return sorted(distinct, key=str)
    return sorted(distinct) if len(distinct) <= MAX_LISTED_NUMBERS else []


def _value_label(value: Any) -> str:
    """Return a hyperparameter's value as YAML would have it, cut short if it is long."""
    label = f"{value:.3g}" if isinstance(value, float) else str(value)
    if isinstance(value, dict):
        label = ", ".join(map(str, value.values()))
    if isinstance(value, bool):
        label = label.lower()
    if len(label) > MAX_LABEL_LENGTH:
        label = f"{label[: MAX_LABEL_LENGTH - 1]}…"
    return drawable_text(label)


def _add_legend(figure: Figure) -> None:
    """List each label of the first axes once, below the plots, in space that is added for it."""
    handles, labels = figure.axes[0].get_legend_handles_labels()
    handles_by_label = dict(zip(labels, handles, strict=True))
    if not handles_by_label:
        return
    num_columns = 2 if 2 * max(map(len, labels)) <= LEGEND_LINE_LENGTH else 1
    num_lines = math.ceil(len(handles_by_label) / num_columns)
    figure.set_figheight(figure.get_figheight() + 0.22 * num_lines)
    figure.legend(
        handles_by_label.values(), handles_by_label, loc="outside lower center", ncols=num_columns
    )


def _legend_label(name: str) -> str:
    """Return a label that the legend shows, though matplotlib hides any with a leading `_`."""
    return ("\N{ZERO WIDTH SPACE}" if name.startswith("_") else "") + name


def _new_plot(xlabel: str, ylabel: str, width: float = WIDTH_INCHES) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(width, 3.2))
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


def k_text_colour(k: K) -> str:
    """Return a colour for text that is legible on `k_colour(k)`."""
    return "white" if k == N or k > 8 else "#222"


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
                text_colour = k_text_colour(k)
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
        f'viewBox="0 0 {width} {height}" preserveAspectRatio="none" '
        f'font-family="sans-serif" font-size="13">{"".join(elements)}</svg>'
    )
