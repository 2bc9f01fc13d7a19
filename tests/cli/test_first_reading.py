"""What the first release made from a misread corpus keeps that reading, with a warning."""

from dataclasses import asdict

import pytest

from curriculum_search.cli.place import Place
from curriculum_search.study.description import DESCRIPTION, describe
from tests.support import tiny_space
from trainers.data.readers import read_as_first_release
from trainers.data.text import Text
from trainers.errors import InputError
from trainers.files import write_json

# With the digests that the first release gave.
MISREAD = {
    "1\tEin Hund\t7\tA dog\n2\tJa\t8\tYes\n": "15380971d9d40b0b",
    "eng_Latn\tdeu_Latn\nA dog\tEin Hund\n": "c3d3a50bc2f1408c",
    "eng\tdeu\tA dog\tEin Hund\neng\tdeu\tYes\tJa\n": "648b33c1ba05ce99",
    'de\ten\n"Ein ""Hund"""\tA dog\n': "4e528ee72325c6be",
}
DATA = {"source": "de", "target": "en", "train": "a.tsv", "valid": "a.tsv"}


def keeps(text):
    return any("earlier release" in warning for warning in text.notes.warnings)


@pytest.mark.parametrize("content", MISREAD, ids=["ids", "header", "codes", "quotes"])
def test_an_old_export_and_an_old_study_keep_their_reading(tmp_path, content):
    (tmp_path / "a.tsv").write_text(content)
    space = tiny_space(tmp_path, {"data": DATA})
    old, new = Text(space.typical.recipe.data, read=read_as_first_release), space.read_text()
    assert old.digests["train"].startswith(MISREAD[content]) and old.key != new.key

    for text in (old, new):
        exported = tiny_space(tmp_path, {"data": DATA | {"digests": text.digests}}).read_text()
        (out := tmp_path / text.digests["train"]).mkdir()
        write_json(out / DESCRIPTION, asdict(describe(space, [text.key], out, None)))
        (place := Place(out, None, None)).settle(space.name)
        for found in (exported, space.read_text(place.recogniser)):
            assert (found.key, keeps(found)) == (text.key, text is old)

    (tmp_path / "a.tsv").write_text("Ein Haus\tA house\n")
    with pytest.raises(InputError, match="not what the recipe was exported with"):
        tiny_space(tmp_path, {"data": DATA | {"digests": old.digests}}).read_text()
