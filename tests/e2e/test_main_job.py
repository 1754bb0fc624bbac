"""Four ranks publish a real model to a real HDFS, across a crash of the server.

With `-s` it prints each command and what it said.
"""

import filecmp
import hashlib
import shutil
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from support.hdfs import Hdfs

SHARES = [
    ["model.safetensors"],
    ["config.json", "generation_config.json"],
    ["tokenizer.json", "tokenizer_config.json"],
    ["vocab.json", "merges.txt"],
]
NAMES = [name for share in SHARES for name in share]


@pytest.fixture
def server_options():
    return "--listen", "127.0.0.1:0"


@pytest.fixture
def model(tmp_path):
    (tmp_path / "model").mkdir()
    for name in NAMES:
        shutil.copyfile(hf_hub_download("distilbert/distilgpt2", name), tmp_path / "model" / name)
    return tmp_path / "model"


def show(words, output):
    print("$", *words)
    print(output, end="")


@pytest.mark.slow
def test_four_ranks_publish_a_model_twice_and_a_fifth_fetches_it(
    copyhold, server, model, tmp_path, monkeypatch
):
    def publish(version):
        ranks = {}
        for rank, share in enumerate(SHARES):
            words = ("publish", series, *(Path("model", name) for name in share))
            words += ("--version", version, "--job", "train", "--rank", rank, "--world", 4)
            ranks[words] = copyhold.start(*words)
        for words, process in ranks.items():
            show(("copyhold", *words, "&"), process.ends().out() + process.err())

    def run(*words):
        output = copyhold(*words).stdout
        show(("copyhold", *words), output)
        return output

    monkeypatch.chdir(tmp_path)
    with Hdfs({"dfs.blocksize": str(128 * 1024 * 1024)}) as hdfs:
        copyhold.env |= hdfs.env
        series = hdfs.hdfs_url("/runs/distilgpt2")
        publish(1)
        server.restart()
        show(("kill -9 $server; copyhold-server --state state &",), "")
        with (model / "config.json").open("a") as config:
            config.write("\n")  # So that the two versions differ.
        publish(2)

        assert run("fetch", series, "fetched") == "2\n"
        assert filecmp.cmpfiles(model, "fetched", NAMES, shallow=False) == (NAMES, [], [])
        assert sorted(path.name for path in Path("fetched").iterdir()) == sorted(NAMES)
        run("versions", series)

        stored = hdfs.blocks("/runs/distilgpt2/v2/model.safetensors")
        assert len(stored["locatedBlocks"]) == 3
        catted = hashlib.sha256(hdfs.shell("-cat", *(f"{series}/v2/{n}" for n in NAMES)).stdout)
        source = hashlib.sha256(b"".join((model / name).read_bytes() for name in NAMES))
        show(("hadoop fs -cat", f"{series}/v2/FILES | sha256sum"), catted.hexdigest() + "\n")
        show(("cat model/FILES | sha256sum",), source.hexdigest() + "\n")
        assert catted.digest() == source.digest()
