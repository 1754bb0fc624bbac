"""A W&B run in each of the chosen ranks, grouped by job. Needs no server."""

from __future__ import annotations

import os
from typing import Any

import wandb

from ._jobs import detect_launcher, should_log


def init(choice: str | None = None, **arguments: Any) -> Any:
    """wandb.init(), with the job as the group and "-rank<N>" after the name.

    `choice` is as for copyhold.should_log(). The other ranks get a run that records nothing.
    """
    if not should_log(choice):
        return wandb.init(**{**arguments, "mode": "disabled"})
    launch = detect_launcher()
    ending = f"-rank{launch.rank}"

    def given(argument: str, variable: str) -> str | None:
        return arguments.get(argument) or os.environ.get(variable)

    def of_this_rank(value: str) -> str:
        return value.removesuffix(ending) + ending  # `copyhold exec` may have added it.

    arguments["group"] = given("group", "WANDB_RUN_GROUP") or launch.job
    arguments["name"] = of_this_rank(given("name", "WANDB_NAME") or launch.job or "run")
    if launch.rank and (run_id := given("id", "WANDB_RUN_ID")):
        arguments["id"] = of_this_rank(run_id)  # Two runs with one id overwrite each other.
    return wandb.init(**arguments)
