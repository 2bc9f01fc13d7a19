"""Download of Multi30k into the user's cache, when a recipe names it and has no local copy."""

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
    """A downloadable corpus of `SPLIT.LANGUAGE.gz` files. `terms` are its terms of use."""

    name: str
    url: str
    terms: str
    checksums: dict[str, str]
    """The SHA-256 of each file."""

    @property
    def folder(self) -> Path:
        return cache_folder().resolve() / "corpora" / self.name

    def cached_path(self, recipe_path: str, data_folder: Path) -> Path | None:
        """Map a path such as `multi30k/train` to the cache, unless `data_folder` has the corpus."""
        parent, _, split = recipe_path.partition("/")
        is_known_split = any(file.startswith(f"{split}.") for file in self.checksums)
        is_missing = parent == self.name and not (data_folder / parent).exists()
        return self.folder / split if is_known_split and is_missing else None

    def fetch(self, files: CorpusFiles, languages: Iterable[str]) -> None:
        """Download and verify a split's files in these languages, if `files` is a cache path."""
        if not isinstance(files, Path) or files.parent != self.folder:
            return
        import pooch

        pooch.get_logger().disabled = True
        url_variable = f"CURRICULUM_SEARCH_{self.name.upper()}_URL"
        url = (os.environ.get(url_variable) or self.url).rstrip("/")
        terms_path = self.folder / "TERMS.txt"
        if not terms_path.exists():
            log.info(f"Downloading {self.name} from {url} to {self.folder}.\n{self.terms}")
        for name in filter(self.checksums.get, (f"{files.name}.{code}.gz" for code in languages)):
            try:
                pooch.retrieve(f"{url}/{name}", self.checksums[name], name, self.folder)
            except (OSError, ValueError) as error:
                is_corrupt = "does not match the known hash" in str(error)
                problem = "has the wrong checksum" if is_corrupt else "cannot be downloaded"
                raise InputError(
                    f"{url}/{name} {problem}. Try again, name a mirror in {url_variable}, or put "
                    f"the corpus in DIR/{self.name} and give --data DIR."
                ) from None
        if not terms_path.exists() and self.folder.exists():
            terms_path.write_text(f"{self.terms}\n", encoding="utf-8")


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
