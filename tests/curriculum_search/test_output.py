"""What `report`, `export` and `evaluate` write among the user's own files."""

import errno
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from curriculum_search.cli.results import ReportOutputs, export, report, report_from_head
from curriculum_search.output import (
    LATEX_COMMENT,
    MANIFEST_NAME,
    YAML_COMMENT,
    OutputFile,
    save_outputs,
    write_file,
)
from curriculum_search.space.space import Space
from tests.support import NO_TEACHER, PLAIN_SEARCH
from trainers.errors import InputError

each_kind = pytest.mark.parametrize("comment", [YAML_COMMENT, LATEX_COMMENT, None])


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@each_kind
@pytest.mark.parametrize("edit", [lambda b: b + b"mine\n", lambda b: b.replace(b"2", b"3", 1)])
def test_a_file_is_replaced_until_it_is_edited(tmp_path, comment, edit):
    path = tmp_path / "no folder yet" / "file"
    for content in (b"a: 1\n", b"a: 2\n"):
        save_outputs([OutputFile(path, content, comment)])
        assert path.read_bytes().startswith(content)
    assert files_in(path.parent).keys() == ({"file"} if comment else {"file", MANIFEST_NAME})
    path.write_bytes(edit(path.read_bytes()))
    before = files_in(path.parent)
    with pytest.raises(InputError, match="may hold your own work"):
        save_outputs(
            [OutputFile(path.with_name("other"), b"new\n"), OutputFile(path, b"a: 4\n", comment)]
        )
    assert files_in(path.parent) == before


@each_kind
def test_a_file_without_a_checksum_is_replaced_only_by_the_same_content(tmp_path, comment):
    (path := tmp_path / "file").write_bytes(b"old\n")
    (tmp_path / MANIFEST_NAME).write_text("file\n")
    with pytest.raises(InputError, match="may hold your own work"):
        save_outputs([OutputFile(path, b"new\n", comment)])
    for content in (b"old\n", b"new\n"):
        save_outputs([OutputFile(path, content, comment)])
    assert path.read_bytes().startswith(b"new\n")


def test_a_checksum_moves_with_its_file_and_is_for_its_own_kind(tmp_path):
    save_outputs([OutputFile(tmp_path / "a", b"old\n", YAML_COMMENT)])
    moved = (tmp_path / "a").rename(tmp_path / "b")
    assert [
        OutputFile(moved, b"new\n", kind).is_safe_to_write
        for kind in (YAML_COMMENT, LATEX_COMMENT, None)
    ] == [*(True, False, False)]


@each_kind
def test_a_full_disk_leaves_the_old_file_which_can_still_be_replaced(
    tmp_path, monkeypatch, comment
):
    def write_half(path, content, write=Path.write_bytes):
        if not content.startswith(b"new"):
            return write(path, content)
        write(path, content[:2])
        raise OSError(errno.ENOSPC, "No space left on device")

    save_outputs([OutputFile(path := tmp_path / "file", b"old\n", comment)])
    before = files_in(tmp_path)
    monkeypatch.setattr(Path, "write_bytes", write_half)
    with pytest.raises(OSError, match=f"No space left on device: '{path}'"):
        save_outputs([OutputFile(path, b"new\n", comment)])
    assert files_in(tmp_path).keys() == before.keys() and path.read_bytes() == before["file"]
    assert OutputFile(path, b"newer\n", comment).is_safe_to_write


def test_a_link_stays_a_link_and_a_file_keeps_its_mode(tmp_path):
    (link := tmp_path / "link").symlink_to(target := tmp_path / "paper" / "table.csv")
    save_outputs([OutputFile(link, b"old\n")])
    target.chmod(0o640)
    save_outputs([OutputFile(link, b"new\n")])
    assert link.is_symlink() and target.read_bytes() == b"new\n"
    assert target.stat().st_mode & 0o777 == 0o640


def test_a_pipe_is_written_to(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        save_outputs([OutputFile(pipe, b"one\n")])
        write_file(pipe, b"two\n")
        assert reader.read() == b"one\ntwo\n"
    assert [*tmp_path.iterdir()] == [pipe] and pipe.is_fifo()


def test_standard_output_keeps_its_order_when_it_is_a_file(tmp_path):
    program = (
        "from curriculum_search.output import OutputFile, Path, save_outputs;"
        "print(1); save_outputs([OutputFile(Path('/dev/stdout'), b'2\\n')]); print(3)"
    )
    with (tmp_path / "out").open("w") as out:
        subprocess.run([sys.executable, "-c", program], stdout=out, check=True)
    assert files_in(tmp_path) == {"out": b"1\n2\n3\n"}


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        ({"csv": "x", "latex": "x"}, "Two outputs"),
        ({"csv": "x", "latex": "link"}, "Two outputs"),
        ({"csv": "x", "figures": "x"}, "Two outputs"),
        ({"csv": "x", "latex": "x/tables.tex"}, "Two outputs"),
        ({"latex": "report.html"}, "Two outputs"),
        ({"csv": "."}, "is a folder"),
        ({"csv": "mine/r.csv"}, "mine is a file, not a folder"),
        ({"translations": "mine"}, "mine is a file, not a folder"),
    ],
)
def test_places_that_cannot_all_be_written_are_refused_first(tmp_path, paths, message):
    (tmp_path / "mine").touch()
    (tmp_path / "link").symlink_to("x")
    with pytest.raises(InputError, match=message):
        report(tmp_path, **{option: tmp_path / path for option, path in paths.items()})
    assert {path.name for path in tmp_path.iterdir()} == {"mine", "link"}


def test_no_command_overwrites_an_edit(search, tmp_path):
    study = search(PLAIN_SEARCH | NO_TEACHER)
    for _ in range(2):
        export(study.out, recipe := tmp_path / "best.yaml")
    assert Space.load(str(recipe)).typical.fingerprint == study.trials[0].sample.fingerprint
    recipe.write_text(edited := recipe.read_text().replace("window: 2", "window: 1"))
    with pytest.raises(InputError, match="may hold your own work"):
        export(study.out, recipe)
    assert recipe.read_text() == edited

    places = {name: tmp_path / "paper" / name for name in vars(ReportOutputs())}
    report(study.out, **places)
    for option, place in places.items():
        file = next(place.glob("[!.]*")) if place.is_dir() else place
        file.write_bytes(edited := file.read_bytes() + b"mine\n")
        with pytest.raises(InputError, match="may hold your own work"):
            report(study.out, **{option: place})
        assert file.read_bytes() == edited


def test_a_laptops_copies_are_guarded_too(search, tmp_path, monkeypatch):
    def cli(command, *words):
        options = {
            k.removeprefix("--"): v for k, v in zip(words[:-2:2], words[1:-2:2], strict=True)
        }
        report(words[-1], **{option: Path(path) for option, path in options.items()})
        return SimpleNamespace(stdout=b"")

    study, head = (
        search(PLAIN_SEARCH | NO_TEACHER),
        SimpleNamespace(run_cli=cli, read=Path.read_bytes),
    )
    (laptop := tmp_path / "laptop").mkdir()
    monkeypatch.chdir(laptop)
    outputs = ReportOutputs(Path("r.csv"), Path("t.tex"), translations=Path("written"))
    report_from_head(head, study.out, outputs)
    assert outputs.latex.read_text().count("Checksum") == 1 and any(Path("written").glob("*.txt"))
    Path("study-report.html").write_text("mine")
    report_from_head(head, study.out, outputs)
    assert Path("study-report.html").read_text() == "mine"
    assert Path("study-report-2.html").read_text().startswith("<!doctype html>")
    outputs.csv.write_text("mine")
    with pytest.raises(InputError, match=r"r\.csv exists"):
        report_from_head(head, study.out, outputs)
