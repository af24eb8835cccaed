"""A flow file's YAML as plain values, with the line on which each stands."""

import io
import re
from pathlib import Path
from typing import Any, TypeAlias

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from headwater.core.errors import HeadwaterError

Place: TypeAlias = tuple[str | int, ...]

LARGEST = 8 * 2**20
MOST_VALUES = 500_000
DEEPEST = 30

_NUMBER = re.compile(r"[+-]?(0|[1-9]\d{0,17})?(\.\d*)?([eE][+-]?\d+)?")


def read_document(path: Path) -> tuple[Any, dict[Place, int]]:
    try:
        with path.open("rb") as file:
            return parse_document(file.read(LARGEST + 1), path)
    except OSError as error:
        raise HeadwaterError(f"{path}: cannot be read: {error.strerror}") from None


def parse_document(content: bytes, path: Path) -> tuple[Any, dict[Place, int]]:
    if len(content) > LARGEST:
        raise HeadwaterError(f"{path}: it is over {LARGEST >> 20} MB, which is too large for a flow file")
    try:
        root = YAML(typ="safe", pure=True).compose(content)
    except MarkedYAMLError as error:
        mark, start = error.problem_mark, error.context_mark
        began = f" ({error.context}, from line {start.line + 1})" if start and error.context else ""
        raise HeadwaterError(f"{path}:{mark.line + 1}: this is not valid YAML: {error.problem}{began}") from None
    except (YAMLError, RecursionError, AssertionError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise HeadwaterError(f"{path}: this is not a flow file, which is YAML in UTF-8: {cause}") from None
    reader = _Reader(path, len(content) + 1_000_000)
    return None if root is None else reader.value(root, ()), reader.lines


def dump_document(flow: dict[str, Any]) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style, yaml.sort_base_mapping_type_on_output, yaml.width = False, False, 120  # type: ignore[assignment]
    yaml.dump(flow, text)
    return text.getvalue()


class _Reader:
    def __init__(self, path: Path, most: int) -> None:
        """`most` is for the characters of all its names and values."""
        self.path, self.count, self.size, self._most = path, 0, 0, most
        self.lines: dict[Place, int] = {}

    def value(self, node: Node, place: Place) -> Any:
        self.lines.setdefault(place, node.start_mark.line + 1)
        self.count += 1
        if self.count > MOST_VALUES or len(place) > DEEPEST:
            raise self._fault(node, f"it has over {MOST_VALUES:,} values, or is nested over {DEEPEST} deep")
        self.size += len(node.value) if isinstance(node.value, str) else 0
        if self.size > self._most:
            raise self._fault(node, "its aliases make it too large")
        if isinstance(node, MappingNode):
            return self._mapping(node, place)
        if isinstance(node, SequenceNode):
            return [self.value(item, (*place, i)) for i, item in enumerate(node.value)]
        kind = str(node.tag).rpartition(":")[2]
        # A number with leading zeros or underscores is somebody's name, such as meter 007, and stays text.
        if kind in ("int", "float") and _NUMBER.fullmatch(node.value):
            return int(node.value) if kind == "int" else float(node.value)
        return None if kind == "null" else node.value.lower() == "true" if kind == "bool" else node.value

    def _mapping(self, node: MappingNode, place: Place) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, item in node.value:
            if not isinstance(key.value, str):
                raise self._fault(key, "a name must be plain text. Quote it")
            if key.value in own:
                raise self._fault(key, f'"{key.value}" is given twice. Remove or rename one')
            self.size += len(key.value)
            self.lines[*place, key.value] = key.start_mark.line + 1
            value = self.value(item, (*place, key.value))
            if key.value == "<<" and isinstance(value, dict):
                merged |= value
            else:
                own[key.value] = value
        return merged | own

    def _fault(self, node: Node, problem: str) -> HeadwaterError:
        return HeadwaterError(f"{self.path}:{node.start_mark.line + 1}: {problem}")
