"""Real trainers. Some are killed while they save, after a commit and before its upload shows."""

import contextlib
import os
from pathlib import Path

import pytest
from support.binding import BINDING_ENV
from support.cluster import BUILD, wait_until
from support.pbg import Pbg, kill, mrr_of, names_of, plant_edges
from support.trees import make_file


@pytest.fixture
def server_options(tmp_path):
    return "--config", make_file(tmp_path / "server.conf", "default_ttl = 3s")


def await_no_leases(copyhold):
    wait_until(lambda: not copyhold.json("leases")["leases"], "the leases of the dead to end")


@pytest.fixture
def train(copyhold, store, proxy, tmp_path):
    search_path = f"{BINDING_ENV['PYTHONPATH']}:{BUILD / 'installed'}"
    env = BINDING_ENV | proxy.env | {"PYTHONPATH": search_path}
    env |= {"HF_HUB_OFFLINE": "1", "JAX_PLATFORMS": "cpu"}
    python = Path(os.environ["COPYHOLD_FRAMEWORKS"]) / "bin" / "python"

    def start(trainer="torch_trainer.py", *words):
        script = Path(__file__).with_name(trainer)
        return copyhold.start(script, store.url(), *words, program=python, env=env, cwd=tmp_path)

    return start


@pytest.mark.exhaustive
def test_lightning_async_save_and_folders_save_and_resume(store, train):
    train("helpers_trainer.py").ends()
    assert store.names() == ["by-url", "folders", "lightning", "torch"]
    assert (store.names("lightning"), store.uploads()) == ([".copyhold", "CURRENT", "v4"], {})


@pytest.mark.exhaustive
@pytest.mark.parametrize("framework", ["keras", "orbax", "transformers"])
def test_the_other_frameworks_save_and_resume(store, train, framework):
    train("framework_trainer.py", framework).ends()
    assert (store.names(), store.uploads()) == ([".copyhold", "CURRENT", "v4"], {})


def test_a_torch_checkpoint_survives_a_killed_writer(copyhold, store, proxy, train):
    assert train().ends().out() == "0\n"
    held = proxy.hold("complete", ".distcp")
    killed = train()
    held.arrives()
    kill(killed)
    await_no_leases(copyhold)
    assert train().ends().out() == "1\n"
    held.deliver()
    copyhold("gc", store.url("run"))
    assert (store.names("run"), store.uploads()) == ([".copyhold", "CURRENT", "v2"], {})
    store.server.collect_garbage()
    copyhold("verify", "--sealed", store.url())


def test_a_pbg_run_survives_a_killed_writer(copyhold, server, store, proxy, tmp_path):
    url = f"copyhold+{store.url()}"
    settings = {"entity_path": f"{url}/graph", "edge_paths": [f"{url}/graph/edges"]}
    settings |= {"checkpoint_path": f"{url}/model", "num_epochs": 2}
    env = store.env | proxy.env | {"COPYHOLD_PBG_TTL": "3s"}
    with contextlib.closing(Pbg(server.connect, tmp_path, settings, env)) as pbg:
        pbg.import_edges(plant_edges(tmp_path / "edges", 16000))
        held = proxy.hold("complete", "model.v2.h5")
        killed = pbg.start("train")
        held.arrives()
        kill(killed)
        await_no_leases(copyhold)
        assert "epoch 1 / 2" not in pbg.run("train").log()
        held.deliver()
        store.server.collect_garbage()
        assert mrr_of(pbg.start("eval")) > 0.1  # By chance it is 0.02.
    copyhold("gc", store.url("model"))
    assert (store.names("model"), store.uploads()) == ([".copyhold", *names_of(2), "v2"], {})
