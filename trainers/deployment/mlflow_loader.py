"""The module through which MLflow loads a converted model and sends it requests.

`convert` copies this file into the folder, so it imports nothing of this package. The package
never imports it: only MLflow does.
"""

import importlib.util
import json
import re
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

TEXT_COLUMN = "text"
ID_COLUMN = re.compile(r"(.*[_ -])?(id|idx|index|key|uuid)|unnamed: \d+")
"""Lower-cased names of columns that identify a row. The last is pandas's for an index in a CSV."""
REFERENCE_COLUMNS = {"target", "tgt", "reference", "translation"}


class TranslationModel:
    """MLflow's pyfunc interface to a function that translates lines."""

    def __init__(
        self, translate: Callable[[list[str]], list[str]], source: str, target: str
    ) -> None:
        self._translate = translate
        self._source = source.lower()
        self._target = target.lower()

    def predict(self, model_input: Any) -> list[str | None]:
        """Return a translation for each row, or None where the row's text is missing."""
        table = _as_table(model_input)
        if len(table) == 0:
            return []
        lines = _lines(table.iloc[:, self._source_column(table)])
        translations = iter(self._translate([line for line in lines if line is not None]))
        return [None if line is None else next(translations) for line in lines]

    def _source_column(self, table: pd.DataFrame) -> int:
        """Return the position of the column to translate.

        Only the names decide, so that every batch of a table is read in the same way.
        """
        names = [str(name).strip().lower() for name in table.columns]
        if len(names) == 1:
            return 0
        # `id` is Indonesian's code, but far more often a row's identifier.
        preferred_names = {TEXT_COLUMN, self._source} - {"id"}
        preferred = [index for index, name in enumerate(names) if name in preferred_names]
        possible = [index for index, name in enumerate(names) if self._may_be_source(name)]
        candidates = preferred or possible
        if len(candidates) != 1:
            raise _input_error(
                f"Cannot tell which of the columns {table.columns.tolist()} to translate. Send "
                f"only the column of source text, or name it '{TEXT_COLUMN}' and have no other "
                f"column named '{TEXT_COLUMN}' or '{self._source}'."
            )
        return candidates[0]

    def _may_be_source(self, name: str) -> bool:
        is_reference = name == self._target or name in REFERENCE_COLUMNS
        return name == self._source or not (is_reference or ID_COLUMN.fullmatch(name))


def _load_pyfunc(folder: str) -> TranslationModel:
    """Load the model with its own folder's script. `mlflow.pyfunc.load_model` calls this."""
    # An import by name would be cached, and give every later model the first one's script.
    spec = importlib.util.spec_from_file_location("translate", Path(folder, "translate.py"))
    assert spec and spec.loader
    script = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(script)
    model = script.Model(folder)
    languages = json.loads(Path(folder, "converted.json").read_bytes())["data"]
    return TranslationModel(model.translate, languages["source"], languages["target"])


def _input_error(message: str) -> Exception:
    """Return the exception that MLflow's server reports with its message and status 400."""
    from mlflow.exceptions import MlflowException

    return MlflowException.invalid_parameter_value(message)


def _as_table(model_input: Any) -> pd.DataFrame:
    """Convert a string, a list of strings, rows or records, or a dict of columns to a table."""
    if isinstance(model_input, pd.DataFrame):
        return model_input
    if isinstance(model_input, pd.Series):
        return model_input.to_frame()
    values = _without_arrays(model_input)
    is_one_record = isinstance(values, dict) and all(map(pd.api.types.is_scalar, values.values()))
    if is_one_record or pd.api.types.is_scalar(values):
        values = [values]
    if not isinstance(values, list | dict):
        raise _input_error(
            f"Cannot translate an input of type {type(values).__name__}. Send a list of strings, "
            "or a table."
        )
    if isinstance(values, list):
        values = _as_rows(values)
    try:
        return pd.DataFrame(values, dtype=object)
    except (TypeError, ValueError) as error:
        raise _input_error(f"The input is not a table: {error}") from None


def _as_rows(values: list[Any]) -> list[Any]:
    """Return a list's items as rows of one kind. A missing record becomes an empty one."""
    if all(map(pd.api.types.is_scalar, values)):
        return [[value] for value in values]
    for row_type in (dict, list):
        if all(value is None or isinstance(value, row_type) for value in values):
            return [value or row_type() for value in values]
    raise _input_error("The input's items must be all strings, all lists or all records.")


def _without_arrays(value: Any) -> Any:
    """Convert arrays to Python values at any depth. MLflow's server wraps even a string in one."""
    if isinstance(value, np.ndarray | pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _without_arrays(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_arrays(item) for item in value]
    return value


def _lines(column: pd.Series) -> Sequence[str | None]:
    """Return the text of each cell, or None for a missing value."""
    present = column.dropna().tolist()
    if present and all(isinstance(cell, Real) for cell in present):
        raise _input_error(
            f"Column {column.name!r} holds numbers and no text. To translate them, send them as "
            "strings in JSON."
        )
    cells = zip(column.tolist(), column.isna(), strict=True)
    return [
        None if is_missing else _text(cell, f"Row {row} of column {column.name!r}")
        for row, (cell, is_missing) in enumerate(cells)
    ]


def _text(cell: object, location: str) -> str:
    """Return a cell as text. A number among sentences, as a spreadsheet gives it, is text too."""
    if not isinstance(cell, str | bytes | Real):
        raise _input_error(f"{location} is of type {type(cell).__name__}. Send one string a row.")
    try:
        encoded = cell if isinstance(cell, bytes) else str(cell).encode()
        return encoded.decode()
    except UnicodeError:
        raise _input_error(f"{location} is not valid UTF-8. Convert it first.") from None
