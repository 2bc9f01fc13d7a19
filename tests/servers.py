"""Real servers for the tests to start, stop and start again."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress

from tests.support import wait_for

CREDENTIALS = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "not-a-secret"}
MAKE_BUCKET = """
import boto3, sys
client = boto3.client("s3", endpoint_url=sys.argv[1])
if not client.list_buckets()["Buckets"]:
    client.create_bucket(Bucket=sys.argv[2])
client.put_object(Bucket=sys.argv[2], Key="ready", Body=bytes(10_000))
"""


def free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in held]


class Server:
    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
        self.process = subprocess.Popen(self.command, start_new_session=True, **quiet)
        wait_for(self.answers, self.process)

    def signal(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def kill(self):
        self.signal(signal.SIGKILL)
        self.process.wait()


class Seaweed(Server):
    """SeaweedFS, with one bucket. `enter` is a command that leads into a test host."""

    bucket = "tests"

    def __init__(self, folder, ip="127.0.0.1", enter=()):
        keys = dict(zip(("accessKey", "secretKey"), CREDENTIALS.values(), strict=True))
        user = {"name": "tester", "credentials": [keys], "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
        parts = ("s3", "master", "volume", "filer")
        ports = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
        options = dict(zip(ports, free_ports(len(ports)), strict=True)) | {
            "ip": ip,
            "dir": ".",
            "s3.config": "s3.json",
            "s3.port.iceberg": 0,
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 256,
            "volume.max": 100,
        }
        self.endpoint, self._enter = f"http://{ip}:{options['s3.port']}", list(enter)
        self.environment = CREDENTIALS | {"AWS_ENDPOINT_URL": self.endpoint}
        flags = [f"-{name}={value}" for name, value in options.items()]
        self.command = [*(enter or ["env", "-C", folder]), "weed", "server", "-s3", *flags]

    def answers(self):
        credentials = [f"{name}={value}" for name, value in CREDENTIALS.items()]
        script = [sys.executable, "-c", MAKE_BUCKET, self.endpoint, self.bucket]
        command = [*self._enter, "env", *credentials, *script]
        return subprocess.run(command, capture_output=True).returncode == 0


class Mlflow(Server):
    def __init__(self, folder):
        (self.port,) = free_ports(1)
        self.uri = f"http://127.0.0.1:{self.port}"
        script = (
            "import pathlib, sys; from curriculum_search.tracking.backend import mlflow_server\n"
            "uri, folder = f'sqlite:///{sys.argv[1]}/server.db', pathlib.Path(sys.argv[1])\n"
            "with mlflow_server(uri, folder, int(sys.argv[2])) as server: server.wait()"
        )
        self.command = [sys.executable, "-c", script, folder, str(self.port)]

    def answers(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def kill(self):
        """The port is a child's, which outlives it a little and could pass for the next server."""
        super().kill()
        wait_for(lambda: not self.answers())
