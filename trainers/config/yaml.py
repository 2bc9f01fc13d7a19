"""YAML 1.2, in which `1e-3` is a number and `no` is Norwegian, within limits that aliases obey."""

import io
import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, Node, SafeRepresenter, ScalarNode, SequenceNode

from trainers.errors import InputError

MAX_VALUES, MAX_DEPTH, MAX_CHARACTERS = 20_000, 20, 4 << 20
NO_TEXT = re.compile("[\0\ud800-\udfff]")
"""Escapes can spell these, and no path or file can hold them."""


def parse_yaml(content: bytes, where: str) -> tuple[Any, dict[str, int]]:
    """The values, and each dotted key's line."""
    try:
        lines = _key_lines(YAML(typ="safe", pure=True).compose(content), where)
        return YAML(typ="safe", pure=True).load(content), lines
    except InputError:
        raise
    except RecursionError:
        raise _too_deep(where) from None
    except Exception as error:  # for a tag or a directive, ruamel raises whatever it runs into
        mark = getattr(error, "problem_mark", None)
        place = f"{where}, line {mark.line + 1}" if mark else where
        problem = getattr(error, "problem", None) or str(error).partition("\n")[0][:100]
        raise InputError(
            f"{place}: not valid YAML ({problem}). Check the brackets, colons and tags, indent "
            "with spaces, and save as UTF-8."
        ) from None


def _key_lines(root: Node | None, where: str) -> dict[str, int]:
    """It follows aliases, and so refuses whatever would be too large to load."""
    lines: dict[str, int] = {}
    pending, characters = [("", 0, root)], 0
    for _ in range(MAX_VALUES):
        if not pending:
            return lines
        prefix, depth, node = pending.pop()
        if depth > MAX_DEPTH:
            raise _too_deep(where)
        if isinstance(node, ScalarNode):
            characters += len(_text(node, where))
        for name, line, value in _entries(node, where):
            key = f"{prefix}{name}"
            if line and key in lines:
                raise InputError(
                    f"{where}, line {line}: {key}: this key is already on line {lines[key]}. "
                    "Keep one of the two."
                )
            if line:
                lines[key] = line
            pending.append((f"{key}.", depth + 1, value))
            if (characters := characters + len(key)) > MAX_CHARACTERS:
                break
        if len(pending) > MAX_VALUES or characters > MAX_CHARACTERS:
            break
    raise InputError(
        f"{where} is over the limit of {MAX_VALUES:,} values or 4 MB, aliases expanded."
    )


def _entries(node: Node | None, where: str) -> list[tuple[object, int, Node]]:
    """A mapping's keys with their lines, or a list's places with line 0."""
    if isinstance(node, SequenceNode):
        return [(index, 0, item) for index, item in enumerate(node.value)]
    entries = node.value if isinstance(node, MappingNode) else ()
    return [(_text(key, where), key.start_mark.line + 1, value) for key, value in entries]


def _text(node: Node, where: str) -> str:
    place = f"{where}, line {node.start_mark.line + 1}"
    if not isinstance(node, ScalarNode):
        raise InputError(f"{place}: a key is a word, not a list or a section. Check the brackets.")
    if NO_TEXT.search(node.value):
        raise InputError(f"{place}: an escape there spells no character of text. Remove it.")
    return str(node.value)


def _too_deep(where: str) -> InputError:
    return InputError(
        f"{where}: the values are nested too deeply, or an alias is inside its own anchor. "
        "Flatten them."
    )


class _Representer(SafeRepresenter):
    """Writes a plugin's source line by line, so that it can be read and edited."""

    def represent_text(self, text: str) -> Node:
        style = None
        if "\n" in text:  # only quotes can hold a control character
            style = "|" if all(line.isprintable() for line in text.split("\n")) else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Representer.add_representer(str, _Representer.represent_text)


def write_yaml(path: Path, values: dict[str, Any]) -> None:
    path.write_text(dump_yaml(values), encoding="utf-8")


def dump_yaml(values: dict[str, Any], comment: str = "") -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer = _Representer
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.default_flow_style, yaml.width = False, 1000
    yaml.dump(values, text := io.StringIO())
    return "".join(f"# {line}\n" for line in comment.splitlines()) + text.getvalue()
