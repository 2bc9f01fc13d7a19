"""Training one model from one recipe. This package never imports Ray, Optuna or MLflow."""

__all__: list[str] = []
