"""The equations as plain NumPy loops. They take complex numbers, for complex-step gradients."""

import itertools
import math

import jax
import numpy as np

from jts import nn


def draw_model(kind, *sizes, **options):
    """A model with every parameter random, so that no zero or one can hide a mistake."""
    generator = np.random.default_rng(0)
    shapes = jax.eval_shape(lambda: kind(*sizes, **options, key=jax.random.key(0)))
    scale = shapes.cell.channels**-0.5
    return jax.tree.map(lambda x: generator.normal(0, scale, x.shape).astype(x.dtype), shapes)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def standardize(x, over=-1):
    centred = x - x.mean(over, keepdims=True)
    return centred / np.sqrt((centred**2).mean(over, keepdims=True) + 1e-5)


def run_tensorized(model, xs, norm_over=-1):
    cell = model.cell
    size, channels, axes = cell.tensor_size, cell.channels, cell.ndim - 1
    radius = cell.kernel_size // 2
    delay = math.ceil(size / radius) - 1
    locations = list(itertools.product(range(size), repeat=axes))
    taps = list(itertools.product(range(cell.kernel_size), repeat=axes))

    def norm(x):
        return standardize(x, norm_over) * cell.norm.gain + cell.norm.bias if cell.norm else x

    dtype = np.result_type(xs, cell.kernel)
    hidden = memory = np.zeros((size,) * axes + (channels,), dtype)
    ys = []
    for x in [*xs, *np.zeros((delay, xs.shape[1]))]:
        inputs = {tuple(i + 1 for i in p): hidden[p] for p in locations}
        inputs[(0,) * axes] = x @ cell.project.weight + cell.project.bias
        activation = np.zeros((size,) * axes + cell.bias.shape, dtype) + cell.bias
        for p, k in itertools.product(locations, taps):
            source = tuple(i + 1 - radius + j for i, j in zip(p, k, strict=True))
            if source in inputs:
                activation[p] += inputs[source] @ cell.kernel[k]
        if cell.kind == "rnn":
            hidden = np.tanh(norm(activation))
        else:
            g, i, f, o, q = np.split(activation, channels * np.arange(1, 5), -1)
            if cell.memory_convolution:
                q = np.exp(q) / np.exp(q).sum(-1, keepdims=True)
                old, memory = memory, np.zeros_like(memory)
                for p, (n, k) in itertools.product(locations, enumerate(taps)):
                    source = (
                        min(max(a - radius + b, 0), size - 1) for a, b in zip(p, k, strict=True)
                    )
                    memory[p] += q[p][n] * old[tuple(source)]
            memory = np.tanh(g) * sigmoid(i) + memory * sigmoid(f)
            hidden = np.tanh(norm(memory)) * sigmoid(o)
        ys.append(hidden[locations[-1]] @ model.readout.weight + model.readout.bias)
    return np.array(ys[delay:])


def run_stacked(model, xs):
    cell = model.cell
    hidden, memory = ([np.zeros(cell.channels)] * cell.depth for _ in range(2))
    ys = []
    for x in xs:
        below = x @ cell.project.weight + cell.project.bias
        for layer in range(cell.depth):
            (up, across), bias = (w[layer % len(w)] for w in (cell.kernel, cell.bias))
            activation = below @ up + hidden[layer] @ across + bias
            if cell.kind == "rnn":
                hidden[layer] = np.tanh(activation)
            else:
                g, i, f, o = np.split(activation, 4)
                memory[layer] = np.tanh(g) * sigmoid(i) + memory[layer] * sigmoid(f)
                hidden[layer] = np.tanh(memory[layer]) * sigmoid(o)
            below = hidden[layer]
        ys.append(below @ model.readout.weight + model.readout.bias)
    return np.array(ys)


def compute_outputs(model, xs):
    return (run_tensorized if isinstance(model.cell, nn.TensorizedCell) else run_stacked)(model, xs)
