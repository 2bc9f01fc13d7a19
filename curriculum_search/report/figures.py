"""The report's plots, each as an SVG data address for an <img>, where nothing can run."""

import base64
import io
from collections import defaultdict

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from curriculum_search.policy.baselines import DIRECT_TRANSFER, FROM_SCRATCH, PAPER, PAPER_METHOD
from curriculum_search.report.findings import Findings, pareto_front
from curriculum_search.report.scales import leads_by_steps
from curriculum_search.report.words import called
from curriculum_search.study.trial import Trial

BEST, GREY = "#c2410c", "#b6bcc6"
BASELINES = {
    PAPER: "#2c7db6",
    DIRECT_TRANSFER: "#3f9b7a",
    FROM_SCRATCH: "#1b2456",
    PAPER_METHOD: "#9a6fb0",
}


def curves(findings: Findings) -> str:
    axes = _axes("step", "one-pass BLEU", width=9)
    labelled = set()
    for trial in sorted(findings.leaderboard, key=lambda trial: trial.number):
        curve = findings.study.curve(trial)
        points = [(p["step"], p["one_pass_bleu"]) for p in curve if "one_pass_bleu" in p]
        if not points:
            continue
        label, colour = "other trials", GREY
        if trial.baseline:
            label, colour = trial.baseline, BASELINES[trial.baseline]
        if trial is findings.best:
            label, colour = f"{called(trial)} (best)", BEST
        axes.plot(
            *zip(*points, strict=True),
            color=colour,
            linewidth=1 if colour == GREY else 2,
            zorder=1 if colour == GREY else 2,
            label=None if label in labelled else label,
        )
        labelled.add(label)
        if trial.state == "pruned":
            first = "stopped" not in labelled
            axes.plot(*points[-1], "x", color="#6b7280", label="stopped" if first else None)
            labelled.add("stopped")
    if labelled:
        axes.legend(frameon=False)
    return _address(axes)


def leads(findings: Findings) -> str | None:
    winner = findings.verdict and findings.verdict.winner
    if not winner or not (by_steps := leads_by_steps(findings.study, winner)):
        return None
    axes = _axes("steps", f"lead of {called(winner)}, in {findings.metric}", width=9)
    axes.axhline(0, color="black", linewidth=0.5)
    for other, points in by_steps.items():
        colour = BASELINES.get(str(other.baseline), GREY)
        axes.plot(
            list(points), list(points.values()), "o-", color=colour, label=f"over {called(other)}"
        )
    axes.set_xlim(left=0)
    axes.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return _address(axes)


def speed(findings: Findings) -> str | None:
    """BLEU against the time that decoding the validation set took, by objective."""
    groups: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for trial in findings.complete:
        if measured := findings.decoding(trial):
            point = measured["seconds"], trial.valid_bleu or 0
            groups[trial.recipe.curriculum.objective].append(point)
    if not groups:
        return None
    axes, teacher = (
        _axes("seconds to decode the validation set", "valid BLEU", 9),
        findings.teacher_scores,
    )
    for objective, points in groups.items():
        axes.scatter(*zip(*points, strict=True), label=objective)
    if "seconds" in teacher:
        axes.scatter(teacher["seconds"], teacher["bleu"], 140, "black", marker="*", label="teacher")
    axes.set_xlim(left=0)
    axes.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return _address(axes)


def pareto(name: str, costs: dict[Trial, int], metric: str) -> str:
    axes, front = _axes(name, f"valid {metric}", width=4.4), pareto_front(costs)
    axes.scatter(list(costs.values()), [trial.valid_score or 0 for trial in costs], color=GREY)
    corners = [(costs[trial], trial.valid_score or 0) for trial in front]
    axes.step(*zip(*corners, strict=True), "o-", where="post", color=BEST)
    for trial, corner in zip(front, corners, strict=True):
        axes.annotate(str(trial.number), corner, xytext=(4, -12), textcoords="offset points")
    return _address(axes)


def _axes(across: str, up: str, width: float) -> Axes:
    axes = Figure(figsize=(width, 3.6), layout="constrained").subplots()
    axes.set(xlabel=across, ylabel=up)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _address(axes: Axes) -> str:
    picture, figure = io.BytesIO(), axes.get_figure(root=True)
    assert figure is not None
    figure.savefig(picture, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(picture.getvalue()).decode()}"
