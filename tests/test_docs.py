"""The manual's examples are valid, and its links lead somewhere."""

import re
import shlex
from importlib.util import find_spec

import pytest
import typer

from curriculum_search.cli import app
from curriculum_search.space.reading import READY_MADE_DIR
from curriculum_search.space.space import Space
from tests.support import CHECKOUT, EXAMPLES
from trainers.config.file import RecipeFile

PAGES = [*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/*.md")]
pytestmark = pytest.mark.parametrize("page", PAGES, ids=[page.name for page in PAGES])
CORPUS = {"source": "cs", "target": "en", "train": "train"}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def test_each_yaml_example_is_a_space_or_a_part_of_one(page):
    for block in blocks(page, "yaml"):
        file = RecipeFile.parse(block.encode(), EXAMPLES / "example.yaml")
        if page.name == "for-a-paper.md":  # which goes on from multi30k-wide
            file.values = (
                RecipeFile.read(READY_MADE_DIR / "multi30k-wide.yaml").values | file.values
            )
        if file.values.keys() == {"valid"}:
            file.values = {"data": file.values}
        if (data := file.values.get("data", {})) != "demo":
            file.values["data"] = CORPUS | data
        if "pretrain" in file.values:
            file.values["pretrain"].setdefault("corpora", [CORPUS | {"source": "de"}])
        assert Space(file).typical


def test_each_command_is_one_that_we_take(page):
    script = "\n".join(blocks(page, "sh")).replace("\\\n", " ")
    for module in re.findall(r"-m (benchmarks\.\w+)", page.read_text()):
        assert find_spec(module), module
    commands = typer.main.get_command(app).commands
    for line in re.findall(r"(?<![/\w])curriculum-search ([a-z][^|<>\n]*)", script):
        name, *words = shlex.split(line, comments=True)
        commands[name].make_context(name, words)


def test_each_link_has_its_page_and_heading(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", own.lower()).replace(" ", "-") for own in headings]
            assert anchor in slugs, f"{target}#{anchor}"
