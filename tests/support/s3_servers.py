"""Real S3 servers on loopback: SeaweedFS, and Ceph's gateway on a cluster of one OSD in memory.

Their ports are fixed, so they run in a network namespace of their own: see tests/on-loopback.
"""

import contextlib
import json
import os
import socket
import subprocess
import urllib.request
import uuid
from pathlib import Path

import boto3
import botocore.config
import botocore.exceptions

from support.cluster import wait_until

KEY, SECRET = "copyhold-test", "secret/of+the=tests"
READER_KEY, READER_SECRET = "copyhold-reader", "secret-of-the-reader"
BUCKET = "copyhold-tests"
DOMAIN = "s3.localhost"  # libcurl takes every name under localhost for loopback.

# Nothing may ask a metadata service, or read the configuration of whoever runs the tests.
SEALED_OFF = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}


def seal_off():
    assert [name for _, name in socket.if_nameindex() if name.startswith("e")] == [], (
        "the S3 tests run only under tests/on-loopback"
    )
    for name in list(os.environ):
        if name.startswith("AWS_") or name.lower().endswith("_proxy"):
            del os.environ[name]
    os.environ.update(SEALED_OFF)


class S3Server:
    """All its state is in `home`, so each of pytest's workers can have one of these."""

    port = 0

    def __init__(self, home):
        self.home = Path(home)
        self.url = f"http://127.0.0.1:{self.port}"
        self.env = SEALED_OFF | {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
        }
        self.client = self.connect(KEY, SECRET)
        self.processes = []

    def connect(self, key, secret):
        config = botocore.config.Config(signature_version="s3v4", retries={"max_attempts": 1})
        return boto3.session.Session(key, secret, region_name="us-east-1").client(
            "s3", endpoint_url=self.url, config=config
        )

    def spawn(self, *command):
        with (self.home / "log").open("a") as log:
            self.processes.append(
                subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, cwd=self.home)
            )

    def admit_reader(self):
        """Lets READER_KEY read BUCKET, where its identity does not say so."""

    def is_ready(self):
        assert all(each.poll() is None for each in self.processes), (self.home / "log").read_text()
        with contextlib.suppress(
            botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError
        ):
            if not self.client.list_buckets().get("Buckets"):
                self.client.create_bucket(Bucket=BUCKET)
            self.admit_reader()
            self.client.put_object(Bucket=BUCKET, Key="ready", Body=bytes(100_000))
            return True
        return False

    def __enter__(self):
        try:
            self.start()
            wait_until(self.is_ready, "the S3 server", timeout=240)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in reversed(self.processes):
            process.kill()
            process.wait()

    def collect_garbage(self):
        """Really frees whatever the server believes that no object needs."""


class SeaweedFs(S3Server):
    port = 8333

    def start(self):
        def identity(key, secret, *actions):
            credentials = [{"accessKey": key, "secretKey": secret}]
            return {"name": key, "credentials": credentials, "actions": actions}

        identities = [
            identity(KEY, SECRET, "Admin", "Read", "List", "Write", "Tagging"),
            identity(READER_KEY, READER_SECRET, "Read", "List"),
        ]
        (self.home / "identities.json").write_text(json.dumps({"identities": identities}))
        self.spawn(
            Path(os.environ["COPYHOLD_SEAWEEDFS"]) / "bin" / "weed",
            *("server", "-filer", "-s3", f"-dir={self.home}", "-master.telemetry=false"),
            *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-s3.port={self.port}"),
            *("-s3.port.iceberg=0", "-s3.config=identities.json", f"-s3.domainName={DOMAIN}"),
            f"-filer.localSocket={self.home}/filer.sock",
            f"-s3.localSocket={self.home}/s3.sock",
            *("-volume.max=200", "-master.volumeSizeLimitMB=1024", "-volume.minFreeSpace=0"),
        )

    def is_ready(self):
        """A new master makes one volume, and then none for 15 s. Meanwhile a write can hang."""
        if not super().is_ready():
            return False
        with urllib.request.urlopen("http://127.0.0.1:9333/dir/status") as reply:
            layouts = json.load(reply)["Topology"]["Layouts"]
        return any(x["collection"] == BUCKET and len(x["writables"] or []) > 1 for x in layouts)


class Ceph(S3Server):
    port = 7480
    MONITOR = "[v2:127.0.0.1:3300]"

    def run(self, program, *words):
        command = [program, "-c", self.home / "ceph.conf", *words]
        done = subprocess.run(command, capture_output=True, text=True, timeout=240)
        assert done.returncode == 0, done.stderr

    def start(self):
        fsid, osd = str(uuid.uuid4()), str(uuid.uuid4())
        settings = {
            "fsid": fsid,
            "mon host": self.MONITOR,
            "public addr": "127.0.0.1",
            "cluster addr": "127.0.0.1",
            "ms bind msgr1": "false",
            "ms mon client mode": "crc",  # Or the gateway never connects.
            **{f"auth {whom} required": "none" for whom in ("cluster", "service", "client")},
            "osd pool default size": 1,
            "osd pool default pg num": 1,
            "osd pool default pg autoscale mode": "off",
            "osd crush chooseleaf type": 0,
            "osd objectstore": "memstore",
            "memstore device bytes": 8 << 30,
            "mon data avail crit": 0,
            "mon data": self.home / "mon",
            "osd data": self.home / "osd",
            "run dir": self.home,
            "crash dir": self.home,
            "admin socket": '""',
            "log file": self.home / "$name.log",
            "mon cluster log file": os.devnull,
            "rgw frontends": f"beast endpoint=127.0.0.1:{self.port}",
            "rgw dns name": DOMAIN,
            "rgw gc max objs": 1,
        }
        lines = ["[global]", *(f"{name} = {value}" for name, value in settings.items())]
        (self.home / "ceph.conf").write_text("\n".join(lines) + "\n")
        (self.home / "osd").mkdir()
        monmap = self.home / "monmap"
        self.run("monmaptool", "--create", "--addv", "a", self.MONITOR, "--fsid", fsid, monmap)
        self.run("ceph-mon", "--mkfs", "-i", "a", "--monmap", monmap)
        self.spawn("ceph-mon", "-c", "ceph.conf", "-f", "-i", "a")
        self.run("ceph", "osd", "new", osd)
        self.run("ceph-osd", "--mkfs", "-i", "0", "--osd-uuid", osd)
        self.spawn("ceph-osd", "-c", "ceph.conf", "-f", "-i", "0")
        for key, secret in (KEY, SECRET), (READER_KEY, READER_SECRET):
            names = f"--uid={key}", f"--display-name={key}", f"--access-key={key}"
            self.run("radosgw-admin", "user", "create", *names, f"--secret={secret}")
        # No manager runs, and telemetry is one of its modules.
        self.spawn("radosgw", "-c", "ceph.conf", "-f")

    def admit_reader(self):
        grant = {
            "Effect": "Allow",
            "Principal": {"AWS": [f"arn:aws:iam:::user/{READER_KEY}"]},
            "Action": ["s3:GetObject", "s3:ListBucket"],
            "Resource": [f"arn:aws:s3:::{BUCKET}", f"arn:aws:s3:::{BUCKET}/*"],
        }
        policy = json.dumps({"Version": "2012-10-17", "Statement": [grant]})
        self.client.put_bucket_policy(Bucket=BUCKET, Policy=policy)

    def collect_garbage(self):
        self.run("radosgw-admin", "gc", "process", "--include-all")


SERVERS = {"seaweedfs": SeaweedFs, "ceph": Ceph}
