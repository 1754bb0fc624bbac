"""freeze_znodes.py FOLDER: moves a copy of that frozen ledger to ZooKeeper, and keeps the znodes.

Run it with PYTHONPATH=tests, after `make test-ha`.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from kazoo.client import KazooClient
from support.admin import run_server
from support.zookeeper import CREDENTIAL, LOOPBACK, Servers, ZooKeeper


def read(client, top, name=""):
    yield name, client.get(top + name)[0].hex()
    for child in sorted(client.get_children(top + name)):
        yield from read(client, top, f"{name}/{child}")


frozen = Path(sys.argv[1])
with tempfile.TemporaryDirectory() as scratch, ZooKeeper([LOOPBACK], Path(scratch)) as zookeeper:
    servers = Servers([LOOPBACK], Path(scratch), zookeeper, more="tls = off")
    shutil.copytree(frozen / "state", servers.connect.parent)
    run_server(*servers.nodes[0].command[1:], "--takeover", "--move-ledger=to-zookeeper")
    client = KazooClient(zookeeper.hosts, auth_data=[("digest", CREDENTIAL)])
    client.start(60)
    znodes = dict(read(client, f"{servers.chroot}/copyhold"))
    client.stop()
(frozen / "znodes.json").write_text(json.dumps(znodes, indent=1) + "\n")
