"""What users do in the web app, in a real browser."""

import io
import re
from datetime import UTC, datetime, timedelta

import polars as pl
from browsing import middle_of
from hosting import User, reading
from playwright.sync_api import expect
from pytest import approx
from sample import simulated
from servers import PASSWORD, eventually

import headwater as hw

NASTY = "<img src=x onerror=alert(1)>"
PHONE = {"viewport": {"width": 390, "height": 800}, "is_mobile": True, "has_touch": True}
COMMENTED = """# The estate's meters.
sources:
  meters:  {type: stream, name: meters}   # pushed by the gateway
steps:
  hourly:  {type: resample, input: meters, every: 1h}
  load:
    type: forecast
    input: hourly   # not the raw rows
"""


def recent(devices=3, days=20):
    rows, now = simulated(devices=devices, days=days), datetime.now(UTC).replace(minute=0, second=0, microsecond=0)
    return rows.with_columns(pl.col("time") + (now - rows["time"].max()))


def downloaded(one, name):
    with one.page.expect_download() as download:
        one.page.get_by_text(name, exact=True).first.click()
    return pl.read_csv(download.value.path(), try_parse_dates=True)


def test_from_logging_in_over_a_dropped_file_to_a_live_forecast(visit, owner, site, tmp_path):
    rows, one = recent(), visit(User(site, "", org=owner.org), timezone_id="UTC")
    rows.rename({"key": "Zähler"}).write_csv(file := tmp_path / "Meter export.csv", separator=";", decimal_comma=True)
    page = one.page
    assert one.go("fleet").status == 401
    for password in ("not the right one", PASSWORD):
        page.get_by_label("User").fill(owner.name)
        page.get_by_label("Password").fill(password)
        page.keyboard.press("Enter")
        expect(page.get_by_text("No devices yet" if password == PASSWORD else "password is wrong")).to_be_visible()
    assert page.evaluate("document.cookie") == ""

    page.get_by_role("link", name="Start", exact=True).click()
    page.get_by_label("File of readings").set_input_files(file)
    expect(page.locator(".heading")).to_contain_text(f"{rows.height:,} rows of 3 devices")
    expect(page.locator(".facts")).to_contain_text("Zähler")
    one.press("Forecast")
    expect(page.frame_locator("iframe").locator("#curve .scatterlayer")).to_be_visible()
    expected = hw.forecast(rows)
    assert downloaded(one, "forecasts.csv").sort("key", "issued", "time")["forecast"].to_list() == approx(
        expected["forecast"].to_list()
    )

    one.submit("Make it live", "Make it live")
    expect(page.locator("#standing .badge")).to_have_text("running")
    expect(one.box("forecasts")).to_contain_text("server")
    page.get_by_role("link", name="Results").click()
    expect(page.locator("tbody tr")).to_have_count(3)
    scored = (
        hw.forecast(rows, every="3h")
        .drop_nulls("actual")
        .filter(pl.col("time") > rows["time"].max() - timedelta(days=7))
    )
    errors = scored.group_by("key").agg(error=(pl.col("forecast") - pl.col("actual")).abs().sum() / pl.sum("actual"))
    key, error = errors.sort("error").row(-1)
    expect(page.locator("tbody tr").first).to_contain_text(re.compile(rf"{key}\s+{error:.1%}"))
    page.get_by_role("link", name=key).click()
    assert one.lines()["Actual"] and len(one.lines()["Forecast"]) == len(one.lines()["90% interval"]) > 160
    assert one.lines(1)["load"] == approx(rows.filter(key=key)["load"].tail(168).to_list())
    (chart := page.locator("hw-chart").nth(1)).press("ArrowLeft")
    expect(chart.locator(".tip strong")).to_have_text(f"{rows.filter(key=key)['load'][-2]:g}")
    x, y = middle_of(chart)
    one.drag(chart, (x + 200, y))
    expect(page.get_by_role("button", name="Zoom out")).to_have_count(2)
    assert 20 < len(one.lines(1)["load"]) < 45
    one.press("Log out " + owner.name)
    expect(page.get_by_label("Password")).to_be_visible()


def test_a_file_that_leaves_a_doubt_is_kept_until_the_user_has_settled_it(visit, owner, tmp_path):
    lines = [f"0{day}/02/2024 {hour:02}:00,{hour}" for day in (1, 2) for hour in range(0, 24, 25)]
    (file := tmp_path / "short.csv").write_text("\n".join(["time,kwh", *lines]))
    (one := visit(owner)).go()
    one.page.get_by_label("File of readings").set_input_files(file)
    expect(one.page.locator(".note.bad")).to_contain_text("day-first")
    assert str(owner.server.state) not in one.page.content()
    one.page.get_by_label("Time format").fill("day-first")
    one.press("Read it again")
    expect(one.page.locator(".heading")).to_contain_text("from 2024-02-01 00:00 to 2024-02-02")


def test_a_flow_that_is_drawn_with_the_mouse_runs_and_its_chart_moves(visit, owner, mosquitto):
    broker, one = mosquitto(), visit(owner)
    page, form = one.page, one.page.locator("#settings")
    one.go("flows")
    one.submit("New flow", "Create", name="drawn")
    one.drag(page.get_by_role("button", name="mqtt source"), (560, 300))
    expect(one.box("mqtt")).to_contain_text("needs the setting")
    form.get_by_label("Url").fill(broker.url)
    form.get_by_label("Topic").fill("meters/{key}")
    page.get_by_label("Search the palette").fill("window")
    one.drag(page.get_by_role("button", name="window step"), (900, 420))
    one.drag(one.box("mqtt").locator(".out"), one.box("window"))
    expect(form.get_by_label("Input")).to_have_value("mqtt")
    form.get_by_label("Over").fill("soon")
    expect(one.box("window").locator(".problem")).to_contain_text("soon")
    form.get_by_label("Over").fill("1h")
    expect(page.locator(".node.faulty")).to_have_count(0)
    one.submit("Deploy", "Save and deploy")
    expect(page.locator("#standing")).to_contain_text("waiting")

    def publish(value):
        broker.publish("meters/kitchen", {"kw": value})

    eventually(lambda: publish(1.5) or owner.do("GET", "runs/drawn")["stage"] == "running", 90)
    expect(one.box("mqtt")).to_contain_text(re.compile(r"[1-9]\d* new rows"))
    one.go("device?run=drawn&key=kitchen&span=1h")
    assert set(one.lines()["kw"]) == {1.5}
    eventually(lambda: publish(7.5) or page.wait_for_timeout(300) or one.lines()["kw"][-1] == 7.5, 60)


def test_the_canvas_and_the_text_are_one_file_and_a_keyboard_will_do(visit, owner):
    owner.do("PUT", "streams/meters")
    owner.push("meters", recent())
    owner.do("PUT", "flows/estate", {"text": COMMENTED})
    (one := visit(owner)).go("flows/estate")
    page, keys, text = one.page, one.page.keyboard, one.page.locator("#text")
    one.box("load").press("Enter")
    expect(page.locator("#columns")).to_have_text("load")
    page.get_by_label("Horizon").fill("6h")
    expect(text).to_have_value(COMMENTED + "    horizon: 6h\n")
    page.get_by_label("With", exact=True).fill("[hourly")
    one.press("Save")
    expect(page.locator("#toast")).to_contain_text("Mend that first")
    page.get_by_label("With", exact=True).fill("")
    one.press("Preview")
    assert len(one.lines()["Forecast"]) > 300
    one.press("Backtest")
    expect(page.locator("#shown")).to_contain_text("of the mean reading")

    one.box("hourly").press("Enter")
    expect(page.locator("[data-rename]")).to_be_focused()
    page.locator("[data-rename]").fill("hours")
    keys.press("Enter")
    expect(text).to_have_value(renamed := COMMENTED.replace("hourly", "hours") + "    horizon: 6h\n")
    one.box("hours").press("ArrowDown")
    expect(text).to_have_value(re.compile("# canvas: meters 0,0; hours 260,20; load 520,0"))
    keys.press("/")
    keys.type("thresh")
    keys.press("Enter")
    expect(text).to_have_value(re.compile("threshold: {type: threshold, input: hours}"))
    one.box("threshold").press("Delete")
    one.press("Arrange")
    expect(text).to_have_value(renamed)
    page.get_by_label("Wire from hours to load").press("Delete")
    expect(one.box("load")).to_contain_text("needs the setting input")
    keys.press("Control+z")
    expect(text).to_have_value(renamed)

    one.press("YAML")
    text.fill(renamed + "  means: {type: window, input: huors, over: 3h}\n")
    expect(page.locator("#whole")).to_contain_text('Did you mean "hours"?')
    text.fill(renamed)
    keys.press("Control+s")
    expect(page.locator("#saved")).to_have_text("Saved as version 2")
    assert owner.do("GET", "flows/estate")["text"] == renamed
    owner.do("PUT", "flows/estate", {"text": COMMENTED})
    one.press("Save")
    expect(page.locator("#toast")).to_contain_text("has saved version 3 meanwhile")


def test_the_example_has_events_to_acknowledge_a_graph_and_a_dashboard(visit, owner):
    (one := visit(owner)).go()
    page = one.page
    one.press("Start the example")
    expect(page.locator("#standing .badge")).to_have_text("running")
    one.go("fleet?sort=-open_events")
    expect(page.locator("tbody tr").first).to_contain_text(re.compile(r"meter-3\s+.*stuck"))
    one.go("events?kind=stuck")
    one.press("Acknowledge")
    expect(page.get_by_text("Nothing new")).to_be_visible()
    (seen,) = owner.do("GET", "events", state="acknowledged")
    assert (seen["key"], seen["kind"], seen["acknowledged_by"]) == ("meter-3", "stuck", owner.name)

    one.go("graph?key=meter-3")
    expect(page.locator(".node.event").filter(has_text="stuck")).to_be_visible()
    page.get_by_role("link", name="Ask it in SPARQL").click()
    one.press("Run")
    expect(page.locator("#answer")).to_contain_text("meter-7")
    one.go("query")
    page.get_by_label("Query").fill('select count(distinct key) as n from "example"."load"')
    assert downloaded(one, "Download CSV")["n"].item() == 12

    one.go("device?run=example&key=meter-7")
    one.submit("Add to dashboard", "Add", dashboard="mine")
    expect(page.locator("h1")).to_have_text("mine")
    assert one.lines()["Forecast"]
    one.submit("Add a panel", "Add", table="example/readings", show="value", keys="meter-3")
    expect(page.locator(".tiles strong")).to_have_text("4.2")
    (stale := visit(owner)).go("dashboards/mine")
    one.press("Earlier")
    expect(page.locator(".panels h2").first).to_have_text("example · readings")
    stale.press("Remove")
    expect(stale.page.locator("#toast")).to_contain_text("has changed meanwhile")

    (phone := visit(owner, **PHONE)).go("fleet")
    for path in ("fleet", "device?run=example&key=meter-7", "events?state=all", "dashboards/mine", "pipelines/example"):
        phone.go(path)
        expect(phone.page.locator(".busy")).to_have_count(0)
        assert phone.page.evaluate("document.documentElement.scrollWidth") == 390, path


def test_a_pipeline_shows_what_it_rejects_and_can_be_rolled_back(visit, owner):
    owner.do("PUT", "streams/meters")
    owner.push("meters", recent(days=1))
    for over in ("3h", "5h"):
        owner.deploy("p", reading("meters", {"type": "window", "over": over}))
    owner.push("meters", [{"key": "a", "time": "yesterday-ish", "load": 1}])
    (one := visit(owner)).go("pipelines/meters?tab=rejected")
    expect(one.page.locator("tbody")).to_contain_text("yesterday-ish")
    one.go("pipelines/p?tab=versions")
    expect(one.page.locator(".diff").first).to_contain_text(re.compile(r"-.*3h.*\+.*5h"))
    one.submit("Roll back", "Roll back")
    expect(one.page.locator("#standing")).to_contain_text("version 3")
    one.press("Stop")
    expect(one.page.locator("#standing .badge")).to_have_text("stopped")


def test_names_stay_text_on_every_page(visit, owner, tmp_path):
    column = f"{NASTY}!"
    rows = recent(days=3).with_columns(pl.col("key").replace("meter-1", NASTY)).rename({"load": column})
    owner.do("PUT", "streams/meters")
    owner.push("meters", rows)
    owner.do("PUT", "devices", {"devices": {NASTY: {NASTY: NASTY}}})
    flow = reading("meters", {"type": "threshold", "column": column, "above": 0})
    owner.deploy("p", flow | {"name": NASTY})
    owner.running("p")
    panels = [{"run": "p", "table": "rows", "title": NASTY, "show": own} for own in ("chart", "value", "events")]
    owner.do("PUT", "dashboards/d", {"panels": panels})
    one, device = visit(owner), f"run=p&key={NASTY}"
    for path in ("fleet", f"device?{device}", f"graph?{device}", "events", "tables/p/rows", "flows/p", "dashboards/d"):
        one.go(path)
        expect(one.page.locator(".busy")).to_have_count(0)
        expect(one.page.locator("main")).to_contain_text(NASTY)
        assert not one.page.locator("main img").count(), path
    expect(one.page.locator(".legend span").first).to_have_text(NASTY)
    one.go(f"device?{device}")
    one.submit("Add to dashboard", "Add", dashboard="e")
    expect(one.page.locator("h1")).to_have_text("e")
    assert one.lines() and owner.do("GET", "dashboards")[1]["panels"][0]["keys"] == [NASTY]
    one.go()
    rows.write_csv(content := io.BytesIO())
    one.page.get_by_label("File of readings").set_input_files(
        {"name": f"{NASTY}.csv", "mimeType": "text/csv", "buffer": content.getvalue()}
    )
    expect(one.page.locator("h1")).to_have_text(f"{NASTY}.csv")
    assert not one.page.locator("main img").count()

    owner.do("DELETE", f"devices/{NASTY}")
    assert one.page.reload().status == 404 and owner.do("GET", "dashboards")[1]["panels"] == []


def test_an_administrator_keeps_users_tokens_connections_imports_and_gateways(visit, owner, site, web):
    (admin := visit(site.admin)).go("/app/-/users")
    admin.submit("New user", "Create", user="ann", password=PASSWORD)
    ann = admin.page.get_by_role("row").filter(has=admin.page.get_by_role("cell", name="ann", exact=True)).first
    admin.submit("Add to organisation", "Add", ann, org=owner.org, role="viewer")
    eventually(lambda: {"user": "ann", "role": "viewer"} in owner.do("GET", "members"))

    (one := visit(owner)).go("/app/-/account")
    token = one.submit("New token", "Make the token", label="Grafana", scopes="read").locator("pre").inner_text()
    assert User(site, token).do("GET", "/me")["name"] == owner.name
    one.go("sources")
    refused = one.submit(
        "New connection", "Create", name="Broker!", settings="url: mqtt://127.0.0.1:9", secrets="password: hunter2"
    )
    expect(refused.locator(".problem")).to_contain_text("Name may hold only lower-case")
    refused.get_by_label("Name").fill("broker")
    one.press("Create", refused)
    expect(one.page.locator("tbody")).to_contain_text("mqtt://127.0.0.1:9")
    assert "hunter2" not in one.page.content()
    one.go("imports?type=json_url")
    one.page.locator('[name=":name"]').fill("prices")
    one.page.get_by_label("Fields").fill("price: now.price")
    one.page.get_by_label("Url").fill("http://elsewhere.example/prices")
    one.press("Create")
    expect(one.page.locator(".problem")).to_contain_text("is not allowed")
    one.page.get_by_label("Url").fill(f"{web.url}/prices")
    one.press("Create")
    expect(one.page.locator("h1")).to_have_text("prices")
    one.go("gateways")
    expect(one.submit("Add a gateway", "Make its token", name="cellar").locator("pre")).to_contain_text(
        f"{site.url} --token hwa_"
    )
    one.press("Done")
    expect(one.page.locator("tbody")).to_contain_text("invited")
