"""Search a recipe's task window with your own Ray Tune `Tuner`. Run this in its own folder."""

from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from curriculum_search import trainable

tuner = tune.Tuner(
    trainable("recipe.yaml", store="store"),
    param_space={"curriculum.window": tune.randint(1, 4)},
    tune_config=tune.TuneConfig(
        metric="valid_bleu",
        mode="max",
        num_samples=4,
        search_alg=OptunaSearch(),
        # The recipe has 600 steps, and reaches k = N after 300.
        scheduler=ASHAScheduler("step", max_t=600, grace_period=400),
    ),
)
best = tuner.fit().get_best_result()
print(f"Best config: {best.config}, valid_bleu {best.metrics['valid_bleu']:.2f}")
