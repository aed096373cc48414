"""Predict the next character of a text, by truncated backpropagation, and then write some."""

import gzip
import itertools
from pathlib import Path
from pydoc_data.topics import topics

import jax
import numpy as np
import optax
from _networks import compare_models, encode, make_parser, parse_positive

METRIC = "bits per character"


def read_text(path):
    if path is None:
        return "\n".join(" ".join(page.split()) for page in topics.values())
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
        return file.read()


def split_windows(tokens, lanes, length):
    """Split the text into lanes. Each batch continues the previous one."""
    rows = tokens[: len(tokens) // lanes * lanes].reshape(lanes, -1)
    starts = range(0, rows.shape[1] - length, length)
    return [(rows[:, start : start + length + 1],) for start in starts]


def compute_loss(model, tokens, state):
    logits, state = model.run(encode(tokens[:, :-1], model.cell.in_size), state)
    entropy = optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:]).mean()
    return entropy, {METRIC: entropy / np.log(2), "state": state}


@jax.jit
def sample_text(model, token, key):
    def step(carry, key):
        logits, state = model.run(encode(carry[0][None], model.cell.in_size), carry[1])
        token = jax.random.categorical(key, logits[0] / 0.7)
        return (token, state), token

    return jax.lax.scan(step, (token, model.initial_state()), jax.random.split(key, 200))[1]


def main():
    parser = make_parser(__doc__, forget_bias=1.0, samples=3000, tensor_size=2, channels=48)
    parser.add_argument("--text", type=Path, help="UTF-8, or .gz. By default, Python's help pages")
    parser.add_argument("--length", type=parse_positive, default=50, help="characters in a sample")
    options = parser.parse_args()
    try:
        alphabet, tokens = np.unique(list(read_text(options.text)), return_inverse=True)
    except (OSError, UnicodeError) as error:
        parser.error(f"cannot read {options.text} as UTF-8 text: {error}")

    parts = np.split(tokens, [len(tokens) * 94 // 100, len(tokens) * 95 // 100])
    train, validation, test = (
        split_windows(part, options.batch_size, options.length) for part in parts
    )
    if not validation:
        parser.error("the text is too short: lower --batch-size or --length")
    print(f"{len(tokens):,} characters of {len(alphabet)} kinds")
    models = compare_models(
        *(
            "character_text",
            options,
            (len(alphabet),) * 2,
            compute_loss,
            lambda _: itertools.cycle(train),
        ),
        *(validation, test, METRIC),
        stateful=True,
    )
    name, model = next(iter(models.items()))
    sampled = sample_text(model, np.int32(tokens[0]), jax.random.key(0))
    print(f"{name} writes: {''.join(alphabet[np.asarray(sampled)])!r}")


if __name__ == "__main__":
    main()
