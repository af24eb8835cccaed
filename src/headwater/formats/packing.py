"""Arrays in few bytes, without loss, and laid out so that a compressor finds what is left to find."""

from typing import NamedTuple

import numpy as np

from headwater.core.batch import Floats, Ints

_MOST_DECIMALS = 6
_SAMPLE = 16


class Packed(NamedTuple):
    """Each value is `low` plus `unit` times a small number; or, after a `first`, that much more than the one before."""

    low: int
    unit: int = 1
    planes: bytes = b""
    """The small numbers' lowest bytes, then their second bytes, and so on."""
    first: int | None = None


class PackedFloats(NamedTuple):
    values: Packed
    decimals: int | None = None
    """If they were whole numbers of tenths, hundredths and so on. Else they are the floats' bits."""
    holes: bytes = b""
    """A bit for each row, if some are missing."""


def pack_ints(values: Ints) -> Packed:
    if len(values) < 2 or values.min() == values.max():
        return Packed(int(values[0]) if len(values) else 0)
    steps, first = np.diff(values), None
    if _bits(steps - np.sort(steps)[len(steps) // 2]) < _bits(values - values.min()):
        values, first = steps, int(values[0])
    small = (values - (low := values.min())).view(np.uint64)  # where these overflow, unpacking overflows back
    small = (small // (unit := np.gcd.reduce(small) or 1)).astype("<u8")
    width = (int(small.max()).bit_length() + 7) // 8
    return Packed(int(low), int(unit), small.view(np.uint8).reshape(-1, 8)[:, :width].T.tobytes(), first)


def unpack_ints(packed: Packed, count: int) -> Ints:
    stored = count - (packed.first is not None)
    small = np.zeros((stored, 8), np.uint8)
    if packed.planes:
        planes = np.frombuffer(packed.planes, np.uint8).reshape(-1, stored)
        small[:, : len(planes)] = planes.T
    values = (small.view("<u8").ravel() * np.uint64(packed.unit)).view(np.int64) + packed.low
    return values if packed.first is None else np.concatenate([[packed.first], values]).cumsum()


def pack_floats(values: Floats) -> PackedFloats:
    missing = np.isnan(values)
    values, holes = (values[~missing], np.packbits(missing).tobytes()) if missing.any() else (values, b"")
    if np.abs(values).max(initial=0) < 1e12:
        sample = values[:_SAMPLE].tolist()
        for decimals in range(_MOST_DECIMALS + 1):
            if all(round(value * 10**decimals) / 10**decimals == value for value in sample):
                whole = np.rint(values * 10**decimals).astype(np.int64)
                if (whole / 10**decimals).tobytes() == values.tobytes():
                    return PackedFloats(pack_ints(whole), decimals, holes)
    return PackedFloats(pack_ints(values.view(np.int64)), None, holes)


def unpack_floats(packed: PackedFloats, count: int) -> Floats:
    present = np.unpackbits(np.frombuffer(packed.holes, np.uint8), count=count) == 0 if packed.holes else None
    whole = unpack_ints(packed.values, count if present is None else int(present.sum()))
    values = whole.view(np.float64) if packed.decimals is None else whole / 10**packed.decimals
    if present is None:
        return values
    filled = np.full(count, np.nan)
    filled[present] = values
    return filled


def _bits(values: Ints) -> float:
    return float(np.log2(np.abs(values.astype(float)) + 1).mean())
