"""Changes values in a flow's text, and leaves every other character as it is."""

import copy
import json
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from headwater.core.errors import HeadwaterError
from headwater.flow.document import Place, parse_document

_PLAIN = re.compile(r"[\w$/+.-][\w$/+.*<>=()@ -]*(?<! )")
_MOST_ROUNDS = 4

ABSENT = object()


class _Splice(NamedTuple):
    start: int
    end: int
    new: str


def parsed(text: str, name: str = "flow") -> Any:
    return copy.deepcopy(_parsed(text, name))


def inline(value: Any) -> str:
    """As YAML on one line."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{inline(name)}: {inline(inner)}" for name, inner in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(inline, value))}]"
    if isinstance(value, str) and _PLAIN.fullmatch(value) and _is_plain(value):
        return value
    return re.sub(r"[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]", lambda sign: f"\\u{ord(sign[0]):04x}", _json(value))


def with_value(text: str, place: Place, value: Any) -> str:
    return with_values(text, {place: value})


def with_values(text: str, values: Mapping[Place, Any]) -> str:
    """Mappings on the way are made. An entry that becomes `ABSENT` goes, with the comments on its own lines."""
    wanted = parsed(text) or {}
    edits = [edit for place, value in values.items() for edit in _smallest(wanted, place, value)]
    for place, value, _ in edits:
        if value is ABSENT:
            del _at(wanted, place[:-1])[place[-1]]
        else:
            _at(wanted, place[:-1])[place[-1]] = value
    while edits:
        # Entries that come or go share commas with their neighbours, so each mapping has one of those in a round.
        source, firsts = _Text(text), {edit[0][:-1]: edit for edit in reversed(edits) if edit[2]}
        now = [edit for edit in edits if firsts.get(edit[0][:-1], edit) is edit]
        edits = [edit for edit in edits if firsts.get(edit[0][:-1], edit) is not edit]
        now.sort(key=lambda edit: -len(edit[0]))
        text = source.spliced([source.remove(at) if own is ABSENT else source.put(at, own) for at, own, _ in now])
    return _checked(text, wanted)


def renamed(text: str, place: Place, name: str) -> str:
    source, wanted = _Text(text), parsed(text)
    (key, _), parent = source.entry(place), _at(wanted, place[:-1])
    parent[name] = parent.pop(place[-1])
    return _checked(source.spliced([_Splice(key.start_mark.index, key.end_mark.index, inline(name))]), wanted)


def _smallest(document: Any, place: Place, value: Any) -> Iterator[tuple[Place, Any, bool]]:
    """Edits to the same effect, each with whether an entry comes or goes."""
    before, parent = _at(document, place), _at(document, place[:-1])
    if value is ABSENT or before is ABSENT:
        if before is not value and (parent is ABSENT or parent is None):
            yield from _smallest(document, place[:-1], {place[-1]: value})
        elif before is not value and not isinstance(parent, dict):
            raise HeadwaterError(f"`{place[-2] if place[1:] else 'a flow'}` must be a mapping. Mend that in the text")
        elif before is not value:
            yield place, value, True
    elif isinstance(before, dict) and isinstance(value, dict) and before.keys() & value.keys():
        if len(before.keys() ^ value.keys()) > _MOST_ROUNDS:
            yield place, value, False
            return
        for name in before | value:
            yield from _smallest(document, (*place, name), value.get(name, ABSENT))
    elif isinstance(before, list) and isinstance(value, list) and len(before) == len(value):
        for number, inner in enumerate(value):
            yield from _smallest(document, (*place, number), inner)
    elif _json(before) != _json(value):
        yield place, value, False


class _Text:
    def __init__(self, text: str) -> None:
        self._text = text if text.endswith("\n") or not text else text + "\n"
        self._root = YAML(typ="safe", pure=True).compose(self._text)

    def entry(self, place: Place) -> tuple[Any, Any]:
        """Its name and its value. An item of a list is its own name."""
        key, node = self._root, self._root
        for step in place:
            if isinstance(node, SequenceNode):
                key = node = node.value[step]
            elif found := [pair for pair in node.value if pair[0].value == step]:
                key, node = found[0]
            else:
                raise _shared()
        return key, node

    def put(self, place: Place, value: Any) -> _Splice:
        if not isinstance(self._root, MappingNode):
            return _Splice(len(self._text), len(self._text), self._lines(place, value, 0))
        parent = self.entry(place[:-1])[1]
        if isinstance(parent, MappingNode) and all(key.value != place[-1] for key, _ in parent.value):
            return self._add(parent, place, value)
        key, node = self.entry(place)
        start, end = node.start_mark.index, self._end(key, node)
        if key is node or key.end_mark.index < start < end <= self._line_end(key.end_mark.index):
            return _Splice(start, end, inline(value))
        if len(place) == 1 and isinstance(value, dict) and value and not parent.flow_style and not node.value:
            lines = "".join(self._lines((*place, name), own, key.start_mark.column + 2) for name, own in value.items())
            return _Splice(after := self._line_end(end) + 1, after, lines)
        kept = "".join(f"{comment}\n{' ' * key.start_mark.column}" for comment in self._comments(key, node, end))
        name = self._text[key.start_mark.index : key.end_mark.index]
        return _Splice(key.start_mark.index, end, f"{kept}{name}: {inline(value)}")

    def remove(self, place: Place) -> _Splice:
        (key, node), parent = self.entry(place), self.entry(place[:-1])[1]
        start, end = key.start_mark.index, self._end(key, node)
        line = self._text.rfind("\n", 0, start) + 1
        rest = re.compile(r"[ \t]*,?[ \t]*").match(self._text, end)
        assert rest
        if not self._text[line:start].strip() and self._text[rest.end()] in "#\r\n":
            return _Splice(line, self._line_end(end) + 1, "")
        if not parent.flow_style:  # it shares its line with a list's dash
            return _Splice(start, parent.value[1][0].start_mark.index if parent.value[1:] else end, "")
        if "," in rest[0]:
            return _Splice(start, rest.end(), "")
        return _Splice(len(re.sub(r",?[ \t]*\Z", "", self._text[:start])), end, "")

    def spliced(self, splices: list[_Splice]) -> str:
        text = self._text
        for start, end, new in sorted(splices, key=lambda own: own[:2])[::-1]:
            text = text[:start] + new + text[end:]
        return text

    def _add(self, parent: MappingNode, place: Place, value: Any) -> _Splice:
        entry = f"{inline(place[-1])}: {inline(value)}"
        if not parent.value:
            return _Splice(parent.end_mark.index - 1, parent.end_mark.index - 1, entry)
        end = self._end(*parent.value[-1])
        if parent.flow_style:
            return _Splice(end, end, f", {entry}")
        after = self._line_end(end) + 1
        return _Splice(after, after, self._lines(place, value, parent.value[0][0].start_mark.column))

    def _lines(self, place: Place, value: Any, indent: int) -> str:
        """A section has a line for each of its entries."""
        name = " " * indent + inline(place[-1])
        if len(place) == 1 and isinstance(value, dict) and value:
            return f"{name}:\n" + "".join(self._lines((*place, own), value[own], indent + 2) for own in value)
        return f"{name}: {inline(value)}\n"

    def _end(self, key: Node, node: Any) -> int:
        """A block's own mark lies beyond the comments that follow it, and an alias's at its anchor."""
        is_empty = isinstance(node, ScalarNode) and not node.value and not node.style
        if key is not node and (is_empty or node.start_mark.index < key.end_mark.index):
            return re.compile(r"([ \t]*:([ \t]+\*[^\s,\]}]+)?)?").match(self._text, key.end_mark.index).end()  # type: ignore[union-attr]
        if isinstance(node, ScalarNode):
            return len(self._text[: node.end_mark.index].rstrip())
        if node.flow_style:
            return node.end_mark.index
        return self._end(*node.value[-1]) if isinstance(node, MappingNode) else self._end(*[node.value[-1]] * 2)

    def _line_end(self, index: int) -> int:
        return self._text.index("\n", index)

    def _comments(self, key: Node, node: Node, end: int) -> list[str]:
        rest, start = list(self._text[key.end_mark.index : end]), key.end_mark.index
        for scalar in (own for own in _scalars(node) if own.start_mark.index >= start):
            first, last = scalar.start_mark.index - start, min(scalar.end_mark.index, end) - start
            rest[first:last] = " " * max(last - first, 0)
        return re.findall(r"#[^\r\n]*", "".join(rest))


def _scalars(node: Node) -> Iterator[Node]:
    if isinstance(node, ScalarNode):
        yield node
    for inner in node.value if not isinstance(node, ScalarNode) else ():
        for own in inner if isinstance(inner, tuple) else [inner]:
            yield from _scalars(own)


def _checked(text: str, wanted: Any) -> str:
    try:
        if _pruned(parsed(text)) == _pruned(wanted):
            return text
    except HeadwaterError:
        pass
    raise _shared()


def _shared() -> HeadwaterError:
    return HeadwaterError("this part of the file is shared through a YAML anchor. Change it in the text")


def _pruned(value: Any) -> Any:
    """A mapping that has lost its last entry reads as nothing."""
    return ({name: _pruned(own) for name, own in value.items()} or None) if isinstance(value, dict) else value


def _at(document: Any, place: Place) -> Any:
    for step in place:
        if step not in (
            document if isinstance(document, dict) else range(len(document) if isinstance(document, list) else 0)
        ):
            return ABSENT
        document = document[step]
    return document


@lru_cache(8)
def _parsed(text: str, name: str) -> Any:
    return parse_document(text.encode(errors="replace"), Path(name))[0]


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


@lru_cache(1000)
def _is_plain(text: str) -> bool:
    try:
        return parse_document(f"[{text}]".encode(), Path())[0] == [text]
    except HeadwaterError:
        return False
