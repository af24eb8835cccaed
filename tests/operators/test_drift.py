import numpy as np
import polars as pl
import pytest
from sample import MINUTE, apply, series


@pytest.mark.parametrize("how", ["adwin", "page_hinkley"])
@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_each_change_of_the_mean_is_found_once_and_soon(how, scale):
    values = scale * (np.random.default_rng(0).normal(size=9000) + np.repeat([50, 51, 49], 3000))
    values[1500] = 1e30
    out = apply({"type": "drift", "how": how}, series(values, MINUTE)).with_row_index()
    (rise, up), (fall, down) = out.filter(pl.col("drift") != 0).select("index", "drift").rows()
    assert (up, down) == (1, -1) and 3000 < rise < 3100 and 6000 < fall < 6050
    assert out["level"][-1] == pytest.approx(49 * scale, rel=0.002)


@pytest.mark.parametrize("how", ["adwin", "page_hinkley"])
def test_a_rising_share_of_mistakes_is_found(how):
    mistakes = np.random.default_rng(0).random(6000) < np.repeat([0.05, 0.3], 3000)
    found = apply({"type": "drift", "how": how}, series(mistakes * 1.0, MINUTE))["drift"].to_numpy().nonzero()[0]
    assert 3000 < found[0] < 3150
