"""Where the sun is, to about a hundredth of a degree, by the Astronomical Almanac's short formulae."""

import numpy as np

from headwater.core.batch import Floats, Ints
from headwater.core.kernel import hot, kernel
from headwater.core.times import DAY, MINUTE, SECOND

FEATURES = ("sun_elevation", "sun_azimuth", "clear_sky")
ELEVATION, AZIMUTH, CLEAR_SKY, HIGHEST, ROWS = range(5)
"""The rows that `describe` fills. The last is the greatest elevation."""

SUNSET = -0.833
"""The elevation at which the upper rim is on the horizon."""

_J2000 = 946_728_000 * SECOND
_SAMPLE_EVERY, _MOST_SAMPLES = 30 * MINUTE, 48


@hot
def position(latitude: float, longitude: float, moment: int) -> tuple[float, float]:
    """The elevation, and the azimuth clockwise from north. All are in degrees."""
    days = (moment - _J2000) / DAY
    anomaly, tilt = np.radians(357.528 + 0.9856003 * days), np.radians(23.439 - 4e-7 * days)
    ecliptic = np.radians(280.460 + 0.9856474 * days + 1.915 * np.sin(anomaly) + 0.020 * np.sin(2 * anomaly))
    sidereal, north = np.radians(280.46061837 + 360.98564736629 * days + longitude), np.radians(latitude)
    # The direction to the sun: towards the equinox, a quarter turn east of it, and towards the pole.
    x, y, z = np.cos(ecliptic), np.cos(tilt) * np.sin(ecliptic), np.sin(tilt) * np.sin(ecliptic)
    meridian, east = x * np.cos(sidereal) + y * np.sin(sidereal), y * np.cos(sidereal) - x * np.sin(sidereal)
    up, northward = z * np.sin(north) + meridian * np.cos(north), z * np.cos(north) - meridian * np.sin(north)
    return np.degrees(np.arctan2(up, np.hypot(east, northward))), np.degrees(np.arctan2(east, northward)) % 360


@hot
def clear_sky(elevation: float) -> float:
    """In W/m² on level ground (Haurwitz, 1945)."""
    height = np.sin(np.radians(elevation))
    return 0.0 if height <= 0 else 1098 * height * np.exp(-0.057 / height)


@kernel
def describe(places: Floats, place_of: Ints, slots: Ints, ends: Ints, lengths: Ints, out: Floats) -> None:
    """For intervals: the position in their middle, and the mean radiation. All is NaN for a place that is."""
    for i in range(len(slots)):
        latitude, longitude = places[place_of[slots[i]], 0], places[place_of[slots[i]], 1]
        elevation, out[AZIMUTH, i] = position(latitude, longitude, ends[i] - lengths[i] // 2)
        out[ELEVATION, i], out[CLEAR_SKY, i], out[HIGHEST, i] = elevation, clear_sky(elevation), elevation
        if lengths[i] and not np.isnan(latitude):
            count, total = min(1 + lengths[i] // _SAMPLE_EVERY, _MOST_SAMPLES), 0.0
            for sample in range(count + 1):
                elevation = position(latitude, longitude, ends[i] - min(lengths[i], DAY) * sample // count)[0]
                total += clear_sky(elevation) * (1.0 if 0 < sample < count else 0.5)
                out[HIGHEST, i] = max(out[HIGHEST, i], elevation)
            out[CLEAR_SKY, i] = total / count
