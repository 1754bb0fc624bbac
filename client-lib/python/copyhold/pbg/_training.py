"""A process's part in a training: its rank in a job, and the draft that the ranks share.

The job is named after the folder. So the server refuses a second training while the first lives,
lets it in at once if the first has died, and takes no more files from a rank that the first left.
"""

from __future__ import annotations

import hashlib
import weakref
from collections.abc import Iterable
from typing import Any

import torch.distributed

from .._drafts import Draft, draft
from .._jobs import Job, join
from .._reports import report
from .._session import resolve
from .._versions import current
from ..errors import AbsentError, ConfigError, ConflictError
from . import _settings
from ._folder import Folder
from ._layout import POINTER

_LONGEST_NAME_BYTES = 200

_trainings: weakref.WeakValueDictionary[str, Training] = weakref.WeakValueDictionary()


def _job_name(folder: Folder) -> str:
    name = f"pbg {resolve(folder.url, session=folder.session)}"
    if len(name.encode()) > _LONGEST_NAME_BYTES or not name.isprintable():
        return f"pbg {hashlib.sha256(name.encode()).hexdigest()}"
    return name


def _place(config: dict[str, Any], is_helper: bool) -> tuple[int, int]:
    """The rank and the world size. Of all PBG's processes, the trainers come first in torch."""
    machines = config.get("num_machines", 1)
    if machines > 1 and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), machines
    if config.get("background_io"):  # The saves are made by a second process.
        return int(is_helper), 2
    return 0, 1


def _ranks_of(job: Job) -> set[int]:
    """Those that have ever joined its attempt."""
    jobs = report("jobs", job=job.name, session=job.session)["jobs"]
    attempts = (each for each in jobs if each["attempt"] == job.attempt)
    return {job.rank, *(member["rank"] for each in attempts for member in each["ranks"])}


class Training:
    """Lasts until it is no longer referred to, or this process starts another in its folder."""

    def __init__(self, folder: Folder, config: dict[str, Any], *, is_helper: bool) -> None:
        self._folder = folder
        self._keep = _settings.keep()
        self._draft: Draft | None = None
        name = _job_name(folder)
        if earlier := _trainings.pop(name, None):
            earlier._job._abandon()
        self._job: Job = self._join(name, *_place(config, is_helper))
        weakref.finalize(self, self._job._abandon)
        _trainings[name] = self

    @property
    def is_alone(self) -> bool:
        return self._job.world == 1

    def draft(self, version: int) -> Draft:
        self._job.check()
        if self._draft and self._draft.version == version:
            return self._draft
        if self._draft:
            self._draft.close()
        self._check_follows_current(version)
        self._draft = draft(self._folder.url, version, job=self._job, pointer=POINTER)
        return self._draft

    def publish(self, version: int, expected: Iterable[str]) -> None:
        finished = self.draft(version)
        finished.expected, finished.keep = expected, self._keep
        finished.switch()

    def _join(self, name: str, rank: int, world: int) -> Job:
        session = self._folder.session
        try:
            job = join(name, rank=rank, world=world, restart=0, session=session)
        except ConflictError as error:
            holder = str(error).rpartition("; ")[0] or error
            raise ConflictError(
                f"another training is using {self._folder.url}: {holder}; stop that one, or give "
                "this one another checkpoint_path"
            ) from None
        # Rank 0 joins before PBG lets another save, so any that it finds is of an earlier training.
        joined = _ranks_of(job)
        if rank == 0 and joined != {0}:
            job.leave("a new training has started in its folder")
            return self._join(name, rank, world)
        if 0 not in joined:
            job._abandon()
            raise ConfigError(
                f"rank {rank} is training in {self._folder.url}, and rank 0 is not; unless that "
                "has died, give all ranks the same checkpoint_path and the same connect file"
            )
        return job

    def _check_follows_current(self, version: int) -> None:
        try:
            found = current(self._folder.url, session=self._folder.session)
        except AbsentError:
            return
        if found != version - 1:
            raise ConflictError(
                f"this rank is training on version {version - 1} of {self._folder.url}, which has "
                f"since been switched to {found}; start all ranks again"
            )
