"""What the four recurrent-network experiments share: their flags, models, training and figure."""

import argparse
import bisect
import functools
import itertools
import json
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from matplotlib.figure import Figure

from jts import nn

ABLATIONS = {
    "tensorized": {},
    "no-memory-convolution": {"memory_convolution": False},
    "no-feedback": {"kernel_size": 2},
    "no-normalisation": {"normalize": False},
}
BASELINES = ("stacked-shared", "stacked-separate", "one-layer")
VALIDATION_COUNT = 40


def make_parser(description, **defaults):
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add(
        "--models",
        nargs="+",
        choices=[*ABLATIONS, *BASELINES],
        default=["tensorized", "stacked-shared"],
        help="baselines are made as wide as it takes to match the tensorized model's parameters",
    )
    add("--channels", type=parse_positive, default=32, help="M")
    add("--tensor-size", type=parse_positive, default=3, help="P, and the depth of the stacks")
    add("--ndim", type=parse_positive, default=2, help="2 for P x M, 3 for P x P x M")
    add("--forget-bias", type=float, default=3.0, help="the initial bias of the forget gates")
    add("--samples", type=parse_positive, default=6000, help="training sequences for each model")
    add("--batch-size", type=parse_positive, default=15, help="sequences in a step")
    add("--optimizer", choices=["muon", "adam"], default="muon", help="for the weight matrices")
    add(
        "--learning-rate",
        type=float,
        nargs="+",
        default=[0.01],
        help="it falls to 0 over the last 40%%. Of several, each model takes the one with the "
        "lowest validation loss on a seed that is not reported",
    )
    add("--seeds", type=int, nargs="+", default=[0], help="a run of each model for each")
    add("--out", type=Path, default=Path("out"), help="the directory for the figure and the scores")
    parser.set_defaults(**defaults)
    return parser


def parse_positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def build_model(name, in_size, out_size, options, seed):
    common = {"forget_bias": options.forget_bias, "key": jax.random.key(seed)}

    def build_tensorized():
        sizes = (in_size, out_size, options.channels, options.tensor_size)
        return nn.TensorizedLSTM(*sizes, ndim=options.ndim, **ABLATIONS.get(name, {}), **common)

    def build_stacked(width):
        depth = 1 if name == "one-layer" else options.tensor_size
        shared = name == "stacked-shared"
        return nn.StackedLSTM(in_size, out_size, width, depth, shared=shared, **common)

    def count_parameters(width):
        return jax.eval_shape(lambda: build_stacked(width)).num_params

    if name in ABLATIONS:
        return jax.jit(build_tensorized)()
    target_count = jax.eval_shape(build_tensorized).num_params
    width = bisect.bisect_left(range(1 << 13), target_count, lo=1, key=count_parameters)
    return jax.jit(build_stacked, static_argnums=0)(width)


@functools.cache  # A new optimiser would compile the training step again.
def make_optimizer(kind, learning_rate, steps):
    def schedule(step):
        return learning_rate * jnp.minimum(1, (1 - step / steps) / 0.4)

    if kind == "adam":
        return optax.chain(optax.clip_by_global_norm(1.0), optax.adam(schedule))
    muon = optax.contrib.muon(
        schedule, consistent_rms=0.2, muon_weight_dimension_numbers=get_matrix_axes
    )
    return optax.chain(optax.clip_by_global_norm(1.0), muon)


def get_matrix_axes(model):
    """Muon takes each weight as inputs by outputs, and leaves biases and gains to Adam."""

    def axes(path, leaf):
        if path[-1].name not in ("weight", "kernel"):
            return None
        by_layer = path[-1].name == "kernel" and isinstance(model, nn.StackedLSTM)
        return optax.contrib.MuonDimensionNumbers(tuple(range(by_layer, leaf.ndim - 1)), -1)

    return jax.tree.map_with_path(axes, model)


def encode(tokens, size):
    """One-hot features with a mean square of 1, the scale that the initial weights expect."""
    return jax.nn.one_hot(tokens, size) * size**0.5


def compute_answer_loss(model, inputs, targets):
    """Cross-entropy at every step, and accuracy on the answer alone: token 0 is padding."""
    logits = model(encode(inputs, model.cell.in_size))
    loss = optax.softmax_cross_entropy_with_integer_labels(logits, targets).mean()
    return loss, {"accuracy": jnp.mean(logits.argmax(-1) == targets, where=targets > 0)}


def compare_on_generated(task, options, draw_batch, alphabet, draw_held_out=None):
    """Train on fresh samples from `draw_batch(generator, count)`, and show each model's answer."""

    def generate_batches(seed):
        generator = np.random.default_rng([1, seed])
        while True:
            yield draw_batch(generator, options.batch_size)

    size, generator = len(alphabet), np.random.default_rng(2)
    validation, test = ((draw_held_out or draw_batch)(generator, count) for count in (180, 1500))
    models = compare_models(
        task,
        options,
        (size, size),
        compute_answer_loss,
        generate_batches,
        validation,
        test,
        "accuracy",
    )
    inputs, targets = test[0][0], test[1][0]
    answers = {name: model(encode(inputs, size)).argmax(-1) for name, model in models.items()}
    for name, tokens in {"input": inputs, "target": targets, **answers}.items():
        print(f"{name:22}", "".join(alphabet[token] for token in np.asarray(tokens)))


def compare_models(
    task, options, sizes, compute_loss, generate_batches, validation, test, metric, stateful=False
):
    """Train each model on the same batches. `validation` gives the curve, and `test` the score."""
    steps = -(-options.samples // options.batch_size)

    def train_model(name, learning_rate, seed):
        model = build_model(name, *sizes, options, seed)
        return nn.train(
            *(compute_loss, model, generate_batches(seed)),
            optimizer=make_optimizer(options.optimizer, learning_rate, steps),
            steps=steps,
            batch_size=options.batch_size,
            validation=validation,
            validate_every=-(-steps // VALIDATION_COUNT),
            state=get_state(model),
        )

    def get_state(model):
        return model.initial_state(options.batch_size) if stateful else None

    @functools.cache
    def tune_learning_rate(name):
        rates, seed = options.learning_rate, max(options.seeds) + 1
        if len(rates) == 1:
            return rates[0]
        losses = {rate: float(train_model(name, rate, seed).objective) for rate in rates}
        print(f"{name:22} validation losses", {k: round(v, 4) for k, v in losses.items()})
        return rates[np.nanargmin(list(losses.values()))]

    models, runs = {}, []
    options.out.mkdir(parents=True, exist_ok=True)
    for name, seed in itertools.product(options.models, options.seeds):
        learning_rate, start = tune_learning_rate(name), time.process_time()
        fit = train_model(name, learning_rate, seed)
        model, seconds = fit.model, time.process_time() - start
        score = nn.evaluate(
            compute_loss, model, test, batch_size=options.batch_size, state=get_state(model)
        )
        print(
            f"{name:22} seed {seed} {model.cell.channels:4} channels {model.num_params:8,} "
            f"parameters {seconds:6.0f} CPU s   test {metric} {score[metric]:.4f}",
            flush=True,
        )
        models[name] = model
        runs.append(
            {
                "model": name,
                "seed": seed,
                "learning_rate": learning_rate,
                "parameters": model.num_params,
                "cpu_seconds": seconds,
                "test": score[metric],
                "samples": (fit.validation_steps * options.batch_size).tolist(),
                "curve": fit.validation_history[metric].tolist(),
            }
        )
        (options.out / f"{task}.json").write_text(json.dumps(runs))
    figure = Figure(figsize=(7, 4), layout="constrained")
    draw_curves(figure.subplots(), runs, task, metric)
    figure.savefig(path := options.out / f"{task}.png", dpi=100)
    print(f"wrote {path}")
    return models


def draw_curves(axes, runs, title, metric):
    """Each model's median over its seeds, and a band for their range."""
    for name, group in itertools.groupby(runs, lambda run: run["model"]):
        samples, curves = zip(*((run["samples"], run["curve"]) for run in group), strict=True)
        shared = min(samples, key=len)  # A run that diverged is shorter.
        low, median, high = np.quantile([c[: len(shared)] for c in curves], [0, 0.5, 1], axis=0)
        (line,) = axes.plot(shared, median, label=name)
        axes.fill_between(shared, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
    axes.set(title=title, xlabel="training samples", ylabel=f"validation {metric}")
    axes.legend()
