"""Forms that must not lose or overwrite anything."""

from hosting import reading
from sample import simulated
from servers import PASSWORD


def test_a_field_that_is_emptied_goes_back_to_its_default(owner, site):
    site.admin.do("POST", "/app/-/do/orgs_set", {"org": owner.org, "addresses": "", "runs": "7"})
    assert (limits := owner.do("GET", f"/orgs/{owner.org}")["limits"])["addresses"] == [] and limits["runs"] == 7
    for retention in ("30d", ""):
        owner.do("POST", "/app/-/do/streams_set", {"org": owner.org, "name": "meters", "retention": retention})
        assert owner.do("GET", "runs/meters")["wanted"]["retention"] == (retention or None)


def test_what_is_made_anew_replaces_nothing(owner, site):
    site.admin.do("POST", "/app/-/do/users_set", {"user": owner.name, "password": PASSWORD, ":new": "yes"}, 409)
    owner.do("PUT", "streams/meters")
    owner.do("POST", "/app/-/do/streams_set", {"org": owner.org, "name": "meters", ":new": "yes"}, 409)
    owner.deploy("meter-readings", reading("meters"))
    content = simulated(devices=1, days=3).write_csv()
    file = owner.post(f"/app/{owner.org}/uploads?name=meter-readings.csv", content=content).json()["go"]
    result = owner.do("POST", f"{file}/run", {"task": "forecast"})["go"]
    assert 'value="meter-readings-2"' in owner.get(result).text
    for name in ("meter-readings", "meter"):
        owner.do("POST", f"{result}/live", {"name": name}, 409)
    assert [own["version"] for own in owner.do("GET", "flows")] == [1]


def test_an_import_keeps_all_its_settings_when_it_is_saved(owner, web):
    settings = {"type": "json_url", "url": web.url, "rows": "data", "encoding": "cp1252", "fields": {"a": "b"}}
    typed = {":name": "prices", **settings, "fields": "a: b"}
    owner.do("POST", f"/app/{owner.org}/imports/json_url", typed)
    assert owner.do("GET", "runs/prices")["wanted"]["settings"] == settings
