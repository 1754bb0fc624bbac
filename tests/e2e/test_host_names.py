"""A host whose own name does not resolve, with a name server that notes every question."""

import json
import os
import sys

import pytest

NAME = "nowhere.invalid"

# Runs its arguments, answers "no such name" meanwhile, and notes each name in the file "asked".
NAME_SERVER = """
import socket, subprocess, sys, threading

def answer(port, log):
    while True:
        query, asker = port.recvfrom(512)
        labels, at = [], 12
        while query[at]:
            labels.append(query[at + 1 : at + 1 + query[at]].decode())
            at += 1 + query[at]
        print(".".join(labels), file=log, flush=True)
        port.sendto(query[:2] + b"\\x81\\x83" + query[4:], asker)

port = socket.socket(type=socket.SOCK_DGRAM)
port.bind(("127.0.0.1", 53))
threading.Thread(target=answer, args=(port, open("asked", "w")), daemon=True).start()
sys.exit(subprocess.call(sys.argv[1:]))
"""

# Loopback is the only network, so no question can leave. Without /etc/hosts, all go to our server.
HOST = f"""
hostname {NAME}
ip link set lo up
echo 'nameserver 127.0.0.1' >resolv.conf && mount --bind resolv.conf /etc/resolv.conf
echo 'hosts: dns' >nsswitch.conf && mount --bind nsswitch.conf /etc/nsswitch.conf
! test -d /var/run/nscd || mount -t tmpfs none /var/run/nscd
exec "$@"
"""

JOB = """
copyhold-server --state state --listen "$0" & trap "kill $!" EXIT
while kill -0 $! && ! test -e state/connect; do sleep 0.01; done
grep -v unix: state/connect >connect
export COPYHOLD_CONNECT=connect
copyhold exec -- copyhold lock checkpoint -- copyhold leases --json
! getent hosts 127.0.0.2
"""


@pytest.mark.parametrize("address", ["[::1]:0", "[::]:0", "0.0.0.0:0"])
def test_a_job_runs_with_no_reverse_lookup(copyhold, tmp_path, address):
    user = [] if os.geteuid() == 0 else ["--map-root-user"]
    host = *user, "--net", "--uts", "--mount", "sh", "-ec", HOST, "sh"
    job = sys.executable, "-c", NAME_SERVER, "sh", "-ec", JOB, address
    result = copyhold(*host, *job, program="unshare", cwd=tmp_path)

    (lease,) = json.loads(result.stdout)["leases"]
    assert NAME in json.dumps(lease)
    asked = (tmp_path / "asked").read_text().split()
    # That one is getent's, and shows that a reverse lookup would have been noted.
    assert {name for name in asked if name.endswith(".arpa")} == {"2.0.0.127.in-addr.arpa"}
