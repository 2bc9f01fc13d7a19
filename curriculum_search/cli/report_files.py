"""The files that `report` is asked to write, besides its page."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from curriculum_search.cli.output import say
from curriculum_search.report.files import require_replaceable, write_file, write_files

if TYPE_CHECKING:
    from curriculum_search.report.findings import Findings

TABLE_START = "number,role,state,"


@dataclass(frozen=True)
class Outputs:
    """Each field is named as its option is."""

    csv: Path | None = None
    latex: Path | None = None
    figures: Path | None = None
    translations: Path | None = None
    FOLDERS = ("figures", "translations")

    def check(self) -> None:
        if self.csv:
            require_replaceable(self.csv, TABLE_START, "table")
        if self.latex:
            from curriculum_search.report.paper import LATEX_START

            require_replaceable(self.latex, LATEX_START, "table")

    def write(self, findings: "Findings") -> None:
        from curriculum_search.report import paper

        if self.csv:
            findings.write_csv(self.csv)
        if self.latex:
            write_file(self.latex, paper.latex(findings).encode())
        for folder, make in (
            (self.figures, paper.figures),
            (self.translations, paper.translations),
        ):
            if folder:
                write_files(folder, files := make(findings))
                say(f"Wrote {len(files)} files in {folder}")
