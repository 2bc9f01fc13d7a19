"""Settings that a user has given, and that the corpus shows to be wrong."""

import logging
from collections.abc import Iterable

from trainers.config.recipe import Recipe
from trainers.data.corpus import SOURCE, TARGET, Corpus
from trainers.data.dataset import Dataset
from trainers.objectives import Objective

FAR_OFF, MOST_UNFIT, SAMPLED_PAIRS = 1.25, 0.02, 2000

log = logging.getLogger(__name__)


def check_fit(recipes: Iterable[Recipe], dataset: Dataset) -> None:
    recipes, found = [recipe.effective() for recipe in recipes], dataset.corpus.length_ratio
    asked = recipes[0].decoding.length_ratio
    if asked != "auto" and max(asked / found, found / asked) > FAR_OFF:
        log.warning(
            f"decoding.length_ratio is {asked:g}, but the corpus has {found:.2f} target tokens "
            "for each source token, so translations will have the wrong length. Set it to auto."
        )
    # A plugin's layout may fail, which is left for its trial to report.
    objectives = {recipe.curriculum.chosen_objective() for recipe in recipes if _is_ours(recipe)}
    shares = {objective: _unfit_share(objective, dataset.corpus) for objective in objectives}
    worst = max(shares, key=shares.__getitem__, default=None)
    if worst and shares[worst] > MOST_UNFIT:
        log.warning(
            f"{shares[worst]:.0%} of the pairs have too long a target for {worst.name}, and will "
            f"not be learnt. {worst.unfit_remedy}"
        )


def _is_ours(recipe: Recipe) -> bool:
    return not recipe.curriculum.chosen_objective().source_digest


def _unfit_share(objective: Objective, corpus: Corpus) -> float:
    pairs, width = corpus.spaced(SAMPLED_PAIRS), len(corpus.pairs_by_length)
    fits = objective.layout(*(corpus.padded(pairs, side, width) for side in (SOURCE, TARGET))).fits
    return 0 if fits is None else float(1 - fits.mean())
