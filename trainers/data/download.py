"""Download of a corpus into the user's cache, when a recipe names it and has no local copy."""

import logging
import os
import tarfile
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from trainers.data.settings import CorpusFiles
from trainers.errors import InputError
from trainers.files import cache_folder, write_atomically

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Download:
    """A downloadable corpus of `SPLIT.LANGUAGE.gz` files. `terms` are its terms of use."""

    name: str
    url: str
    terms: str
    checksums: dict[str, str]
    """The SHA-256 of each file at `url`."""

    @property
    def folder(self) -> Path:
        return cache_folder().resolve() / "corpora" / self.name

    @property
    def files(self) -> Collection[str]:
        """The names of the corpus's files in the cache."""
        return self.checksums

    def cached_path(self, recipe_path: str, data_folder: Path) -> Path | None:
        """Map a path such as `multi30k/train` to the cache, unless `data_folder` has the corpus."""
        parent, _, split = recipe_path.partition("/")
        is_known_split = any(file.startswith(f"{split}.") for file in self.files)
        is_missing = parent == self.name and not (data_folder / parent).exists()
        return self.folder / split if is_known_split and is_missing else None

    def fetch(self, files: CorpusFiles, languages: Iterable[str]) -> None:
        """Download and verify a split's files in these languages, if `files` is a cache path."""
        if not isinstance(files, Path) or files.parent != self.folder:
            return
        terms_path = self.folder / "TERMS.txt"
        if not terms_path.exists():
            log.info(f"Downloading {self.name} from {self._url} to {self.folder}.\n{self.terms}")
        stems = {f"{files.name}.{language}" for language in languages}
        for name in self.files:
            if name.removesuffix(".gz") in stems:
                self._provide(name)
        if not terms_path.exists() and self.folder.exists():
            terms_path.write_text(f"{self.terms}\n", encoding="utf-8")

    @property
    def _url_variable(self) -> str:
        return f"CURRICULUM_SEARCH_{self.name.upper()}_URL"

    @property
    def _url(self) -> str:
        return (os.environ.get(self._url_variable) or self.url).rstrip("/")

    def _provide(self, name: str) -> None:
        """Put one of `files` in the cache."""
        self._retrieve(name)

    def _retrieve(self, name: str) -> Path:
        """Return the path of one of `checksums`, downloading it unless an intact copy is cached."""
        import pooch

        pooch.get_logger().disabled = True
        url = f"{self._url}/{name}"
        try:
            return Path(pooch.retrieve(url, self.checksums[name], name, self.folder))
        except (OSError, ValueError) as error:
            is_corrupt = "does not match the known hash" in str(error)
            problem = "has the wrong checksum" if is_corrupt else "cannot be downloaded"
            raise InputError(
                f"{url} {problem}. Try again, name a mirror in {self._url_variable}, or put "
                f"the corpus in DIR/{self.name} and give --data DIR."
            ) from None


@dataclass(frozen=True)
class ArchiveDownload(Download):
    """A corpus that comes as one tar archive, the only file in `checksums`."""

    members: dict[str, str]
    """The path in the archive of each `SPLIT.LANGUAGE` file."""

    @property
    def files(self) -> Collection[str]:
        return self.members

    def _provide(self, name: str) -> None:
        path = self.folder / name
        if path.exists():
            return
        (archive_name,) = self.checksums
        with tarfile.open(self._retrieve(archive_name)) as archive:
            member = archive.extractfile(self.members[name])
            assert member, "the checksum guarantees that this is a regular file"
            write_atomically(path, member.read())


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
KFTT = ArchiveDownload(
    "kftt",
    "https://www.phontron.com/kftt/download",
    "The Kyoto Free Translation Task is under CC BY-SA 3.0. Its text is from NICT's "
    "Japanese-English Bilingual Corpus of Wikipedia's Kyoto Articles. Cite Neubig (2011).",
    {"kftt-data-1.0.tar.gz": "fcfcaa670d6d59aa691b0e909c0d7c393852dd2fb1d6310fda9b3282dc6d1638"},
    {
        f"{split}.{language}": f"kftt-data-1.0/data/orig/kyoto-{split}.{language}"
        for split in ("train", "dev", "test")
        for language in ("ja", "en")
    },
)
DOWNLOADS = MULTI30K, KFTT


def cached_path(recipe_path: str, data_folder: Path) -> Path | None:
    """Return where the cache keeps a path of a downloadable corpus that `data_folder` lacks."""
    paths = (download.cached_path(recipe_path, data_folder) for download in DOWNLOADS)
    return next(filter(None, paths), None)


def fetch(files: CorpusFiles, languages: Collection[str]) -> None:
    """Download a split's files in these languages, if `files` is a path in the cache."""
    for download in DOWNLOADS:
        download.fetch(files, languages)
