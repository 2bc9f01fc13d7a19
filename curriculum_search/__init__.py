"""Search the training curriculum of a non-autoregressive translation model."""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

__all__ = [
    "DecodingContext",
    "InputError",
    "Layout",
    "LossContext",
    "Metric",
    "Model",
    "Objective",
    "TrainingError",
    "load_model",
    "open_study",
    "pacing",
    "run_study",
    "trainable",
]

if TYPE_CHECKING:
    from curriculum_search.api import Model, load_model, open_study, run_study
    from curriculum_search.tune import trainable
    from trainers.curriculum.pacing import pacing
    from trainers.decoding.nat import DecodingContext
    from trainers.errors import InputError, TrainingError
    from trainers.metrics import Metric
    from trainers.objectives.base import Layout, Objective
    from trainers.objectives.context import LossContext
else:
    _MODULE_OF_NAME = {
        "DecodingContext": "trainers.decoding.nat",
        "Layout": "trainers.objectives.base",
        "LossContext": "trainers.objectives.context",
        "Metric": "trainers.metrics",
        "Objective": "trainers.objectives.base",
        "pacing": "trainers.curriculum.pacing",
        "trainable": "curriculum_search.tune",
    }

    def __getattr__(name: str) -> object:
        """Import each public name on first use, so that the command line starts quickly."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        trainers_path = Path(find_spec("trainers").origin).resolve()
        if not trainers_path.is_relative_to(Path(__file__).resolve().parents[1] / "trainers"):
            raise ImportError(
                f"{trainers_path} hides curriculum-search's own `trainers` package. Rename it, or "
                "start Python in another folder."
            )
        return getattr(import_module(_MODULE_OF_NAME.get(name, "curriculum_search.api")), name)
