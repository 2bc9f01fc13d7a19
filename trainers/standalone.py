"""One recipe, from its text to a model folder."""

from pathlib import Path
from typing import Any

from trainers.config.recipe import Recipe
from trainers.data.dataset import Dataset, prepare
from trainers.data.text import Text
from trainers.files import read_json
from trainers.fit import check_fit
from trainers.metrics import Metric
from trainers.pipeline.pipeline import Pipeline
from trainers.pipeline.scores import searched_score
from trainers.progress import Watcher
from trainers.saved.writing import require_own, write_folder
from trainers.store import Store
from trainers.training.checkpoints import STATE_FILE
from trainers.training.distributed import ProcessGroup


def train_standalone(
    recipe: Recipe,
    metric: type[Metric],
    text: Text | Dataset,
    out: Path,
    store: Store,
    watch: Watcher,
    group: ProcessGroup,
) -> dict[str, Any] | None:
    """The contents of result.json, for the main process; None for the others."""
    with store.lease() as held:
        if group.is_main and isinstance(text, Text):
            prepare(text, store, watch)
        group.barrier()
        dataset = Dataset(store, text.key)
        pipeline = Pipeline(recipe, dataset, store, watch, group, metric=metric, hold=held.hold)
        require_own(out, graph := pipeline.graph, dataset.key)
        if group.is_main:
            check_fit([graph.recipe], dataset)
        pipeline.make(*graph.setup, graph.scores)
        if not group.is_main:
            return None
        scores = pipeline.record(graph.scores)
        teacher = pipeline.record(graph.teacher_scores) if recipe.needs_teacher else {}
        state = read_json(pipeline.folder(graph.student) / STATE_FILE)
        curve = pipeline.curve()
    result = {
        "valid_bleu": scores["bleu"],
        "valid_chrf": scores["chrf"],
        "metric": metric.name,
        "valid_score": searched_score(scores),
        "signature": scores["signature"],
        "teacher_bleu": teacher.get("bleu"),
        "steps": state["step"],
        "unfit_pairs": sum(point.get("unfit_pairs", 0) for point in state["curve"]),
        "runtime": state["runtime"],
    }
    write_folder(out, graph, pipeline.workspace, result, curve)
    return result
