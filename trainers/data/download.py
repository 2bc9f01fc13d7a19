"""The corpus that is fetched when a space names it and it is not there."""

import logging
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from trainers.data.settings import CorpusFiles
from trainers.errors import InputError
from trainers.files import cache_folder

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Download:
    name: str
    url: str
    terms: str
    checksums: dict[str, str]
    """The SHA-256 of each file."""

    @property
    def folder(self) -> Path:
        return cache_folder().resolve() / "corpora" / self.name

    def cached_path(self, written: str, folder: Path) -> Path | None:
        """The cache's path for `multi30k/train`, if `folder` has no `multi30k`."""
        parent, _, split = written.partition("/")
        known = any(file.startswith(f"{split}.") for file in self.checksums)
        missing = parent == self.name and not (folder / parent).exists()
        return self.folder / split if known and missing else None

    def fetch(self, files: CorpusFiles, languages: Iterable[str]) -> None:
        """If these files are in the cache, make sure that they are there and whole."""
        if not isinstance(files, Path) or files.parent != self.folder:
            return
        import pooch

        pooch.get_logger().disabled = True
        variable = f"CURRICULUM_SEARCH_{self.name.upper()}_URL"
        url = (os.environ.get(variable) or self.url).rstrip("/")
        if not (terms := self.folder / "TERMS.txt").exists():
            log.info(f"Downloading {self.name} from {url} to {self.folder}.\n{self.terms}")
        for name in filter(self.checksums.get, (f"{files.name}.{code}.gz" for code in languages)):
            try:
                pooch.retrieve(f"{url}/{name}", self.checksums[name], name, self.folder)
            except (OSError, ValueError) as error:
                with_checksum = "does not match the known hash" in str(error)
                problem = "has the wrong checksum" if with_checksum else "cannot be downloaded"
                raise InputError(
                    f"{url}/{name} {problem}. Try again, name a mirror in {variable}, or put the "
                    f"corpus in DIR/{self.name} and give --data DIR."
                ) from None
        if not terms.exists() and self.folder.exists():
            terms.write_text(f"{self.terms}\n", encoding="utf-8")


MULTI30K = Download(
    "multi30k",
    "https://raw.githubusercontent.com/multi30k/dataset/"
    "a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw",
    "Multi30k is for non-commercial research and education. Cite Elliott et al. (2016), and for "
    "French Elliott et al. (2017), and for Czech Barrault et al. (2018).",
    {
        "test_2016_flickr.cs.gz": "200a4a74cc9560f051924abb9803be008d1908d77f747e9141aeb86dfd2797f1",
        "test_2016_flickr.de.gz": "9204244e408ccb38d2a55cfcd344df15005fc42a07a6e55ca6c52b6ababb8cc8",
        "test_2016_flickr.en.gz": "611d361c6334bc7246101d48097c13cf5c4413c5befc793cc629934359d532d9",
        "test_2016_flickr.fr.gz": "6d326e188d259fb1d04ac19eae3af956559b3a0b93d7635e56c90987c40c8b90",
        "train.cs.gz": "a65adb8b32e3bc664f21ecba7a6e7f6950fd1f405e135f7c312faabdb6255077",
        "train.de.gz": "726e39b2fa9eb9ffb6dc763fb35a179f80fae06ffc5d28b6ace5faa883de28a6",
        "train.en.gz": "d79cfa999dd4c51d2cb42499b6796d5a882c3a8a961923c25a898c90f8bbd56f",
        "train.fr.gz": "622e75069e9f4c577425c4f277116ce66e63a2401c0a2312d90073cb12379a3c",
        "val.cs.gz": "b63226e05c4bd5dd6a42897d74b86a1b9d2c31498252c572b1ea7f7996927fcc",
        "val.de.gz": "f0cba2f995189cf5770f29a8a9a537a3ad3f51657ad873405082ff6863a5e75a",
        "val.en.gz": "14f7d25ddd868909a9213e361768460edcacdd6ab9d1e77b92560dc10c10dc28",
        "val.fr.gz": "ca3106f1a72390591d25f6c45cb4cd39dec4cd3f123e099748a3ce5256c160e9",
    },
)
