"""The table of devices."""

from collections.abc import Mapping
from pathlib import Path

from headwater.core.days import check_region
from headwater.core.errors import SettingError, quoted
from headwater.core.settings import check_zone, coordinates
from headwater.formats.files import tables_of
from headwater.formats.piece import FAULT, LINE
from headwater.formats.settings import FileSettings
from headwater.formats.values import as_key

_CHECKS = {"timezone": check_zone, "holidays": check_region, "location": coordinates}


def read_devices(path: Path) -> dict[str, dict[str, str]]:
    devices: dict[str, dict[str, str]] = {}
    for chunk in (chunk for piece in tables_of(path, FileSettings(lines="1-")) for chunk in piece.chunks()):
        if FAULT in chunk:
            raise SettingError("devices", f"{path} has a row with the fault: {chunk[FAULT].drop_nulls()[0]}")
        chunk = chunk.drop(LINE, strict=False)
        names = [name.lower() if name.lower() in ("key", *_CHECKS) else name for name in chunk.columns]
        if "key" not in names:
            raise SettingError("devices", f'{path} needs a column "key" that names the device. It has {quoted(names)}')
        for cells in zip(*(as_key(column) for column in chunk.iter_columns()), strict=True):
            device = {name: cell for name, cell in zip(names, cells, strict=True) if cell is not None}
            key = device.pop("key", None)
            if (key is None and device) or (key is not None and devices.setdefault(key, device) != device):
                problem = f'lists "{key}" twice, with different values' if key else "has a row without a key"
                raise SettingError("devices", f"{path} {problem}")
    return devices


def check_devices(devices: Mapping[str, Mapping[str, str]]) -> None:
    for column, check in _CHECKS.items():
        for value, key in {device[column]: key for key, device in devices.items() if column in device}.items():
            try:
                check(value)
            except ValueError as error:
                raise SettingError(f"devices.{key}.{column}", f'device "{key}": {error}') from None
