"""Reading and writing of YAML 1.2, in which `1e-3` is a number and `no` is Norwegian, not false.

The limits on size and depth apply with aliases expanded. `origin` names the input in messages.
"""

import io
import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, Node, SafeRepresenter, ScalarNode, SequenceNode

from trainers.errors import InputError

MAX_VALUES = 20_000
MAX_DEPTH = 20
MAX_CHARACTERS = 4 << 20
INVALID_CHARACTER = re.compile("[\0\ud800-\udfff]")
"""A null or a lone surrogate, which an escape can spell but no path or file can hold."""


def parse_yaml(content: bytes, origin: str) -> tuple[Any, dict[str, int]]:
    """Return the parsed values, and the line number of each dotted key."""
    try:
        lines = _key_lines(YAML(typ="safe", pure=True).compose(content), origin)
        return YAML(typ="safe", pure=True).load(content), lines
    except InputError:
        raise
    except RecursionError:
        raise _too_deep_error(origin) from None
    except Exception as error:  # for a tag or a directive, ruamel raises whatever it runs into
        mark = getattr(error, "problem_mark", None)
        location = f"{origin}, line {mark.line + 1}" if mark else origin
        problem = getattr(error, "problem", None) or str(error).partition("\n")[0][:100]
        raise InputError(
            f"{location}: not valid YAML ({problem}). Check the brackets, colons and tags, indent "
            "with spaces, and save as UTF-8."
        ) from None


def _key_lines(root: Node | None, origin: str) -> dict[str, int]:
    """Return each dotted key's line number. Raise InputError for a duplicate key.

    The walk follows aliases, and so also refuses whatever would be too large or deep to load.
    """
    lines: dict[str, int] = {}
    stack = [("", 0, root)]  # key prefix, depth, node
    num_characters = 0
    for _ in range(MAX_VALUES):
        if not stack:
            return lines
        prefix, depth, node = stack.pop()
        if depth > MAX_DEPTH:
            raise _too_deep_error(origin)
        if isinstance(node, ScalarNode):
            num_characters += len(_scalar_text(node, origin))
        for name, line, value in _children(node, origin):
            key = f"{prefix}{name}"
            if line and key in lines:
                raise InputError(
                    f"{origin}, line {line}: {key}: this key is already on line {lines[key]}. "
                    "Keep one of the two."
                )
            if line:
                lines[key] = line
            stack.append((f"{key}.", depth + 1, value))
            num_characters += len(key)
            if num_characters > MAX_CHARACTERS:
                break
        if len(stack) > MAX_VALUES or num_characters > MAX_CHARACTERS:
            break
    raise InputError(
        f"{origin} is over the limit of {MAX_VALUES:,} values or 4 MB, aliases expanded."
    )


def _children(node: Node | None, origin: str) -> list[tuple[object, int, Node]]:
    """Return (key, line, value) for a mapping's entries, or (index, 0, item) for a list's."""
    if isinstance(node, SequenceNode):
        return [(index, 0, item) for index, item in enumerate(node.value)]
    entries = node.value if isinstance(node, MappingNode) else ()
    return [(_scalar_text(key, origin), key.start_mark.line + 1, value) for key, value in entries]


def _scalar_text(node: Node, origin: str) -> str:
    """Return the text of a key or a scalar value. Raise InputError if it is not valid text."""
    location = f"{origin}, line {node.start_mark.line + 1}"
    if not isinstance(node, ScalarNode):
        raise InputError(
            f"{location}: a key is a word, not a list or a section. Check the brackets."
        )
    if INVALID_CHARACTER.search(node.value):
        raise InputError(f"{location}: an escape there spells no character of text. Remove it.")
    return str(node.value)


def _too_deep_error(origin: str) -> InputError:
    return InputError(
        f"{origin}: the values are nested too deeply, or an alias is inside its own anchor. "
        "Flatten them."
    )


class _Representer(SafeRepresenter):
    """A representer that writes multi-line text, such as a plugin's source, as a literal block."""

    def represent_text(self, text: str) -> Node:
        style = None
        if "\n" in text:  # only quotes can hold a control character
            style = "|" if all(line.isprintable() for line in text.split("\n")) else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Representer.add_representer(str, _Representer.represent_text)


def write_yaml(path: Path, values: dict[str, Any]) -> None:
    path.write_text(dump_yaml(values), encoding="utf-8")


def dump_yaml(values: dict[str, Any], comment: str = "") -> str:
    """Return the values as block-style YAML in their own order, below an optional comment."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer = _Representer
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.default_flow_style = False
    yaml.width = 1000
    buffer = io.StringIO()
    yaml.dump(values, buffer)
    return "".join(f"# {line}\n" for line in comment.splitlines()) + buffer.getvalue()
