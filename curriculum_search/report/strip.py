"""A schedule as a strip of k over steps, in SVG. Each task of a stage is one band."""

import math

from trainers.curriculum.schedule import K, N, Schedule

# Light for k = 1 and darker with each doubling; N stands apart.
SHADES = ("#f6e8b1", "#c7e3b0", "#86c9b5", "#49a9c0", "#2c7db6", "#2a56a0")
WHOLE = "#1b2456"


def colour(k: K) -> str:
    return WHOLE if k == N else SHADES[min(round(math.log2(k)), len(SHADES) - 1)]


def strip(schedule: Schedule, longest: int, width: int = 180, height: int = 18) -> str:
    """The strip, drawn so that a schedule of `longest` steps would fill the width."""
    return _svg(width, height, _bands(schedule, width / longest, height, labelled=False))


def schedule_picture(schedule: Schedule) -> str:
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
        for k, share in reversed(stage.lesson.shares.items()):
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
