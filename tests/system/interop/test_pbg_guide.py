"""The guide's page on PyTorch-BigGraph, as written, on the newest torch and under SLURM."""

import re

import pytest
from support.cluster import ROOT
from support.pbg import SETTINGS, SMALL_BUCKETS, plant_edges

PAGE = (ROOT / "docs/guide/pbg.md").read_text()


def example(needs, folder):
    """With a folder in the place of HDFS, which the two hosts cannot reach."""
    text = re.search(f"# Needs {needs}\n(.*?)```", PAGE, re.S)[1]
    return text.replace("hdfs:///user/me", f"file://{folder}")


@pytest.mark.exhaustive
def test_the_page_works_as_written(site, tmp_path):
    (store := tmp_path / "store").mkdir()
    config = example("PyTorch-BigGraph, and HDFS, S3 or SFTP.", store)
    config = config.replace("# The rest is as before.", f"**{SETTINGS}")
    (tmp_path / "config.py").write_text(config + SMALL_BUCKETS)
    plant_edges(tmp_path / "edges.tsv", 4000)
    output = site.sbatch("-N2", example("PyTorch-BigGraph, SLURM and HDFS.", store))
    assert re.search(r"Stats: .*\bmrr: ", output)
    assert site(f"copyhold current {store}/water/model").stdout == "1\n"
