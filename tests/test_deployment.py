"""No container engine runs here, so the files for deployment are only linted and checked against their schemas."""

import shutil
import subprocess
import sys
from functools import reduce
from importlib.metadata import version
from inspect import signature
from operator import getitem
from pathlib import Path

import jsonschema
import pytest
from ruamel.yaml import YAML
from sample import simulated

from headwater.cli.server import serve

ROOT = Path(__file__).parents[1]
PROGRAMS = Path(sys.executable).parent
RAY_SCHEMA = ROOT / ".tools/rayclusters.yaml"
KUBERNETES = "1.33"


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


@pytest.fixture
def manifests():
    """By kind. What an anchor shares is one object."""
    files = (ROOT / "deploy/kubernetes").iterdir()
    found = [manifest for file in files for manifest in YAML(typ="safe").load_all(file)]
    kinds = {manifest["kind"]: manifest for manifest in found}
    assert sorted(kinds) == ["NetworkPolicy", "PersistentVolumeClaim", "RayCluster", "Service"] and len(found) == 4
    return kinds


def closed(schema):
    """Kubernetes refuses the fields that a custom resource's schema does not name. JSON Schema has to be told to."""
    if "properties" in schema and not schema.get("x-kubernetes-preserve-unknown-fields"):
        schema.setdefault("additionalProperties", False)
    for inner in (*schema.get("properties", {}).values(), schema.get("items"), schema.get("additionalProperties")):
        if isinstance(inner, dict):
            closed(inner)
    return schema


@pytest.fixture(scope="module")
def ray_schema():
    if not RAY_SCHEMA.exists():
        pytest.skip("KubeRay's schema is not installed. With Go, `make test` fetches it")
    yaml = pytest.importorskip("yaml")  # it reads this megabyte in C
    versions = yaml.load(RAY_SCHEMA.read_text(), yaml.CSafeLoader)["spec"]["versions"]
    return {f"ray.io/{each['name']}": closed(each["schema"]["openAPIV3Schema"]) for each in versions}


@pytest.fixture
def validate(request):
    core = pytest.importorskip("kubernetes_validate")

    def check(manifest):
        if manifest["kind"] == "RayCluster":
            jsonschema.Draft4Validator(request.getfixturevalue("ray_schema")[manifest["apiVersion"]]).validate(manifest)
            manifest = {"apiVersion": "v1", "kind": "Pod", "metadata": manifest["metadata"]}  # which it leaves open
        core.validate(manifest, KUBERNETES, strict=True)

    return check


@pytest.mark.parametrize(
    ("kind", "path"),
    [
        ("NetworkPolicy", ["spec", "ingress", 0, "from", 0]),
        ("PersistentVolumeClaim", ["spec", "resources"]),
        ("RayCluster", ["metadata"]),
        ("RayCluster", ["spec", "authOptions"]),
        ("RayCluster", ["spec", "workerGroupSpecs", 0, "template", "spec", "containers", 0]),
        ("Service", ["spec", "ports", 0]),
    ],
)
def test_a_manifest_fits_its_schema_which_refuses_unknown_fields(kind, path, manifests, validate):
    validate(manifests[kind])
    reduce(getitem, path, manifests[kind])["misspelt"] = True
    with pytest.raises(jsonschema.ValidationError) as refusal:
        validate(manifests[kind])
    assert "'misspelt' was unexpected" in refusal.value.message


def pods(manifests):
    cluster = manifests["RayCluster"]["spec"]
    return [group["template"]["spec"] for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"])]


def test_the_manifests_refer_to_each_other(manifests):
    name, (head, _) = manifests["RayCluster"]["metadata"]["name"], pods(manifests)
    service, policy = manifests["Service"]["spec"], manifests["NetworkPolicy"]["spec"]
    ray, server = head["containers"]
    ours, port = {"ray.io/cluster": name}, signature(serve).parameters["port"].default

    assert service["selector"] == ours | {"ray.io/node-type": "head"}
    assert [each["port"] for each in service["ports"]] == [port] == [server["readinessProbe"]["httpGet"]["port"]]
    assert policy["podSelector"] == {"matchLabels": ours}
    assert policy["ingress"] == [{"from": [{"podSelector": {"matchLabels": ours}}]}, {"ports": [{"port": port}]}]

    volumes = {volume["name"]: volume for volume in head["volumes"]}
    mounts = [{mount["mountPath"]: volumes[mount["name"]] for mount in each["volumeMounts"]} for each in (ray, server)]
    assert all(mounts[0][path] == mounts[1][path] for path in ("/tmp/ray", "/dev/shm"))
    claim = mounts[1]["/state"]["persistentVolumeClaim"]["claimName"]
    assert claim == manifests["PersistentVolumeClaim"]["metadata"]["name"]

    # KubeRay names the Secret that it makes after the cluster.
    variables = {variable["name"]: variable for variable in server["env"]}
    assert variables["RAY_AUTH_MODE"]["value"] == manifests["RayCluster"]["spec"]["authOptions"]["mode"] == "token"
    assert variables["RAY_AUTH_TOKEN"]["valueFrom"] == {"secretKeyRef": {"name": name, "key": "auth_token"}}


def test_the_manifests_fit_the_image(manifests):
    for pod in pods(manifests):
        assert f"USER {pod['securityContext']['runAsUser']}\n" in (ROOT / "deploy/Dockerfile").read_text()
        # KubeRay's own probes would ask an agent that plain Ray lacks.
        assert all({"livenessProbe", "readinessProbe"} <= set(container) for container in pod["containers"])


def test_the_manifests_fit_the_pinned_ray(manifests):
    start = pytest.importorskip("ray.scripts.scripts").start
    cluster = manifests["RayCluster"]["spec"]
    assert cluster["rayVersion"] == version("ray")
    known = {name for option in start.params for name in option.opts}
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        assert {f"--{name}" for name in group["rayStartParams"]} <= known


def test_the_server_has_the_options_that_its_manifest_gives(manifests):
    command, *arguments = pods(manifests)[0]["containers"][1]["args"]
    given = {argument[2:].split("=")[0].replace("-", "_") for argument in arguments}
    assert command == "serve" and given <= set(signature(serve).parameters)


def test_the_live_example_forecasts_and_announces(mosquitto, live, monkeypatch):
    broker = mosquitto("max_queued_messages 10000")
    monkeypatch.setenv("BROKER_URL", broker.url)
    heard, run = broker.listen("alerts/#"), live(YAML(typ="safe").load(ROOT / "examples/live/gateway.yaml")).listening()
    for (key,), rows in simulated(devices=4, days=12).group_by("key"):
        broker.publish(f"meters/{key}", *rows.drop("key").to_dicts())
    run.wait(lambda: run.table("forecasts").height >= 4 * 11 * 24 and len(heard) == run.table("events").height > 0)
