"""One recipe, from its text to a model folder."""

from pathlib import Path
from typing import Any

from trainers.data.dataset import Dataset, prepare
from trainers.data.text import Text
from trainers.files import read_json
from trainers.model_folder import write_folder
from trainers.progress import Watcher
from trainers.recipe import Recipe
from trainers.store import Store
from trainers.training.checkpoints import STATE_FILE, family_key
from trainers.training.pipeline import Pipeline
from trainers.training.team import Team


def train_standalone(
    recipe: Recipe, text: Text, identity: str, out: Path, store: Store, watch: Watcher, team: Team
) -> dict[str, Any] | None:
    """The contents of result.json, for the team's leader; None for the others."""
    with store.lease() as held:
        if team.leads:
            prepare(text, store, watch).doubt_length_ratio(recipe)
        team.wait()
        pipeline = Pipeline(recipe, Dataset(store, text.key), store, watch, team)
        artefacts = pipeline.artefacts
        pipeline.make_inputs(held.hold)
        held.hold(family_key(artefacts.student))
        state = read_json(pipeline.train_student() / STATE_FILE)
        if not team.leads:
            return None
        alone = Pipeline(recipe, artefacts.dataset, store)
        scores = alone.score()
        alone.final_weights()
        result = {
            "valid_bleu": scores["bleu"],
            "valid_chrf": scores["chrf"],
            "signature": scores["signature"],
            "teacher_bleu": alone.score_teacher()["bleu"] if recipe.needs_teacher else None,
            "steps": state["step"],
            "unfit_pairs": sum(point.get("unfit_pairs", 0) for point in state["curve"]),
            "runtime": state["runtime"],
        }
    write_folder(out, identity, artefacts, result)
    return result
