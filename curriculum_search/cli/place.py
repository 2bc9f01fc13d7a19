"""Where `run` keeps a study, and any study that is there already."""

from contextlib import suppress
from pathlib import Path

from curriculum_search.execution.cluster.remote import Head
from curriculum_search.study.description import DESCRIPTION, Description
from trainers.errors import TrainingError
from trainers.files import require_unused
from trainers.pipeline.inputs import Recogniser
from trainers.store import is_bucket


class Place:
    def __init__(self, out: Path | None, store: str | None, cluster: Path | None) -> None:
        self._asked, self.store, self.head = out, store, Head(cluster) if cluster else None
        self.out = out or Path()
        self.before: Description | None = None

    def settle(self, name: str) -> None:
        """Take the folder of a study with this name, before a corpus is read that it may refuse."""
        self.out = self._asked or Path("studies", name)
        if self.head:
            with suppress(TrainingError):  # it has no such file
                path = self.out / DESCRIPTION
                self.before = Description.parse(self.head.read(path), path)
            return
        is_bucket(self.store or "")  # which refuses an address that is no store's
        self.before = Description.find(self.out)
        if not self.before:
            require_unused(self.out, self.store)

    @property
    def recogniser(self) -> Recogniser | None:
        return self.before.was_begun_with if self.before else None
