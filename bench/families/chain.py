"""The chain engine, through the CRF layer and under `jit`, beside pytorch-crf."""

import functools

import jax
import numpy as np
import optax

from bench.devices import choose_torch_device
from bench.harness import Row, Timing, installed, measure
from jts import chain, crf, nn


def _draw_batch(size, length, num_labels):
    rng = np.random.default_rng(0)
    scores = 2 * rng.normal(size=(size, length, num_labels)).astype(np.float32)
    mask = np.arange(length) < rng.integers(length // 2, length + 1, (size, 1))
    layer = crf.CRF(num_labels, key=jax.random.key(0))
    return layer, scores, rng.integers(num_labels, size=mask.shape), mask


@jax.jit
def _compute_loss(layer, scores, labels, mask):
    def loss(layer, scores):
        return -layer.loglik(scores, labels, mask=mask).sum()

    return jax.value_and_grad(loss, (0, 1))(layer, scores)


@jax.jit
def _decode(layer, scores, labels, mask):
    return layer.decode(scores, mask=mask).labels


def _build_torch_calls(layer, scores, labels, mask):
    import torch
    import torchcrf

    peer = torchcrf.CRF(scores.shape[-1], batch_first=True)
    names = ("transitions", "start_transitions", "end_transitions")
    for name, value in zip(names, jax.tree.leaves(layer), strict=True):
        getattr(peer, name).data = torch.tensor(np.asarray(value))
    scores, labels, mask = (
        torch.tensor(scores, requires_grad=True),
        *map(torch.tensor, (labels, mask)),
    )

    def loss():
        value = -peer(scores, labels, mask)
        return value.detach(), torch.autograd.grad(value, (scores, *peer.parameters()))

    return loss, torch.no_grad()(lambda: peer.decode(scores, mask))


def _score_loss(result):
    return {"loss": float(result[0])}


def _score_paths(paths):
    return {"sum of labels": sum(np.maximum(path, 0).sum() for path in jax.device_get(paths))}


def layer(quick):
    has_peer = installed("torchcrf")
    for size, length in [(4, 10)] if quick else [(32, 50), (1, 50)]:
        for num_labels in (5,) if quick else (5, 23, 200):
            batch = _draw_batch(size, length, num_labels)
            device_batch = jax.device_put(batch)
            peer_calls = _build_torch_calls(*batch) if has_peer else (None, None)
            tasks = (
                ("loss and gradient", _compute_loss, _score_loss),
                ("Viterbi", _decode, _score_paths),
            )
            for (name, call, quality), peer in zip(tasks, peer_calls, strict=True):
                options = {"quality": quality, "budget": 0.4}
                yield Row(
                    f"{name}, {size} x {length} tokens, {num_labels} labels",
                    measure(functools.partial(call, *device_batch), **options),
                    {"pytorch-crf": measure(peer, **options)} if peer else {},
                )


def _compute_mean_loss(layer, scores, labels, mask):
    return -layer.loglik(scores, labels, mask=mask).mean()


def _build_torch_step(layer, *batch):
    """An Adam step on the textbook forward algorithm, from the same weights."""
    import torch

    def copy(array, **options):
        return torch.tensor(np.asarray(array), device=choose_torch_device(), **options)

    weights = transitions, start, end = [
        copy(leaf, requires_grad=True) for leaf in jax.tree.leaves(layer)
    ]
    (scores, labels, mask), optimizer = map(copy, batch), torch.optim.Adam(weights)
    last_labels = labels.gather(1, mask.sum(1, keepdim=True) - 1)[:, 0]

    def take_step():
        optimizer.zero_grad()
        forward = start + scores[:, 0]
        for step_scores, valid_mask in zip(scores.unbind(1)[1:], mask.unbind(1)[1:], strict=True):
            advanced = torch.logsumexp(forward[:, :, None] + transitions, 1) + step_scores
            forward = torch.where(valid_mask[:, None], advanced, forward)
        gold = (scores.gather(2, labels[..., None])[..., 0] * mask).sum(1)
        gold = gold + (transitions[labels[:, :-1], labels[:, 1:]] * mask[:, 1:]).sum(1)
        gold = gold + start[labels[:, 0]] + end[last_labels]
        value = (torch.logsumexp(forward + end, 1) - gold).mean()
        value.backward()
        optimizer.step()
        return value.detach()

    return take_step


def layer_training_step(quick):
    """One step of `nn.train` on a CRF layer: the gradient and an Adam update."""
    size, length, steps = (4, 10, 2) if quick else (32, 50, 100)
    for num_labels in (5,) if quick else (23, 200):
        layer, *batch = _draw_batch(size, length, num_labels)
        options = {"optimizer": optax.adam(1e-3), "steps": steps, "progress": False}
        stream = [tuple(jax.device_put(batch))]
        train = functools.partial(nn.train, _compute_mean_loss, layer, stream, **options)
        timing = measure(train, quality=lambda fit: {"first loss": fit.history["loss"][0]})
        timing.seconds /= steps
        row = Row(f"CRF layer step, {size} x {length} tokens, {num_labels} labels", timing)
        if installed("torch"):
            step = _build_torch_step(layer, *batch)
            first_loss = step().item()
            peer = measure(lambda step=step: [step() for _ in range(8)][-1].item())
            peer = Timing(peer.seconds / 8, quality={"first loss": first_loss})
            row.peers[f"torch ({choose_torch_device()})"] = peer
        yield row


def long_chain(quick):
    for length in (1000,) if quick else (100_000, 1_000_000):
        layer, scores, *_ = _draw_batch(1, length, 8)
        inputs = jax.device_put((scores[0], layer.transitions), jax.devices()[0])
        for function in (chain.marginals, chain.viterbi):
            timing = measure(functools.partial(function, *inputs))
            yield Row(f"{function.__name__}, one chain of {length:,} steps, 8 labels", timing)


CASES = [layer, layer_training_step, long_chain]
