"""The counts and names of entities and of relation types."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

from torchbiggraph.graph_storages import (
    AbstractEntityStorage,
    AbstractRelationTypeStorage,
    FileEntityStorage,
    FileRelationTypeStorage,
)

from . import _scratch
from ._folder import Folder, imported


class _Dictionaries:
    """For entities, the arguments start with a type and a partition. Otherwise the two agree."""

    _local: ClassVar[Any]

    def __init__(self, url: str) -> None:
        self._folder = Folder(url)
        self._names = self._local("/")

    def prepare(self) -> None:
        """A write makes its own folders."""

    def has_count(self, *key: Any, **named: Any) -> bool:
        return self._folder.has(self._names.get_count_file(*key, **named).name)

    def has_names(self, *key: Any, **named: Any) -> bool:
        return self._folder.has(self._names.get_names_file(*key, **named).name)

    def load_count(self, *key: Any, **named: Any) -> int:
        with self._reader(self._names.get_count_file(*key, **named)) as reader:
            return int(reader.load_count(*key, **named))

    def load_names(self, *key: Any, **named: Any) -> list[str]:
        with self._reader(self._names.get_names_file(*key, **named)) as reader:
            return list(reader.load_names(*key, **named))

    def save_count(self, *arguments: Any, **named: Any) -> None:
        with self._folder.writing() as local:
            self._local(str(local)).save_count(*arguments, **named)

    def save_names(self, *arguments: Any, **named: Any) -> None:
        with self._folder.writing() as local:
            self._local(str(local)).save_names(*arguments, **named)

    @contextlib.contextmanager
    def _reader(self, file: Path) -> Iterator[Any]:
        with _scratch.folder() as local:
            with imported():
                self._folder.download(file.name, local)
            yield self._local(str(local))


class EntityStorage(_Dictionaries, AbstractEntityStorage):
    _local = FileEntityStorage


class RelationTypeStorage(_Dictionaries, AbstractRelationTypeStorage):
    _local = FileRelationTypeStorage
