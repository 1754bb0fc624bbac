"""Resumes from a series, takes one step and saves. Prints the step that it found."""

import sys

import torch
import torch.distributed.checkpoint as dcp

import copyhold.torch

url = sys.argv[1]
state = {"weights": torch.zeros(5_000_000)}
step = copyhold.torch.load(state, f"{url}/run") or 0
assert torch.equal(state["weights"], torch.full((5_000_000,), float(step)))
print(step, flush=True)
state["weights"] += 1
copyhold.torch.save(state, f"{url}/run", step + 1, keep=1)

# torch's own functions, by way of fsspec.
dcp.save(state, checkpoint_id=f"copyhold+{url}/plain-{step}")
loaded = {"weights": torch.zeros(5_000_000)}
dcp.load(loaded, checkpoint_id=f"copyhold+{url}/plain-{step}")
assert torch.equal(loaded["weights"], state["weights"])
