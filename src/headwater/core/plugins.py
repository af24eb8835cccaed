"""Classes that are found by name: headwater's own, and those that other packages add through entry points."""

from collections.abc import Mapping
from functools import cached_property
from pkgutil import resolve_name
from typing import Any


class Plugins:
    def __init__(self, group: str, built_in: Mapping[str, str]) -> None:
        self._group, self._built_in = group, built_in

    def names(self) -> list[str]:
        return sorted({*self._built_in, *self._installed})

    def find(self, name: str) -> Any:
        """The class, or None. Only its own module is imported."""
        reference = f"headwater.{self._built_in[name]}" if name in self._built_in else self._installed.get(name)
        return resolve_name(reference) if reference else None

    @cached_property
    def _installed(self) -> dict[str, str]:
        from importlib.metadata import entry_points

        return {point.name: point.value for point in entry_points(group=self._group)}
