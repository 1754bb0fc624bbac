"""Saves and resumes through the other helpers. Fails unless each finds what it saved."""

import sys
from pathlib import Path

import lightning.pytorch as lightning
import torch

import copyhold.folders
import copyhold.lightning
import copyhold.torch

url = sys.argv[1]


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))
        self.steps = 0

    def training_step(self, *_):
        self.steps += 1
        return self.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1)


def fit(steps, callback, resume):
    """Returns how many steps this run took, and the weight, which falls by one in each."""
    trainer = lightning.Trainer(
        accelerator="cpu", max_steps=steps, callbacks=[callback], logger=False
    )
    model = Model()
    trainer.fit(model, torch.utils.data.DataLoader(range(2)), ckpt_path=resume)
    return model.steps, model.weight.item()


for steps in (2, 4):
    saver = lightning.callbacks.ModelCheckpoint(f"copyhold+{url}/by-url", save_last=True)
    assert fit(steps, saver, "last") == (2, -steps)
    publisher = copyhold.lightning.Publish(f"{url}/lightning", f"scratch-{steps}", keep=1)
    assert fit(steps, publisher, publisher.restore()) == (2, -steps)

copyhold.torch.async_save({"weights": torch.ones(5_000_000)}, f"{url}/torch", 1).result()
state = {"weights": torch.zeros(5_000_000)}
assert copyhold.torch.load(state, f"{url}/torch") == 1 and state["weights"].all()

Path("out").mkdir()
Path("out/model.bin").write_text("weights")
copyhold.folders.publish(f"{url}/folders", 500, "out")
assert copyhold.folders.restore(f"{url}/folders", "restored") == (500, "restored")
assert Path("restored/model.bin").read_text() == "weights"
