"""The laptop's side of `--cluster`. A study's folder is then a folder on the head."""

import subprocess
import sys
from collections.abc import Sequence
from itertools import count
from pathlib import Path

import typer

from curriculum_search.cli.console import INTERRUPTED, say
from curriculum_search.cli.place import Place
from curriculum_search.cli.progress import Bars
from curriculum_search.cli.results import Contents, Outputs
from curriculum_search.cluster.remote import NOT_FOUND, SSH_FAILED, Head
from curriculum_search.cluster.request import INBOX, Request
from curriculum_search.formatting import as_words, command, own_command
from curriculum_search.output import HTML, LISTING, Output, listed, save
from curriculum_search.space.spec import StudySpec
from curriculum_search.tracking.backend import HOST
from trainers.data.dataset import prepare
from trainers.errors import InputError
from trainers.files import cache_folder
from trainers.store import is_bucket
from trainers.store.folder import FolderStore

HEAD_MODULE = "curriculum_search.cli.head"
OUTBOX = "for-laptop"
"""In a study's folder on the head, where files wait to be fetched. Nobody edits them there."""


def run(head: Head, subject: StudySpec, place: Place) -> None:
    """Returns once the study has ended well."""
    out, corpora = place.out, place.corpora(subject)
    store, again = place.store or head.settings.get("store"), own_command()
    if not store or not (is_bucket(store) or Path(store).is_absolute()):
        raise InputError(
            f"{head.file}: metadata.store, or --store, must be s3://BUCKET/PREFIX or the absolute "
            "path of a folder that every node shares."
        )
    head.check()
    say(f"Sending {subject.name} and its data to {head.name}.")
    outbox = FolderStore(cache_folder() / "sent")
    keys = [key for key, _ in corpora]
    for text in filter(None, dict(corpora).values()):
        with Bars() as bars:
            prepare(text, outbox, bars.watch)
        for key in (text.key, *text.features):
            head.send(outbox.root, key, INBOX)
        keys += text.features
    space = None if subject.compared else subject.space
    request = Request(
        space=space.file.path if space else Path(),
        values=space.file.versioned if space else {},
        changes=subject.changes,
        recipes={name: space.file.versioned for name, space in subject.compared.items()},
        seeds=subject.search.first_seeds,
        first_seed=subject.first_seed,
        datasets=keys,
        origin=place.origin,
        out=out,
        store=store,
        again=again,
    )
    stop = command("stop", out, "--cluster", head.file)
    goes_on = f"To follow it again:\n  {again}\nTo stop it:\n  {stop}"
    try:
        status = _hold(head.python(HEAD_MODULE, "follow"), f"{request.model_dump_json()}\n")
    except KeyboardInterrupt:
        say(f"The study goes on. {goes_on}")
        raise typer.Exit(INTERRUPTED) from None
    if status == SSH_FAILED:
        say(f"The connection is lost. If the head is up, the study goes on. {goes_on}")
        raise typer.Exit(1)
    if status:
        raise head.unreachable() if status == NOT_FOUND else typer.Exit(status)


def report(
    head: Head,
    folder: Path,
    outputs: Outputs,
    test: bool = False,
    as_json: bool = False,
    trust_plugins: bool = False,
    shallow: bool = False,
) -> None:
    from curriculum_search.report.page import PAGE

    outputs.check(page := Path(f"{folder.name}-{PAGE}"))
    there = {name: folder / OUTBOX / name for name in outputs.asked}
    flags = as_words(test=test, shallow=shallow, json=as_json, trust_plugins=trust_plugins, **there)
    sys.stdout.buffer.write(head.cli("report", *flags, "--", folder).stdout)
    sys.stdout.flush()
    contents: Contents = {}
    for name, path in there.items():
        if name in Outputs.FOLDERS:
            names = {Path(own).name for _, own in listed(head.read(path / LISTING))}
            contents[name] = {own: head.read(path / own) for own in sorted(names)}
        else:
            contents[name] = head.read(path)
    outputs.save(contents)
    # No option names the page, so one that may have been edited is kept, and ours gets a number.
    content = head.read(folder / PAGE)
    paths = (
        page.with_stem(page.stem + (f"-{number}" if number > 1 else "")) for number in count(1)
    )
    copy = next(own for path in paths if (own := Output(path, content, HTML)).may_be_written)
    save([copy])
    say(f"The full report is {copy.path}")


def export(head: Head, folder: Path, flags: Sequence[object]) -> str:
    there = folder / OUTBOX / "export.yaml"
    head.cli("export", f"--output={there}", *flags, "--", folder)
    return head.read(there).decode()


def ui(head: Head, folder: Path | None, port: int) -> None:
    head.check()
    forward = "-L", f"{HOST}:{port}:{HOST}:{head.settings.get('mlflow_port')}"
    study = [f"--folder={folder}"] if folder else []
    status = _hold(head.python(HEAD_MODULE, "ui", f"http://{HOST}:{port}", *study, ssh=forward))
    raise head.unreachable() if status in (SSH_FAILED, NOT_FOUND) else typer.Exit(status)


def _hold(ssh: list[str], message: str = "") -> int:
    """Run with standard input held open: the other end takes its closing for our leaving."""
    # In a session of its own, so that Ctrl-C is ours to hear and is not taken for a lost line.
    with subprocess.Popen(ssh, stdin=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            print(message, end="", file=process.stdin, flush=True)
            return process.wait()
        finally:
            process.terminate()
