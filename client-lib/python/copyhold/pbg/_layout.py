"""The names in a checkpoint folder.

Embeddings and models lie where PBG puts them, and the series' pointer is PBG's version file, so
the folder is an ordinary checkpoint. The three text files that PBG rewrites cannot belong to a
version there. Each version has its own in v<N>/, which a fetch puts beside the rest.
"""

from __future__ import annotations

from typing import Any

from torchbiggraph.checkpoint_storage import FileCheckpointStorage

_NAMES = FileCheckpointStorage("/")

POINTER: str = _NAMES.get_version_file().name
CONFIG: str = _NAMES.get_config_file().name
STATS: str = _NAMES.get_stats_file().name


def partition_name(version: int, entity: str, partition: int) -> str:
    return str(_NAMES.get_entity_partition_file(version, entity, partition).name)


def model_name(version: int) -> str:
    return str(_NAMES.get_model_file(version).name)


def snapshot_name(epoch: int) -> str:
    return str(_NAMES.get_snapshot_path(epoch).name)


def partition_counts(config: dict[str, Any]) -> dict[str, int]:
    """By entity type. PBG need not save a type that is in no relation."""
    used = {relation[side] for relation in config["relations"] for side in ("lhs", "rhs")}
    return {name: config["entities"][name]["num_partitions"] for name in sorted(used)}


def implied_names(config: dict[str, Any], version: int) -> list[str]:
    return [model_name(version)] + [
        partition_name(version, entity, partition)
        for entity, count in partition_counts(config).items()
        for partition in range(count)
    ]
