import numpy as np
import polars as pl
import pytest
from pytest import approx
from sample import DAY, START, series, simulated

import headwater as hw

NASTY = "</script><img src=x onerror=alert(1)>"


@pytest.fixture
def open_report(browser, tmp_path):
    trouble, page = [], browser.new_context(offline=True).new_page()
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: trouble.append(dialog))
    page.on("request", lambda request: request.url.endswith("report.html") or trouble.append(request))

    def open_report():
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield open_report
    assert trouble == []


@pytest.mark.browser
def test_the_page_shows_true_figures_and_names_as_text(open_report, tmp_path):
    rows = simulated(devices=3, days=30).with_columns(pl.col("key").replace("meter-1", NASTY))
    with pytest.warns(UserWarning, match="duplicate"):
        out = hw.forecast(pl.concat([rows, rows.filter(key=NASTY).head(1)]), out=tmp_path)
    page, scored = open_report(), out.drop_nulls()
    error = (scored["forecast"] - scored["actual"]).abs()
    assert page.inner_text(".tiles strong") == f"{error.sum() / scored['actual'].sum():.1%}"

    both = scored.with_columns(error=error).join(rows.with_columns(pl.col("time") + 7 * DAY), ["key", "time"])
    both = both.filter(pl.col("time") > START + 7.1 * DAY)
    gain = 1 - both["error"].sum() / (both["load"] - both["actual"]).abs().sum()
    assert float(page.locator(".tiles strong").nth(2).inner_text().split("%")[0]) == approx(100 * gain, abs=1)

    page.get_by_role("button", name=NASTY).click()
    drawn = page.evaluate("document.getElementById('curve').data[3].y")
    assert drawn == approx(out.filter(key=NASTY)["forecast"].tail(len(drawn)).to_list(), abs=1e-3)
    assert page.locator(".js-plotly-plot").count() == 5
    assert NASTY in page.inner_text("#rejected")


@pytest.mark.browser
def test_a_run_too_short_to_score_still_shows_its_forecast(open_report, tmp_path):
    hw.forecast(series([1, 2, 3]), out=tmp_path)
    page = open_report()
    assert "the error is not known" in page.inner_text("main")
    assert len(page.evaluate("document.getElementById('curve').data[3].y")) == 24


@pytest.mark.browser
def test_ten_thousand_devices_fit_in_15_mb(open_report, tmp_path):
    rows = simulated(devices=10_000, days=8)
    names = pl.lit("estate/north/building-with-a-long-name/") + pl.col("key")
    hw.forecast(rows.with_columns(key=names), out=tmp_path)
    assert (tmp_path / "report.html").stat().st_size < 15e6
    page = open_report()
    page.fill("#search", "meter-9999")
    page.click("#devices tbody button")
    assert np.isfinite(page.evaluate("document.getElementById('curve').data[2].y.filter((y) => y !== null)")).sum() > 10


@pytest.mark.browser
def test_the_cleaning_page_draws_before_and_after_and_lists_every_change(open_report, tmp_path):
    values = [20.0 + i % 3 for i in range(3000)]
    values[50], values[900] = None, 5000
    with pytest.warns(UserWarning, match="1 outlier"):
        hw.clean(series(values, key=NASTY, name=NASTY), out=tmp_path)
    page = open_report()
    assert [row.split("\t")[2:] for row in page.locator("#changes tbody tr").all_inner_texts()] == [
        [NASTY, "filled", "–", "20.5"],
        [NASTY, "outlier", "5,000", "–"],
        [NASTY, "filled", "–", "21.5"],
    ]
    page.locator("#changes button").last.click()
    highest = page.evaluate("document.getElementById('curves').data.map((trace) => Math.max(...trace.y))")
    assert highest == [5000, 5000, 22, 21.5]


@pytest.mark.browser
def test_evaluate_shows_which_features_matter(open_report, tmp_path):
    heat = np.random.default_rng(0).normal(size=24 * 60)
    rows = series(20 + 3 * heat + np.random.default_rng(1).normal(size=len(heat)) / 10)
    outlook = series(heat, name=NASTY).drop("key").with_columns(issued=pl.col("time") - 2 * DAY)
    scores = hw.evaluate(rows, with_=outlook, model=["default", "least_squares"], top=3, out=tmp_path)
    by_features = dict(scores.select("features", "r2").rows())
    assert list(by_features) == [
        "its own",
        "measurements",
        "+ own history",
        "+ forecast weather",
        "+ calendar",
        "top 3",
    ]
    assert by_features["+ own history"] < 0.05 and by_features["+ forecast weather"] > 0.99

    out = hw.forecast(rows, with_=outlook).drop_nulls()
    out = out.filter(pl.col("time") >= pl.min("time") + 0.2 * (pl.max("time") - pl.min("time")))
    error = out["forecast"] - out["actual"]
    figures = error.abs().mean(), (error**2).mean() ** 0.5, (error.abs() / out["actual"]).mean()
    assert scores.row(0)[2:6] == approx((*figures, 1 - (error**2).mean() / out["actual"].var(0)))

    assert pl.read_parquet(tmp_path / "importance.parquet")["feature"][0] == f"covariates_{NASTY}"
    assert pl.read_parquet(tmp_path / "training.parquet").height > 1300
    page = open_report()
    assert page.locator(".js-plotly-plot").count() == 3 and page.locator("#scores tbody tr").count() == 6
    assert NASTY in page.text_content("#importance")


@pytest.mark.browser
@pytest.mark.parametrize("days", [2, 40])
def test_the_page_of_events_draws_them_and_keeps_names_as_text(open_report, tmp_path, days):
    rows = simulated(devices=2, days=days).with_columns(pl.col("key").replace("meter-1", NASTY))
    rows = rows.with_columns(pl.col("load") + 99 * (pl.col("time") == START + 30 * DAY)).rename({"load": NASTY})
    events, page = hw.detect(rows, out=tmp_path).events, open_report()
    assert page.inner_text(".tiles strong") == str(events.height)
    assert NASTY in page.text_content("#graph")
    if days > 30:
        assert NASTY in page.inner_text("#events") and NASTY in page.text_content("#timeline")
        assert (
            page.evaluate("Math.max(...[...document.querySelectorAll('#worst .chart')].flatMap(c => c.data[0].y))") > 99
        )
        assert page.evaluate("document.getElementById('clusters').data.length") > 1
