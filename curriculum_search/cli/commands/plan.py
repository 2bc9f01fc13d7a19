from typing import Annotated, Any

import typer

from curriculum_search.cli.console import print_json, say
from curriculum_search.cli.options import AsJson, DataFolder, Overrides, SpaceName


def plan(
    space: SpaceName,
    data: DataFolder = None,
    overrides: Overrides = None,
    measure: Annotated[
        bool, typer.Option("--measure", help="Time a few steps on the data, to estimate hours.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show a recipe's stages, or a space's size, steps and disk."""
    from curriculum_search import plan as planning
    from curriculum_search.space.space import Space

    loaded = Space.load(space, data, overrides or [])
    found = planning.plan(loaded)
    if measure:
        from curriculum_search.cli.spaces import timed

        timing = timed(loaded, loaded.check_text())
        found |= {
            "device": timing.device,
            "seconds_per_step": timing.student_step,
            "device_hours": timing.training_seconds(loaded, found["steps"]) / 3600,
            "corpus_bytes": timing.corpus_bytes,
        }
        if loaded.ranges:
            found |= {"workers": timing.workers, "hours": timing.wall_seconds(loaded) / 3600}
    if as_json:
        print_json(found)
    else:
        print("\n".join(_lines(found)))
    for warning in found["warnings"]:
        say(f"Warning: {warning}")


def _lines(found: dict[str, Any]) -> list[str]:
    from curriculum_search.cli.announce import trials_in_words
    from curriculum_search.policy.cost import Counts
    from curriculum_search.units import duration, size

    if "stages" in found:
        lines = [f"{'from':>10} {'to':>10}  k"]
        for stage in found["stages"]:
            ks = ", ".join(map(str, stage["ks"]))
            lines.append(f"{stage['start']:>10,} {stage['end']:>10,}  {ks}")
        lines.append(f"The model has {found['parameters']:,} parameters.")
    else:
        samples = (
            f"{found['size']:,} distinct samples" if found["size"] else "Over 1,000 combinations"
        )
        lines = [
            f"{samples} of {', '.join(found['searched'])}.",
            f"A study runs {trials_in_words(Counts(**found['trials']))}.",
            f"Before any steps are shared: {found['steps']:,} steps, and "
            f"{size(found['disk_bytes'])} of models and checkpoints.",
        ]
    if found["pretrain_batches"]:
        lines.append(f"Pre-training takes {found['pretrain_batches']:,} batches in all.")
    if found["teacher_steps"]:
        several = f"Each of {found['teachers']} teachers takes up to"
        takes = several if found["teachers"] > 1 else "The teacher takes"
        lines.append(f"{takes} {found['teacher_steps']:,} steps first.")
    if "device_hours" in found:
        lines.append(
            f"A step takes {1000 * found['seconds_per_step']:.0f} ms on this {found['device']}, so "
            f"training takes {duration(3600 * found['device_hours'])} of one worker at most. "
            f"Decoding adds to that. The corpora take {size(found['corpus_bytes'])}."
        )
    if "hours" in found:
        lines.append(
            f"With decoding, and {found['workers']} at a time, the study should take "
            f"{duration(3600 * found['hours'])} at most."
        )
    return lines
