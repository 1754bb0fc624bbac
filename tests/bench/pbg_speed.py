"""PyTorch-BigGraph's edges a second, with its own storage and with the plugin on the same disk.

The two train side by side, on a core each, so that a change in the machine's speed hits both. An
epoch's time includes its swaps and its checkpoint.
"""

import contextlib
import re
from datetime import datetime

import h5py
import numpy
from support.pbg import ENTITY, PARTITIONS, Pbg

from bench.peers import Peers
from bench.samples import Samples

ENTITIES, EDGES, EPOCHS = 200_000, 2_400_000, 5

SETTINGS = {
    "relations": [{"name": "all", "lhs": ENTITY, "rhs": ENTITY, "operator": "complex_diagonal"}],
    "dynamic_relations": False,
    "dimension": 100,
    "batch_size": 1000,
    "num_epochs": EPOCHS,
}


def write_graph(folder):
    chance, count = numpy.random.default_rng(0), ENTITIES // PARTITIONS
    for lhs in range(PARTITIONS):
        (folder / f"entity_count_{ENTITY}_{lhs}.txt").write_text(f"{count}\n")
        for rhs in range(PARTITIONS):
            with h5py.File(folder / f"edges_{lhs}_{rhs}.h5", "w") as bucket:
                bucket.attrs["format_version"] = 1
                for column, limit in (("lhs", count), ("rhs", count), ("rel", 1)):
                    bucket[column] = chance.integers(limit, size=EDGES // PARTITIONS**2)


def epoch_seconds(training):
    training.wait()
    marks = re.findall(r"^(\S+ \S+) .*(?:Starting epoch|Exiting)", training.ends().log(), re.M)
    times = [datetime.strptime(mark, "%Y-%m-%d %H:%M:%S,%f") for mark in marks]
    assert len(times) == EPOCHS + 1
    return [(end - start).total_seconds() for start, end in zip(times, times[1:])]


samples = Samples()
with Peers() as peers:
    folder = peers.folder().resolve()
    pbg = Pbg(peers.copyhold("tls").server.connect.resolve(), folder, SETTINGS)
    peers.enter_context(contextlib.closing(pbg))
    write_graph(source := peers.folder())
    pbg.copyhold("put", source, folder / "graph")
    trainings = {}
    for name, root in (("file", str(folder)), ("copyhold", f"copyhold+file://{folder}")):
        graph = {"entity_path": f"{root}/graph", "edge_paths": [f"{root}/graph"]}
        trainings[name] = pbg.start("train", checkpoint_path=f"{root}/{name}", **graph)
    for name, training in trainings.items():
        for seconds in epoch_seconds(training):
            samples.add(f"edges.{name}", EDGES / seconds)
            samples.add(f"epoch_s.{name}", seconds)
samples.print()
