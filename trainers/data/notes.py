"""What users are told of their text: a pair as it was read, and what may be wrong."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from trainers.data.lines import Row
from trainers.data.settings import Files, Pairing, Sides

SHOWN_CHARACTERS = 120

log = logging.getLogger(__name__)


@dataclass
class Notes:
    examples: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def warn(self, warning: str) -> None:
        self.warnings.append(warning)

    def showing(self, rows: Iterable[Row], files: Files, data: Pairing) -> Iterator[Row]:
        """The rows as they are. The first pair is noted: it shows a wrong column or header."""
        rows = iter(rows)
        for row in rows:
            yield row
            if row[0] and row[1]:
                name = (files.source if isinstance(files, Sides) else files).name
                sides = f"  {data.source}: {_shown(row[0])}\n  {data.target}: {_shown(row[1])}"
                self.examples.append(f"The first pair of {name}, as it was read:\n{sides}")
                break
        yield from rows

    def tell(self) -> None:
        for example in dict.fromkeys(self.examples):
            log.info(example)
        for warning in dict.fromkeys(self.warnings):
            log.warning(warning)


def _shown(sentence: str) -> str:
    """A control character would be obeyed by the terminal."""
    start = sentence[:SHOWN_CHARACTERS]
    shown = "".join(" " if ord(c) < 32 or 127 <= ord(c) < 160 else c for c in start)
    return shown + ("…" if start != sentence else "")
