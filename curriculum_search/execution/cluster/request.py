"""What `run --cluster` asks of the head."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from trainers.files import name_of

INBOX = "inbox"


class Request(BaseModel, frozen=True):
    space: Path
    editions: list[dict[str, Any]]
    """The space's values, with --set applied and its plugins' text, and then those of any space
    that the command used to stand for. The data's paths are the laptop's, and are never read."""
    dataset: str
    """The key of the prepared data, which has been sent to the inbox."""
    out: Path
    store: str
    again: str
    """The command as the user typed it."""

    @property
    def name(self) -> str:
        return name_of(self.model_dump(mode="json", exclude={"again", "space"}))
