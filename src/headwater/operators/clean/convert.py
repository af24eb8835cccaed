from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from pydantic import Field

from headwater.core.batch import Batch
from headwater.core.context import Context
from headwater.core.errors import SettingError, suggest
from headwater.core.operator import Operator, StepSettings, Turn
from headwater.core.schema import Schema
from headwater.core.state import State


class _Unit(NamedTuple):
    quantity: str
    size: Fraction
    zero: Fraction = Fraction(0)


_PREFIXES = {"": "1", "k": "1e3", "M": "1e6", "G": "1e9", "h": "100", "c": ".01", "m": ".001", "u": "1e-6"}
_METRIC = {"W": "power", "J": "energy", "V": "voltage", "A": "current", "VA": "apparent power", "var": "reactive power"}
_METRIC |= {"Pa": "pressure", "m": "length", "g": "mass", "l": "volume", "L": "volume", "Hz": "frequency", "s": "time"}
_MULTIPLES = {"Wh": ("energy", "3600"), "cal": ("energy", "4.184"), "bar": ("pressure", "1e5")}
_OTHERS: dict[str, dict[str, int | str]] = {
    "energy": {"BTU": "1055.05585262", "therm": "105505585.262"},
    "power": {"hp": "745.69987158227"},
    "pressure": {"psi": "6894.757293168", "atm": 101_325, "mmHg": "133.322387415", "inHg": "3386.389"},
    "length": {"in": ".0254", "ft": ".3048", "mi": "1609.344"},
    "mass": {"t": 10**6, "lb": "453.59237"},
    "volume": {"m3": 1000, "ft3": "28.316846592", "gal": "3.785411784", "gal_uk": "4.54609"},
    "area": {"m2": 1, "ft2": ".09290304"},
    "time": {"min": 60, "h": 3600, "d": 86_400},
    "length/time": {"mph": ".44704", "kn": "1852/3600"},
    "share": {"%": ".01", "1": 1, "ppm": "1e-6", "ppb": "1e-9"},
}
_UNITS = {
    **{
        prefix + name: _Unit(quantity, Fraction(factor) * Fraction(size))
        for name, (quantity, size) in ({name: (q, "1") for name, q in _METRIC.items()} | _MULTIPLES).items()
        for prefix, factor in _PREFIXES.items()
    },
    **{name: _Unit(quantity, Fraction(size)) for quantity, sizes in _OTHERS.items() for name, size in sizes.items()},
    "K": _Unit("temperature", Fraction(1)),
    "C": _Unit("temperature", Fraction(1), Fraction("273.15")),
    "F": _Unit("temperature", Fraction(5, 9), Fraction("459.67") * Fraction(5, 9)),
}
_SPELLINGS = str.maketrans({"°": "", "²": "2", "³": "3", "µ": "u", "μ": "u", "^": "", " ": ""})


class Convert(Operator):
    """Changes columns' units.

    It knows W, Wh, J, cal, V, A, VA, var, Pa, bar, m, g, l, Hz and s with their prefixes; C, F and K; BTU, therm, hp,
    psi, atm, mmHg, inHg, in, ft, mi, t, lb, m2, ft2, m3, ft3, gal, gal_uk, min, h, d, mph, kn, %, ppm, ppb and 1; and
    one of them over another, like m3/h. From power to energy, use `resample` with `how: integral`.

    ```yaml
    watts: {type: convert, input: meters, columns: {load: kW to W}}
    ```
    """

    class Settings(StepSettings):
        columns: dict[str, str] = Field(min_length=1)
        """For each column, its units like `Wh to kWh`."""

    def __init__(self, settings: Settings, inputs: Mapping[str, Schema], context: Context) -> None:
        schema = inputs[settings.input]
        places = schema.numbers(settings.columns, "columns")
        self.places = list(places.values())
        steps = [_conversion(settings.columns[name], f"columns.{name}") for name in places]
        self.times, self.plus, self.over = np.array(steps).T[:, :, None]
        columns = {name: replace(schema.columns[name], type="number") for name in places}
        self.outputs = {"out": replace(schema, columns={**schema.columns, **columns})}

    def step(self, state: State, inputs: Sequence[Batch], turn: Turn) -> dict[str, Batch]:
        rows = inputs[0].widened(0)
        rows.values[self.places] = (rows.values[self.places] * self.times + self.plus) / self.over
        return {"out": rows}


def _conversion(text: str, setting: str) -> tuple[float, float, float]:
    """As a fraction, so that 300 Wh are 0.3 kWh to the last digit."""
    names = text.replace("->", " to ").split(" to ")
    if len(names) != 2:
        raise SettingError(setting, f'"{text}" must be written like "Wh to kWh"')
    old, new = (_unit(name, setting) for name in names)
    if old.quantity != new.quantity:
        raise SettingError(setting, f'in "{text}", {old.quantity} cannot become {new.quantity}')
    factor = old.size / new.size
    return (
        float(factor.numerator),
        float((old.zero - new.zero) / new.size * factor.denominator),
        float(factor.denominator),
    )


def _unit(text: str, setting: str) -> _Unit:
    names = text.translate(_SPELLINGS).removeprefix("deg").split("/", 1)
    for name in set(names) - _UNITS.keys():
        raise SettingError(setting, f'there is no unit "{name}". {suggest(name, _UNITS)}')
    first, *per = map(_UNITS.__getitem__, names)
    return _Unit(f"{first.quantity}/{per[0].quantity}", first.size / per[0].size) if per else first
