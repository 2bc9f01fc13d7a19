"""Run the commands of the README and the tutorial, and record their output and pictures.

    python scripts/record_docs.py FOLDER

The commands run in FOLDER, which is kept, so a second recording resumes the finished studies.
Only standard output is recorded. It holds a command's results, which are the same after resuming.
Progress, and the sentences that are quoted from a corpus, go to standard error.

A comment on the line before a fenced block says what to do with it:

    <!-- file: NAME -->      Save the block as NAME.
    <!-- output -->          Replace the block with the output of the last `sh` block.
    <!-- output: 2-3 -->     The same, but only those paragraphs of the output.
    <!-- output: -2 -->      The same, but only the last two.
"""

import argparse
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image

if TYPE_CHECKING:
    from playwright.sync_api import Page

CHECKOUT = Path(__file__).resolve().parents[1]
README = CHECKOUT / "README.md"
TUTORIAL = CHECKOUT / "docs" / "tutorial.md"
IMAGES = CHECKOUT / "docs" / "images"
REPORT = Path("studies", "tutorial", "report.html")

MAKE = f"make --silent --file {shlex.quote(str(CHECKOUT / 'Makefile'))} --assume-old=install"
SUBSTITUTES = {
    "make demo": f'{MAKE} demo BIN="$(dirname "$(command -v curriculum-search)")"',
    "make test": f"{MAKE} test --dry-run >/dev/null",
    "pip install .": "true",  # tests/curriculum_search/cli/test_installed.py installs the package
}
"""What runs in place of the lines that would install the package or start the test suite."""

FENCED_BLOCK = re.compile(
    r"^(?:<!-- (?P<marker>file|output)(?:: (?P<argument>\S+))? -->\n)?"
    r" *```(?P<language>\w*)\n(?P<body>.*?)^ *```$",
    re.MULTILINE | re.DOTALL,
)
MAX_COLOURS = 128
MAX_LINE_LENGTH = 120


@dataclass(frozen=True)
class Shell:
    """Runs `sh` blocks in `folder`, with the `curriculum-search` command that is in `bin_dir`."""

    folder: Path
    bin_dir: Path
    on_ui: Callable[[str, int], None]
    """Called with the URL and the process id of `curriculum-search ui`, while it serves."""

    def run(self, block: str) -> str:
        """Run a block and return its standard output. Raise if any of its commands fails."""
        lines = [SUBSTITUTES.get(line.split(" #")[0].strip(), line) for line in block.splitlines()]
        script = "\n".join(lines)
        print(block, end="", file=sys.stderr)
        search_path = [str(self.bin_dir), str(Path(sys.executable).parent), os.environ["PATH"]]
        env = os.environ | {"PATH": os.pathsep.join(search_path)}
        if "curriculum-search ui" not in script:
            command = ["bash", "-euo", "pipefail", "-c", script]
            return subprocess.check_output(command, cwd=self.folder, env=env, text=True)
        if len(lines) > 1:
            raise ValueError(f"`ui` runs until it is stopped, so it needs its own block:\n{block}")
        self._serve_ui(script, env)
        return ""

    def _serve_ui(self, script: str, env: dict[str, str]) -> None:
        command = ["bash", "-c", f"exec {script}"]
        process = subprocess.Popen(
            command, cwd=self.folder, env=env, text=True, stderr=subprocess.PIPE
        )
        assert process.stderr
        try:
            for line in process.stderr:
                print(line, end="", file=sys.stderr)
                if url := re.search(r"Open (http://\S+)", line):
                    self.on_ui(url[1], process.pid)
                    break
        finally:
            process.terminate()
            process.communicate(timeout=60)
        if process.returncode != 128 + signal.SIGINT:
            raise subprocess.CalledProcessError(process.returncode, script)


def run_page(markdown: str, shell: Shell) -> str:
    """Run every `sh` block of a page in order, and return the page with its outputs replaced."""
    last_output = ""

    def run_block(block: re.Match[str]) -> str:
        nonlocal last_output
        if block["marker"] == "output":
            excerpt = select_paragraphs(last_output, block["argument"])
            require_no_local_path(excerpt, shell.folder)
            opening = markdown[block.start() : block.start("body")]
            return f"{opening}{excerpt}\n```"
        if block["marker"] == "file":
            (shell.folder / block["argument"]).write_text(block["body"], encoding="utf-8")
        elif block["language"] == "sh":
            last_output = shell.run(block["body"])
        elif block["language"] != "yaml":
            raise ValueError(f"This block would be neither run nor recorded:\n{block[0]}")
        return block[0]

    return FENCED_BLOCK.sub(run_block, markdown)


def select_paragraphs(output: str, span: str | None) -> str:
    """Return the paragraphs in `span`, such as "1" or "2-3", or all of them if it is None."""
    lines = (textwrap.fill(line.rstrip(), MAX_LINE_LENGTH) for line in output.splitlines())
    text = "\n".join(lines).strip("\n")
    if not text:
        raise ValueError("An output block follows a command that printed nothing.")
    if span is None:
        return text
    paragraphs = re.split(r"\n{2,}", text)
    if span.startswith("-"):
        return "\n\n".join(paragraphs[int(span) :])
    first, _, last = span.partition("-")
    start, end = int(first) - 1, int(last or first)
    if end > len(paragraphs):
        raise ValueError(f"This output does not have paragraphs {span}:\n{text}")
    return "\n\n".join(paragraphs[start:end])


def require_no_local_path(text: str, folder: Path) -> None:
    """Raise if `text` names the working folder, the checkout, the corpora or the home folder."""
    for path in (folder, CHECKOUT, (folder / "multi30k").resolve(), Path.home()):
        if f"{path}/" in text:
            raise ValueError(f"The docs would show {path}, a path of this machine:\n{text}")


@contextmanager
def open_browser(url: str, width: int, height: int) -> Iterator["Page"]:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=["--disable-background-networking", "--disable-component-update"],
        )
        page = browser.new_page(viewport={"width": width, "height": height})
        page.set_default_timeout(120_000)
        page.goto(url)
        yield page


def save_picture(screenshot: bytes, name: str) -> None:
    """Save a screenshot in docs/images as a palette PNG, which is about a third of the size."""
    image = Image.open(BytesIO(screenshot)).convert("RGB")
    image.quantize(MAX_COLOURS, Image.Quantize.FASTOCTREE).save(IMAGES / name, optimize=True)


def capture_report(folder: Path) -> None:
    """Save the report's first screen and its learning curves. Neither quotes the corpus."""
    with open_browser((folder / REPORT).as_uri(), width=1000, height=760) as page:
        save_picture(page.screenshot(), "report.png")
        curves = page.locator("h2:has-text('during training') ~ img").first
        save_picture(curves.screenshot(), "curves.png")


def capture_mlflow(url: str, folder: Path) -> None:
    """Save MLflow's list of runs."""
    with open_browser(url, width=1500, height=640) as page:
        page.get_by_role("link", name="#0 ").first.wait_for()
        page.get_by_text("confirmed_score").first.wait_for()
        require_no_local_path(page.inner_text("body"), folder)
        save_picture(page.screenshot(), "mlflow.png")


def record(page: Path, shell: Shell) -> None:
    """Rewrite a page's output blocks. The commands after the last of them are not run."""
    markdown = page.read_text(encoding="utf-8")
    blocks = FENCED_BLOCK.finditer(markdown)
    end = max(block.end() for block in blocks if block["marker"] == "output")
    page.write_text(run_page(markdown[:end], shell) + markdown[end:], encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--data", type=Path, help="a folder with multi30k/, to skip the download")
    options = parser.parse_args()
    folder = options.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    if options.data and not (folder / "multi30k").exists():
        (folder / "multi30k").symlink_to(options.data.resolve() / "multi30k")
    shell = Shell(folder, Path(sys.executable).parent, lambda url, _: capture_mlflow(url, folder))
    record(README, shell)
    record(TUTORIAL, shell)
    capture_report(folder)


if __name__ == "__main__":
    main()
