"""Runs crowd.c, built with ThreadSanitizer, while its server is killed and restarted."""

import subprocess

import pytest
from support.cluster import BUILD

RESTARTS = 5


@pytest.mark.parametrize("server_options", [(), ("--listen", "127.0.0.1:0")], ids=["unix", "tls"])
def test_threads_share_a_session_without_a_race(copyhold, server, tmp_path):
    # Older sanitizers cannot start under the wide address randomisation of newer kernels.
    crowd = copyhold.start(
        "--addr-no-randomize",
        BUILD / "tests" / "crowd",
        tmp_path,
        program="setarch",
        stdin=subprocess.PIPE,
        env={"TSAN_OPTIONS": "halt_on_error=1"},
    )
    for restart in range(1, RESTARTS + 1):
        crowd.says(f"round {3 * restart}\n")
        server.restart()
    crowd.stdin.close()
    assert crowd.ends().err() == ""
