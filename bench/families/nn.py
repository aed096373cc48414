"""Training steps of the recurrent networks, beside PyTorch and the machine's matmul rate."""

import itertools
import time

import jax
import jax.numpy as jnp
import numpy as np
import optax

from bench.devices import choose_torch_device
from bench.harness import Row, Timing, installed, measure, measure_process
from jts import nn

SYMBOLS, BATCH, STEPS = 65, 15, 42  # The memorisation task.


def make_batch(steps=STEPS, batch=BATCH):
    tokens = np.random.default_rng(0).integers(0, SYMBOLS, (2, batch, steps))
    return np.eye(SYMBOLS, dtype=np.float32)[tokens[0]], tokens[1]


def make_model(kind, *sizes, **options):
    return kind(SYMBOLS, SYMBOLS, *sizes, key=jax.random.key(0), **options)


def loss(model, xs, targets):
    logits = model(xs).astype(jnp.float32)
    return optax.softmax_cross_entropy_with_integer_labels(logits, targets).mean()


def time_jts(model, xs, targets, budget, steps=16):
    """One step of `nn.train`: the gradient and an Adam update."""
    timing = measure(
        lambda: nn.train(loss, model, [(xs, targets)], steps=steps, progress=False),
        quality=lambda fit: {"first loss": fit.history["loss"][0]},
        budget=budget,
    )
    timing.seconds /= steps
    return timing


def time_torch(build, model, xs, targets, budget, steps=16):
    """The same step from the same weights, so that the first losses must agree."""
    import torch

    device = choose_torch_device()
    weights = jax.tree.map(
        lambda leaf: torch.tensor(np.asarray(leaf), device=device, requires_grad=True), model
    )
    run_cell, parameters = build(weights.cell)
    project, readout = weights.cell.project, weights.readout
    optimizer = torch.optim.Adam(parameters + jax.tree.leaves((project, readout)))
    xs, targets, losses = torch.tensor(xs, device=device), torch.tensor(targets, device=device), []

    def step():
        optimizer.zero_grad()
        logits = run_cell(xs @ project.weight + project.bias) @ readout.weight + readout.bias
        value = torch.nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten())
        value.backward()
        optimizer.step()
        losses.append(value.item())

    timing = measure(lambda: [step() for _ in range(steps)], budget=budget)
    return Timing(timing.seconds / steps, timing.first_call, quality={"first loss": losses[0]})


def build_torch_tensorized(cell):
    """The 3D model with K = 3, written directly with `conv2d` and `layer_norm`."""
    import torch
    from torch.nn import functional

    size, _, channels = cell.norm.gain.shape
    kernel = cell.kernel.detach().permute(3, 2, 0, 1)
    kernel = kernel.contiguous(memory_format=torch.channels_last).requires_grad_()
    taps = list(itertools.product(range(3), repeat=2))

    def run_cell(zs):
        hidden = memory = zs.new_zeros(len(zs), size, size, channels)
        outputs = []
        for z in functional.pad(zs, (0, 0, 0, size - 1)).unbind(1):
            padded = functional.pad(hidden, (0, 0, 1, 1, 1, 1))
            padded[:, 0, 0] = z
            activation = functional.conv2d(padded.permute(0, 3, 1, 2), kernel, cell.bias)
            g, i, f, o, q = activation.permute(0, 2, 3, 1).split([channels] * 4 + [9], -1)
            edged = functional.pad(memory.permute(0, 3, 1, 2), (1, 1, 1, 1), "replicate")
            edged, q = edged.permute(0, 2, 3, 1), q.softmax(-1).split(1, -1)
            mixed = sum(
                w * edged[:, a : a + size, b : b + size] for w, (a, b) in zip(q, taps, strict=True)
            )
            memory = g.tanh() * i.sigmoid() + mixed * f.sigmoid()
            normal = functional.layer_norm(memory, (channels,)) * cell.norm.gain + cell.norm.bias
            hidden = normal.tanh() * o.sigmoid()
            outputs.append(hidden[:, -1, -1])
        return torch.stack(outputs[size - 1 :], 1)

    return run_cell, [kernel, cell.bias, cell.norm.gain, cell.norm.bias]


def build_torch_stacked(cell):
    import torch

    depth, _, channels, _ = cell.kernel.shape
    lstm = torch.nn.LSTM(channels, channels, depth, batch_first=True, device=cell.kernel.device)
    order = np.arange(4 * channels).reshape(4, -1)[[1, 2, 0, 3]].ravel()  # I, F, G, O.
    with torch.no_grad():
        for kernel, bias, targets in zip(cell.kernel, cell.bias, lstm.all_weights, strict=True):
            for target, source in zip(
                targets, (kernel[0].T, kernel[1].T, bias, 0 * bias), strict=True
            ):
                target.copy_(source[order])
    return lambda zs: lstm(zs)[0], list(lstm.parameters())


def count_useful_flops(cell, steps=STEPS, batch=BATCH):
    """The three products of a direct cross-layer convolution with K = 3, less its zero padding."""
    taps = (3 * cell.tensor_size - 2) ** (cell.ndim - 1) + 1
    return 3 * 2 * batch * (steps + cell.delay) * taps * cell.channels * len(cell.bias)


def measure_matmul_rate(size, budget):
    matrix = jnp.ones((size, size), jnp.float32)
    product = jax.jit(jnp.matmul)
    return 2 * size**3 / measure(lambda: product(matrix, matrix), budget=budget).seconds


def tensorized_step(quick):
    budget = 0.01 if quick else 4
    for channels, size, steps in [(8, 2, 2)] if quick else [(100, 6, 16), (32, 3, 64), (128, 8, 4)]:
        model, batch = make_model(nn.TensorizedLSTM, channels, size, ndim=3), make_batch()
        row = Row(f"3D LSTM, M = {channels}, P = {size}", time_jts(model, *batch, budget, steps))
        rate, peak = (
            count_useful_flops(model.cell) / row.jts.seconds,
            measure_matmul_rate(2048, budget / 8),
        )
        row.jts.quality |= {"GFLOP/s": rate / 1e9, "share of matmul rate": rate / peak}
        if installed("torch"):
            row.peers["torch"] = time_torch(build_torch_tensorized, model, *batch, budget, steps)
        yield row


def tensorized_step_on_device(quick):
    """The paper's model alone, with its batch already on the device, as PyTorch's is."""
    channels, size, steps, budget = (8, 2, 2, 0.01) if quick else (100, 6, 16, 1)
    model, batch = make_model(nn.TensorizedLSTM, channels, size, ndim=3), make_batch()
    timing = time_jts(model, *jax.device_put(batch), budget, steps)
    row = Row(f"3D LSTM, M = {channels}, P = {size}, data on the device", timing)
    if installed("torch"):
        peer = time_torch(build_torch_tensorized, model, *batch, budget, steps)
        row.peers[f"torch ({choose_torch_device()})"] = peer
    yield row


def stacked_step(quick):
    budget = 0.01 if quick else 1
    for channels, depth, steps in (
        [(8, 2, 2)] if quick else [(32, 1, 200), (100, 6, 64), (400, 3, 16)]
    ):
        model, batch = make_model(nn.StackedLSTM, channels, depth), make_batch()
        row = Row(
            f"stacked LSTM, M = {channels}, L = {depth}", time_jts(model, *batch, budget, steps)
        )
        flops = 3 * 2 * BATCH * STEPS * depth * 2 * channels * 4 * channels
        row.jts.quality["GFLOP/s"] = flops / row.jts.seconds / 1e9
        if installed("torch"):
            row.peers["torch.nn.LSTM"] = time_torch(
                build_torch_stacked, model, *batch, budget, steps
            )
        yield row


def bfloat16_step(quick):
    channels, size = (8, 2) if quick else (100, 6)
    model, (xs, targets) = make_model(nn.TensorizedLSTM, channels, size, ndim=3), make_batch()
    timing = time_jts(model, xs.astype(jnp.bfloat16), targets, 0.01)
    yield Row(f"3D LSTM in bfloat16, M = {channels}, P = {size}", timing)


def depth_sweep(quick):
    kinds = {
        "2D tensorized": (nn.TensorizedLSTM, {}),
        "3D tensorized": (nn.TensorizedLSTM, {"ndim": 3}),
        "stacked": (nn.StackedLSTM, {"shared": True}),
    }
    for name, depth in itertools.product(kinds, [2] if quick else [1, 2, 4, 8]):
        model = make_model(kinds[name][0], 8 if quick else 100, depth, **kinds[name][1])
        timing = time_jts(model, *make_batch(), 0.01, 2 if quick else 8)
        yield Row(f"{name}, L = {depth}", timing, sweep={"model": name, "depth": depth})


def compilation(quick):
    for size, steps in [(2, 10)] if quick else [(6, 42), (24, 42), (6, 420), (6, 4200)]:
        model = make_model(nn.TensorizedLSTM, 8 if quick else 100, size, ndim=3)
        arguments = (model, *make_batch(steps))
        start = time.perf_counter()
        compiled = jax.jit(jax.grad(loss)).lower(*arguments).compile()
        timing = Timing(time.perf_counter() - start)
        timing.quality["working MB"] = compiled.memory_analysis().temp_size_in_bytes / 2**20
        yield Row(f"compiling the 3D gradient, P = {size}, {steps} steps", timing)


def cold_start(quick):
    sizes = (8, 2) if quick else (100, 6)
    code = (
        "from bench.families.nn import *\n"
        f"model = make_model(nn.TensorizedLSTM, *{sizes}, ndim=3)\n"
        "nn.train(loss, model, *make_batch(), steps=10)"
    )
    yield Row("a fresh process: import, build and 10 steps of nn.train", measure_process(code))


CASES = [
    tensorized_step,
    tensorized_step_on_device,
    stacked_step,
    bfloat16_step,
    depth_sweep,
    compilation,
    cold_start,
]
