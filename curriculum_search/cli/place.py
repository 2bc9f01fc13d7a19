"""Where a study is to be kept, and any study that is there already."""

from contextlib import suppress
from pathlib import Path

from curriculum_search.cli.console import say
from curriculum_search.cluster.remote import Head
from curriculum_search.cluster.slurm import SbatchOptions
from curriculum_search.environment import check_address
from curriculum_search.space.corpus import check_texts
from curriculum_search.space.spec import StudySpec
from curriculum_search.study.description import DESCRIPTION, StudyDescription
from trainers.data.text import Text
from trainers.environment import has_gpu
from trainers.errors import InputError, TrainingError
from trainers.files import require_unused
from trainers.store import is_bucket


class Place:
    def __init__(
        self,
        out: Path | None,
        store: str | None,
        cluster: Path | None,
        origin: Path | None = None,
        slurm: str | None = None,
        dry_run: bool = False,
    ) -> None:
        """`origin` is the folder of a study to take over."""
        if origin and store:
            raise InputError("--from takes over that study's store. Leave out --store.")
        if cluster and slurm is not None:
            raise InputError("--cluster and --slurm are two places to run. Give one.")
        if dry_run and slurm is None:
            raise InputError(
                "--dry-run prints the script of --slurm. For a study's cost, use `plan`."
            )
        if not cluster and slurm is None:
            check_address()
        self.slurm, self.dry_run = None if slurm is None else SbatchOptions(slurm), dry_run
        self._asked, self.store, self.head = out, store, Head(cluster) if cluster else None
        self.out, self.origin = out or Path(), origin
        self.before: StudyDescription | None = None

    def choose_folder(self, name: str) -> None:
        """Take the folder of a study with this name, before a corpus is read that it may refuse."""
        self.out = self._asked or Path("studies", name)
        if self.origin and self.origin.resolve() == self.out.resolve():
            raise InputError(f"--from {self.origin} is left as it is. Choose another --out.")
        if self.head:
            with suppress(TrainingError):  # it has no such file
                self.before = self.described(self.out)
            return
        if self.origin and not StudyDescription.find(self.origin):
            raise InputError(f"--from {self.origin} holds no study. Give the folder of one.")
        is_bucket(self.store or "")  # which refuses an address that is no store's
        self.before = StudyDescription.find(self.out)
        if not self.before:
            require_unused(self.out, self.store)

    @property
    def begun(self) -> StudyDescription | None:
        """The study to go on with. One in which every trial has failed gives way to a new one."""
        before = self.before
        return before if before and (self.head or not before.has_only_failed(self.out)) else None

    def corpora(self, subject: StudySpec) -> list[tuple[str, Text | None]]:
        """The key of each corpus, and its text unless only the study's store still has that."""
        before = self.before
        if not (before and before.keeps_stored_corpus(subject)):
            return [(text.key, text) for text in check_texts(subject)]
        with suppress(InputError):
            texts = check_texts(subject)
            if [text.key for text in texts] == before.datasets:
                return [(text.key, text) for text in texts]
        say(
            "The study goes on with the corpus in its store, though its files now read "
            "differently. To search on them as they are now, choose another --out."
        )
        return [(key, None) for key in before.datasets]

    def described(self, folder: Path) -> StudyDescription:
        path = folder / DESCRIPTION
        return StudyDescription.parse(
            self.head.read(path) if self.head else path.read_bytes(), path
        )

    @property
    def has_gpus(self) -> bool:
        if self.head:
            return self.head.in_cloud
        return self.slurm.has_gpus if self.slurm else has_gpu()
