"""The Python API. docs/python.md describes it."""

import json
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack, overload

from trainers.errors import InputError as InputError
from trainers.errors import TrainingError as TrainingError

if TYPE_CHECKING:
    from pandas import DataFrame

    from curriculum_search.runner.request import StudyRequest

StrPath = str | os.PathLike[str]


def run_study(
    space: StrPath = "demo",
    *,
    out: StrPath,
    data: StrPath | None = None,
    store: StrPath | None = None,
    overrides: Mapping[str, object] | None = None,
    hours: float | None = None,
) -> "DataFrame":
    """Search a space, as the command `run` does, and return `open_study(out)`.

    `overrides` are by dotted key, such as `{"search.trials": 8}`. An interrupt stops the study
    cleanly, and the same call resumes it.
    """
    from curriculum_search.runner.request import StudyRequest

    request = StudyRequest(
        space=os.fspath(space),
        data=Path(data) if data else None,
        overrides=[
            f"{key}={json.dumps(value, ensure_ascii=False, default=os.fspath)}"
            for key, value in (overrides or {}).items()
        ],
        hours=None if hours is None else float(hours),
        out=Path(out),
        store=os.fspath(store) if store else None,
    )
    _run_in_child(request)
    return open_study(out)


def open_study(folder: StrPath) -> "DataFrame":
    """Return a study's trials, one row each, indexed by number. The study may be running.

    The columns are those of `report --csv`, and `best`. `attrs["verdict"]` is the conclusion.
    """
    import pandas

    from curriculum_search.report.findings import Findings
    from curriculum_search.study.study import Study

    findings = Findings(Study.open(Path(folder)))
    table = pandas.DataFrame(findings.trial_rows() or {"number": []}).set_index("number")
    best_number = findings.best.number if findings.best else None
    table["best"] = table.index == best_number
    table.attrs["verdict"] = findings.conclusion
    return table


class DecodingOptions(TypedDict, total=False):
    """The options of the command `translate`."""

    npd: int | None
    teacher: bool
    beam: int | None
    k: int | Literal["N"] | None
    dedup: bool | None
    iterations: int | Literal["adaptive"] | None


class Model:
    """A trained model, from `load_model`."""

    def __init__(
        self,
        folder: StrPath,
        *,
        trust_plugins: bool = False,
        device: str | None = None,
        threads: int | None = None,
    ) -> None:
        from curriculum_search.decoding_options import open_model

        if threads is not None and threads not in range(1, 1025):
            raise InputError(f"threads is {threads}. Give a whole number from 1 to 1024.")
        self._folder = open_model(Path(folder), trust_plugins, threads, device)

    @overload
    def translate(self, text: str, **options: Unpack[DecodingOptions]) -> str: ...  # type: ignore[overload-overlap]

    @overload
    def translate(self, text: Iterable[str], **options: Unpack[DecodingOptions]) -> list[str]: ...

    @overload
    def translate(
        self,
        text: str | Iterable[str],
        *,
        nbest: int | None = None,
        scores: bool = False,
        **options: Unpack[DecodingOptions],
    ) -> Any: ...

    def translate(
        self,
        text: str | Iterable[str],
        *,
        nbest: int | None = None,
        scores: bool = False,
        **options: Unpack[DecodingOptions],
    ) -> Any:
        """Translate one sentence, or each of several.

        With `scores`, each translation is a pair of text and score. With `nbest`, each sentence
        gets a list of that many translations, best first.
        """
        from curriculum_search.decoding_options import decoding_method, widen_for_nbest

        if nbest is not None and nbest not in range(1, 100):
            raise InputError(f"nbest is {nbest}. Give a whole number from 1 to 99.")
        method = decoding_method(self._folder, **options)
        method = widen_for_nbest(nbest or 1, method, options.get("npd"))
        sentences = [text] if isinstance(text, str) else list(text)
        translator = self._folder.translator(method)
        translations: list[Any]
        if nbest or scores:
            translations = translator.translate_nbest(sentences, method, nbest or 1)
            if not scores:
                translations = [[line for line, _ in hypotheses] for hypotheses in translations]
            if not nbest:
                translations = [hypotheses[0] for hypotheses in translations]
        else:
            translations = translator.translate(sentences, method)
        return translations[0] if isinstance(text, str) else translations


def load_model(
    folder: StrPath,
    *,
    trust_plugins: bool = False,
    device: str | None = None,
    threads: int | None = None,
) -> Model:
    """Open a folder that `train` or `convert` wrote. One with plugins needs `trust_plugins`."""
    return Model(folder, trust_plugins=trust_plugins, device=device, threads=threads)


def _run_in_child(request: "StudyRequest") -> None:
    """Run a study in a child process, relay its standard error, and raise what it raised.

    The child keeps Ray's signal handlers and settings out of the caller's process. It is not
    started by `multiprocessing`, which would run a script without a `__main__` guard again.
    """
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "request").write_bytes(pickle.dumps(request))
        with subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, folder],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        ) as child:
            try:
                for line in child.stderr or ():  # a notebook shows only `sys.stderr`
                    print(line, end="", file=sys.stderr, flush=True)
            except BaseException:
                child.terminate()
                child.communicate()
                raise
        if Path(folder, "error").exists():
            raise pickle.loads(Path(folder, "error").read_bytes())
    if child.returncode:
        raise TrainingError(
            f"The study's process ended with status {child.returncode}. The same call resumes it."
        )


def _child_main(folder: Path) -> None:
    """Run the request in `folder`, and leave any error there for the parent to raise."""
    from curriculum_search import runner
    from curriculum_search.cli.console import EXIT_INTERRUPTED, command_context, print_stderr
    from curriculum_search.cli.progress import TerminalReporter
    from curriculum_search.report.page import PAGE_FILE

    request = pickle.loads((folder / "request").read_bytes())
    try:
        with command_context(), TerminalReporter() as reporter:
            findings = runner.run_study(request, reporter)
        print_stderr(f"The full report is {request.folder / PAGE_FILE}")
        if not findings.best:
            raise TrainingError("No trial finished.")
    except (InputError, TrainingError) as error:
        # As its base class, since pickle cannot rebuild a subclass that has other arguments.
        error_type = InputError if isinstance(error, InputError) else TrainingError
        (folder / "error").write_bytes(pickle.dumps(error_type(str(error))))
    except KeyboardInterrupt:
        print_stderr("Stopped. The same call resumes the study.")
        sys.exit(EXIT_INTERRUPTED)


if __name__ == "__main__":
    _child_main(Path(sys.argv[1]))
