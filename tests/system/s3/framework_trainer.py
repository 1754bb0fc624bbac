"""Trains to step 2, and then from a new folder to step 4. A weight falls by one in each step.

Usage: framework_trainer.py URL keras|orbax|transformers. Each function returns the step that it
resumed from, and the weight at the end.
"""

import sys

url, framework = sys.argv[1:]


def with_keras(steps, folder):
    import optree  # noqa: F401  Before TensorFlow, as in interop/programs/keras_trainer.py.
    import tensorflow

    import copyhold.keras

    keras, zero = tensorflow.keras, tensorflow.zeros((1, 1))
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(1.0), lambda _, output: output)
    publisher = copyhold.keras.Publish(url, folder, keep=1)
    start = publisher.restore(model)
    model.fit(zero, zero, epochs=steps, initial_epoch=start, callbacks=[publisher], verbose=0)
    return start, model.layers[-1].bias.numpy().item()


def with_orbax(steps, folder):
    import jax

    import copyhold.orbax

    state = {"weight": jax.numpy.zeros(1)}
    start, state = copyhold.orbax.restore(state, url, folder) or (0, state)
    state["weight"] -= steps - start
    copyhold.orbax.save(state, url, steps, folder, keep=1)
    return start, state["weight"].item()


def with_transformers(steps, folder):
    import torch
    from transformers import Trainer, TrainingArguments

    import copyhold.transformers

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(1))
            self.steps = 0

        def forward(self, labels):
            self.steps += 1
            return {"loss": self.weight.sum()}

    plain = {"optim": "sgd", "learning_rate": 1, "lr_scheduler_type": "constant"}
    arguments = TrainingArguments(
        folder, use_cpu=True, max_steps=steps, max_grad_norm=0, report_to="none", **plain
    )
    model, publisher = Model(), copyhold.transformers.Publish(url, keep=1)
    trainer = Trainer(model, arguments, train_dataset=[{"labels": 0}] * 32, callbacks=[publisher])
    trainer.train(resume_from_checkpoint=publisher.restore(folder))
    return steps - model.steps, model.weight.item()


train = {"keras": with_keras, "orbax": with_orbax, "transformers": with_transformers}[framework]
for steps in (2, 4):
    assert train(steps, f"scratch-{steps}") == (steps - 2, -steps)
