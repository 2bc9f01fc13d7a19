"""Settings that a user has given, and that the corpus shows to be wrong."""

import logging
from collections.abc import Iterable

from trainers.config.recipe import Recipe
from trainers.curriculum.schedule import N
from trainers.data.corpus import SOURCE, TARGET, Corpus
from trainers.data.dataset import Dataset
from trainers.errors import InputError
from trainers.objectives import Objective

FAR_OFF = 1.25
SAMPLED_PAIRS = 2000
WARNED_UNFIT_SHARE = 0.02
REFUSED_UNFIT_SHARE = 0.5

log = logging.getLogger(__name__)


def check_fit(recipes: Iterable[Recipe], dataset: Dataset) -> None:
    """Warn of settings that suit the corpus badly. Refuse if no recipe could learn most of it."""
    recipes, found = [recipe.effective() for recipe in recipes], dataset.corpus.length_ratio
    asked = recipes[0].decoding.length_ratio
    if asked != "auto" and max(asked / found, found / asked) > FAR_OFF:
        log.warning(
            f"decoding.length_ratio is {asked:g}, but the corpus has {found:.2f} target tokens "
            "for each source token, so translations will have the wrong length. Set it to auto."
        )
    shares = _unfit_shares(recipes, dataset)
    worst = max(shares, key=shares.__getitem__, default=None)
    if not worst or shares[worst] <= WARNED_UNFIT_SHARE:
        return
    problem = f"{shares[worst]:.0%} of the pairs have too long a target for {worst.name}"
    if all(map(_trains_built_in_objective, recipes)) and min(shares.values()) > REFUSED_UNFIT_SHARE:
        raise InputError(f"{problem}, and could not be learnt. {worst.unfit_remedy}")
    log.warning(f"{problem}, and will not be learnt. {worst.unfit_remedy}")


def _unfit_shares(recipes: Iterable[Recipe], dataset: Dataset) -> dict[Objective, float]:
    checked = filter(_trains_built_in_objective, recipes)
    objectives = {recipe.curriculum.chosen_objective() for recipe in checked}
    return {objective: _unfit_share(objective, dataset.corpus) for objective in objectives}


def _trains_built_in_objective(recipe: Recipe) -> bool:
    """A plugin's layout may fail, which is left for its trial to report."""
    return recipe.schedule.trains(N) and not recipe.curriculum.chosen_objective().source_digest


def _unfit_share(objective: Objective, corpus: Corpus) -> float:
    pairs, width = corpus.spaced(SAMPLED_PAIRS), len(corpus.pairs_by_length)
    fits = objective.layout(*(corpus.padded(pairs, side, width) for side in (SOURCE, TARGET))).fits
    return 0 if fits is None else float(1 - fits.mean())
