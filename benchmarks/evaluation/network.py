"""A small convolutional network, the yardstick that sees the pixels."""

import jax
import numpy as np
from jax.example_libraries import optimizers, stax

STEPS, BATCH = 600, 64


def class_scores(images, y, new, seed):
    """Two 3 x 3 convolutions of stride 2, with 16 and 32 channels, and a linear layer, trained by Adam."""
    convolutions = [
        layer for size in (16, 32) for layer in (stax.Conv(size, (3, 3), (2, 2), "SAME"), stax.Relu)
    ]
    init, apply = stax.serial(*convolutions, stax.Flatten, stax.Dense(y.max() + 1), stax.LogSoftmax)
    start, update, parameters = optimizers.adam(3e-3)

    @jax.jit
    def step(i, state, batch, labels):
        gradient = jax.grad(lambda p: -apply(p, batch[..., None])[np.arange(BATCH), labels].mean())
        return update(i, gradient(parameters(state)), state)

    state = start(jax.jit(lambda key: init(key, (1, *images.shape[1:], 1))[1])(jax.random.key(seed)))
    for i, rows in enumerate(np.random.default_rng(seed).integers(len(y), size=(STEPS, BATCH))):
        state = step(i, state, images[rows], y[rows])
    return np.asarray(apply(parameters(state), new[..., None]))
