"""Puts values in the place of a flow's parameters. Their names are in lower case, unlike environment variables'."""

import re
from collections.abc import Mapping
from typing import Any

from headwater.core.errors import HeadwaterError, SettingError, quoted, suggest

_NAME = re.compile(r"[a-z][a-z0-9_]*")
_USE = re.compile(rf"\$(?:({_NAME.pattern})|\{{({_NAME.pattern})\}})")
_MOST_ADDED = 4_000_000


def declared(document: Any) -> dict[str, Any]:
    if not isinstance(document, Mapping):
        raise HeadwaterError("a flow is a mapping with `sources`, `steps` and `sinks`")
    defaults = document.get("parameters") or {}
    if not isinstance(defaults, Mapping) or not all(_NAME.fullmatch(str(name)) for name in defaults):
        raise SettingError("parameters", "`parameters` must map names in lower case to their defaults, or to nothing")
    return dict(defaults)


def bound(document: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    """The flow without `parameters`."""
    defaults = declared(document)
    for name in values.keys() - defaults.keys():
        hint = suggest(name, defaults) if defaults else "It has none."
        raise SettingError("parameters", f'the flow has no parameter "{name}". {hint}')
    values = defaults | dict(values)
    if lacking := [name for name, value in values.items() if value is None]:
        raise SettingError("parameters", f"it needs a value for {quoted(lacking)}, as with --set {lacking[0]}=VALUE")
    rest = {name: part for name, part in document.items() if name != "parameters"}
    sizes = {name: len(str(value)) for name, value in values.items()}
    if values and sum(sizes.get(plain or braced, 0) for plain, braced in _USE.findall(str(rest))) > _MOST_ADDED:
        raise SettingError("parameters", f"their values would add over {_MOST_ADDED:,} characters to the flow")
    return _filled(rest, values) if values else rest


def at_site(document: dict[str, Any], site: str) -> dict[str, Any]:
    """On gateways `$site` is a parameter that needs no declaring."""
    return _filled(document, {"site": site})


def _filled(part: Any, values: Mapping[str, Any]) -> Any:
    """A text that is one parameter alone takes its value's type."""
    if isinstance(part, Mapping):
        return {str(_filled(name, values)): _filled(inner, values) for name, inner in part.items()}
    if isinstance(part, list):
        return [_filled(inner, values) for inner in part]
    if not isinstance(part, str):
        return part
    if whole := _USE.fullmatch(part):
        return values.get(whole[1] or whole[2], part)
    return _USE.sub(lambda use: str(values.get(use[1] or use[2], use[0])), part)
