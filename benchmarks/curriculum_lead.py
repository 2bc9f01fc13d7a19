"""Where does a curriculum pay? The paper's schedule against the others, by steps and corpus size.

    python -m benchmarks.curriculum_lead --corpora CORPORA --plot leads.png

The model is the recorded tables', with dropout 0.1, trained on cross-entropy and scored in one
pass. Each setting adds a line to benchmarks/leads.jsonl as it ends, and a later call goes on from
there. Several processes may fill the file, with --share 0/2 and --share 1/2.
"""

import json
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

from matplotlib.figure import Figure

from benchmarks.comparison import Comparison
from benchmarks.harness import Bench
from benchmarks.record_table import SEEDS, small_sample
from curriculum_search.policy.baselines import PAPER_SCHEDULE, baselines
from trainers.pipeline.pipeline import Pipeline

RECORDS = Path(__file__).with_name("leads.jsonl")
STEPS, USUAL_STEPS, WORDS = (1_000, 4_000, 20_000), 4_000, (20_000, 80_000)
SETTINGS = sorted([(s, 0) for s in STEPS] + [(USUAL_STEPS, words) for words in WORDS])
"""Steps, and the target words of a sample of the corpus, or 0 for all of it."""

Row = dict[str, Any]


def measure(bench: Bench, steps: int, words: int) -> Row:
    changes = [f"curriculum.total_steps={steps}", "model.dropout=0.1"]
    sample = small_sample(bench, *changes, *([f"data.sample_tokens={words}"] if words else []))
    dataset, schedules = bench.dataset(sample.recipe), baselines(sample)
    runs = {
        name: [Pipeline(own.recipe.with_seed(s), dataset, bench.store).score() for s in SEEDS]
        for name, own in schedules.items()
    }
    comparison, names = Comparison(list(runs.values()), dataset), list(runs)
    leads = {
        n: comparison.gap(names.index(PAPER_SCHEDULE), names.index(n))
        for n in names
        if n != PAPER_SCHEDULE
    }
    return {
        "steps": steps,
        "words": words,
        "pairs": len(dataset.corpus),
        "bleu": {name: [round(run["bleu"], 4) for run in own] for name, own in runs.items()},
        "leads": {name: asdict(lead) for name, lead in leads.items()},
    }


def recorded() -> list[Row]:
    rows = map(json.loads, RECORDS.read_text().splitlines())
    return sorted(rows, key=lambda row: (row["steps"], row["pairs"]))


def draw(rows: list[Row]) -> Figure:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    panels = [
        ("steps", "steps, on the whole corpus", [row for row in rows if not row["words"]]),
        (
            "pairs",
            f"pairs, at {USUAL_STEPS:,} steps",
            [r for r in rows if r["steps"] == USUAL_STEPS],
        ),
    ]
    for axes, (key, label, own) in zip(figure.subplots(1, 2, sharey=True), panels, strict=True):
        places = [row[key] for row in own]
        for shift, name in zip((0.97, 1.03), rows[0]["leads"], strict=True):
            leads = [row["leads"][name] for row in own]
            scores, margins = [g["score"] for g in leads], [g["high"] - g["score"] for g in leads]
            apart = [shift * place for place in places]
            axes.errorbar(apart, scores, margins, fmt="o-", capsize=3, label=f"over {name}")
        axes.axhline(0, color="grey", linewidth=0.8)
        axes.set(xscale="log", xlabel=label)
        axes.set_xticks(places, [f"{place:,}" for place in places])
        axes.minorticks_off()
    figure.axes[0].set_ylabel(f"lead of {PAPER_SCHEDULE}, in BLEU")
    figure.axes[0].legend(frameon=False)
    return figure


def main() -> None:
    bench = Bench(__doc__, share={"default": "0/1"}, plot={"help": "an image file to draw in"})
    share, shares = map(int, bench.options.share.split("/"))
    RECORDS.touch()
    for setting in SETTINGS[share::shares]:
        if setting not in {(row["steps"], row["words"]) for row in recorded()}:
            row = measure(bench, *setting)
            with RECORDS.open("a") as file:
                print(json.dumps(row), file=file)
    for row in recorded():
        leads = (
            "{score:+.2f} ({low:+.2f} to {high:+.2f})".format(**g) for g in row["leads"].values()
        )
        bleu = fmean(row["bleu"][PAPER_SCHEDULE])
        print(f"| {row['pairs']:,} | {row['steps']:,} | {bleu:.2f} | {' | '.join(leads)} |")
    if bench.options.plot:
        draw(recorded()).savefig(bench.options.plot, dpi=110)


if __name__ == "__main__":
    main()
