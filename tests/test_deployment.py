"""No container engine runs here, so the files for deployment are only linted."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML
from sample import simulated

ROOT = Path(__file__).parents[1]
PROGRAMS = Path(sys.executable).parent


def lint(*command):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, ""), result.stdout


@pytest.mark.parametrize("name", ["headwater@.service", "headwater-agent.service"])
def test_a_systemd_unit(name, tmp_path):
    (tmp_path / name).write_text((ROOT / "deploy" / name).read_text().replace("/opt/headwater/bin", str(PROGRAMS)))
    lint("systemd-analyze", "verify", tmp_path / name.replace("@", "@home"))


def test_the_dockerfile():
    lint(PROGRAMS / "hadolint", ROOT / "deploy/Dockerfile")


def test_the_compose_file():
    lint(PROGRAMS / "check-jsonschema", "--builtin-schema", "compose-spec", ROOT / "deploy/compose.yaml")
    for service in YAML(typ="safe").load(ROOT / "deploy/compose.yaml")["services"].values():
        assert all((ROOT / "deploy" / mount.split(":")[0]).exists() for mount in service["volumes"] if mount[0] == ".")


def test_the_live_example_forecasts_and_announces(mosquitto, live, monkeypatch):
    broker = mosquitto("max_queued_messages 10000")
    monkeypatch.setenv("BROKER_URL", broker.url)
    heard, run = broker.listen("alerts/#"), live(YAML(typ="safe").load(ROOT / "examples/live/gateway.yaml")).listening()
    for (key,), rows in simulated(devices=4, days=12).group_by("key"):
        broker.publish(f"meters/{key}", *rows.drop("key").to_dicts())
    run.wait(lambda: run.table("forecasts").height >= 4 * 11 * 24 and len(heard) == run.table("events").height > 0)
