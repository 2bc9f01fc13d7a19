"""One recipe, one model. This package never imports Ray, Optuna, MLflow or the search."""

__all__: list[str] = []
