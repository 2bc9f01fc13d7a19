"""What `report` shows, and the files that it is asked to write besides its page."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from curriculum_search.cli.console import console, print_json, say
from curriculum_search.output.saving import LATEX, Output, require_places, save

if TYPE_CHECKING:
    from curriculum_search.report.findings import Findings

Contents = dict[str, bytes | dict[str, bytes]]
"""For each option, its file's bytes, or those of its folder's files by name."""


@dataclass(frozen=True)
class Outputs:
    """Each field is named as its option is."""

    csv: Path | None = None
    latex: Path | None = None
    figures: Path | None = None
    translations: Path | None = None
    FOLDERS = ("figures", "translations")

    @property
    def asked(self) -> dict[str, Path]:
        return {option: path for option, path in vars(self).items() if path}

    def check(self, page: Path) -> None:
        """Refuse what cannot work, before any test set is scored."""
        files = [path for option, path in self.asked.items() if option not in self.FOLDERS]
        folders = [path for option, path in self.asked.items() if option in self.FOLDERS]
        # A page that cannot be written is no reason to refuse the rest.
        can_have_page = page.parent.is_dir() and not page.is_dir()
        require_places([page] * can_have_page + files, folders)

    def write(self, findings: "Findings") -> None:
        from curriculum_search.report import paper
        from curriculum_search.report.spreadsheet import as_csv

        contents: Contents = {}
        if self.csv:
            contents["csv"] = as_csv(findings.table())
        if self.latex:
            contents["latex"] = paper.latex(findings).encode()
        if self.figures:
            contents["figures"] = paper.figures(findings)
        if self.translations:
            contents["translations"] = paper.translations(findings)
        self.save(contents)

    def save(self, contents: Contents) -> None:
        outputs = []
        for option, path in self.asked.items():
            if isinstance(content := contents[option], bytes):
                outputs.append(Output(path, content, LATEX if option == "latex" else None))
            else:
                outputs += [Output(path / name, own) for name, own in content.items()]
        save(outputs)
        for option in self.FOLDERS:
            if option in contents:
                say(f"Wrote {len(contents[option])} files in {self.asked[option]}")


def show(findings: "Findings", as_json: bool, page: Path | None) -> None:
    from curriculum_search.report.terminal import print_findings

    if as_json:
        print_json(findings.as_json())
    else:
        print_findings(findings, console())
        if page:
            say(f"The full report is {page}")
