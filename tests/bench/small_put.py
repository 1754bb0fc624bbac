"""Seconds for the whole command to put 10 MiB on a real HDFS.

Hadoop's own script starts Java with its defaults. That of the tests is tuned to start fast.
"""

import os
from functools import partial

from support.hdfs import Hdfs
from support.hdfs_install import class_path, client_jars, java_tool

from bench.peers import Peers
from bench.samples import Samples
from bench.uploads import COPYHOLD, MIB, random_file, seconds_to_upload

samples = Samples()
with Peers() as peers, Hdfs({"dfs.blocksize": str(128 * MIB)}) as hdfs:
    os.environ.update(hdfs.env, COPYHOLD_CONNECT=str(peers.copyhold("tls").server.connect))
    hdfs.mkdir("/bench")
    source, url = random_file(peers.folder() / "small", 10), hdfs.hdfs_url("/bench/file")
    java = java_tool("java"), "-cp", class_path([*client_jars(), hdfs.conf_dir])
    commands = {
        "copyhold": (COPYHOLD, "put"),
        "hadoop_fs": (*java, "org.apache.hadoop.fs.FsShell", "-put"),
        "hadoop_fs_tuned": ("hadoop", "fs", "-put"),
    }
    samples.interleave(
        {
            f"put_10mib_s.{name}": partial(seconds_to_upload, hdfs, source, *command, source, url)
            for name, command in commands.items()
        }
    )
samples.print()
