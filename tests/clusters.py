"""A real Ray cluster of two nodes and a real S3-compatible server on loopback, for the tests and the benchmarks."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
from servers import PASSWORD, USER, Server, eventually, free_port

from headwater.core.bucket import path_of

WEED = Path(__file__).parents[1] / ".tools/seaweedfs/bin/weed"
ON_LOOPBACK = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": uuid.uuid4().hex,
}
NODES = """
import sys
from ray.cluster_utils import Cluster
from headwater.cluster.connection import without_usage_reporter

cluster = Cluster()
for line in sys.stdin:
    own = {"temp_dir": sys.argv[1], "include_dashboard": False} if cluster.head_node is None else {}
    with without_usage_reporter():
        node = cluster.add_node(False, num_cpus=int(line), object_store_memory=10**8, **own)
    print(cluster.address, *(info.process.pid for infos in node.all_processes.values() for info in infos), flush=True)
"""


class Seaweed(Server):
    def __init__(self):
        super().__init__()
        keys = [{"accessKey": USER, "secretKey": PASSWORD}]
        (self.folder / "s3.json").write_text(
            json.dumps({"identities": [{"name": USER, "credentials": keys, "actions": ["Admin", "Read", "Write"]}]})
        )
        ports = {f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer") for kind in ("", ".grpc")}
        ports |= {"s3.port": self.port, "s3.port.grpc": free_port(), "s3.port.iceberg": 0}
        self.command = [WEED, "server", "-dir=.", "-ip=127.0.0.1", "-s3", "-s3.config=s3.json"]
        self.command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=1000", "-volume.max=100"]
        self.command += ["-master.raftHashicorp", *(f"-{name}={port}" for name, port in ports.items())]
        self.command += [f"-{part}.localSocket={self.folder}/{part}.sock" for part in ("filer", "s3")]
        self._filer = f"http://127.0.0.1:{ports['filer.port']}"
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": USER,
            "AWS_SECRET_ACCESS_KEY": PASSWORD,
            "AWS_REGION": "us-east-1",
        }

    def start(self):
        super().start()
        eventually(
            lambda: httpx.post(f"{self._filer}/buckets/tests/first", files={"file": b"1"}, timeout=60).is_success
        )

    def folder_in_it(self):
        return path_of(f"s3://tests/{uuid.uuid4().hex[:8]}")


class Ray:
    """The environment must have `ON_LOOPBACK`. A node is a list of processes."""

    def __init__(self, cores=4):
        """Of each node, as Ray counts them."""
        self.folder, self.cores = Path(tempfile.mkdtemp(prefix="ray-")), cores
        # Ray would start a process for each core at once, which no task of ours could use.
        own = {"RAY_enable_worker_prestart": "0", "PYTHONPATH": str(Path(__file__).parent)}
        own["RAY_TMPDIR"] = str(self.folder)  # where it notes its address
        (self.folder / "ray").mkdir()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        self._starter = psutil.Popen([sys.executable, "-c", NODES, self.folder], env=os.environ | own, **pipes)

    def __enter__(self):
        self.head, self.second = self._start(), self._start()
        return self

    def __exit__(self, *_):
        self.kill([self._starter])
        shutil.rmtree(self.folder, ignore_errors=True)

    def add_second(self):
        self.second = self._start()

    def kill(self, node):
        """With all its processes, as a power cut would."""
        for process in self.processes(node):
            with suppress(psutil.Error):
                process.kill()

    def processes(self, node):
        return [own for process in node if process.is_running() for own in (process, *process.children(recursive=True))]

    def workers(self, node=None):
        """The processes of live runs' actors."""
        found = []
        for process in self.processes(node or self.head + self.second):
            with suppress(psutil.Error):
                found += [process] * "".join(process.cmdline()).startswith("ray::Worker")
        return found

    def _start(self):
        print(self.cores, file=self._starter.stdin)
        self.address, *numbers = self._starter.stdout.readline().split()
        return [psutil.Process(int(number)) for number in numbers]
