"""The request for one recipe's model that `train --cluster` sends to a cluster's head."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter

from curriculum_search.space.space import Space
from trainers.config.file import RecipeFile
from trainers.files import content_hash

OUTBOX = Path("outbox")
"""The folder on a cluster's head where finished model folders wait to be fetched."""


@dataclass(frozen=True)
class TrainRequest:
    """A recipe that was resolved on the user's machine, with the keys of its encoded corpus."""

    path: Path
    """The recipe's file on the user's machine, for messages."""
    values: dict[str, Any]
    """The file's contents, with the overrides applied and the source of its plugins."""
    dataset_key: str
    sent_keys: list[str]
    """The dataset and any features, which are in the head's inbox."""
    folder: Path
    """The model folder on the user's machine. On the head it only names the job, as for `stop`."""
    store: str
    mlflow: bool
    resume_command: str

    @classmethod
    def from_json(cls, text: str) -> Self:
        return TypeAdapter(cls).validate_json(text)

    def to_json(self) -> str:
        return TypeAdapter(TrainRequest).dump_json(self).decode()

    @property
    def fingerprint(self) -> str:
        """A hash that is equal for two requests for the same training, however they were typed."""
        fields = TypeAdapter(TrainRequest).dump_python(
            self, mode="json", exclude={"path", "resume_command"}
        )
        return content_hash(fields)

    @property
    def outbox(self) -> Path:
        """The folder on the head that holds this request's model folder, and nothing else."""
        return OUTBOX / self.fingerprint

    @property
    def folder_on_head(self) -> Path:
        """The model folder on the head. It has the user's name for it, which MLflow's run takes."""
        return self.outbox / (self.folder.name.strip(".") or "model")

    def space(self) -> Space:
        """Rebuild the recipe's space on the head."""
        return Space(RecipeFile(self.path, self.values))
