"""What the parts that upload to HDFS share."""

import os
import subprocess
import time

from support.cluster import BUILD

MIB = 1024 * 1024
COPYHOLD = BUILD / "bin" / "copyhold"


def random_file(path, mib):
    block = os.urandom(MIB)
    with path.open("wb") as file:
        for _ in range(mib):
            file.write(block)
        os.fsync(file.fileno())
    return path


def seconds_to_upload(hdfs, source, *command):
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    took = time.perf_counter() - start
    assert hdfs.size("/bench/file") == source.stat().st_size
    hdfs.delete("/bench/file")
    os.sync()
    return took
