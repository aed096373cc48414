"""Name a digit from its pixels, which arrive one a step."""

import csv
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from _networks import compare_models, make_parser, parse_positive

# Ten glyphs of 5 rows by 3 columns, side by side.
FONT = """
###.#.#######.################
#.###...#..##.##..#....##.##.#
#.#.#.###############..#######
#.#.#.#....#..#..##.#..##.#..#
############..#######..#######
"""


def generate_digits(count=3000):
    """Each glyph at a random position on a noisy 7 x 5 canvas."""
    glyphs = (np.array([list(row) for row in FONT.split()]) == "#").reshape(5, 10, 3)
    generator = np.random.default_rng(0)
    labels, images = generator.integers(0, 10, count), generator.normal(0, 0.15, (count, 7, 5))
    for image, label, (y, x) in zip(
        images, labels, generator.integers(0, 3, (count, 2)), strict=True
    ):
        image[y : y + 5, x : x + 3] += glyphs[:, label]
    return images, labels


def read_digits(path, pool):
    cells = pd.read_csv(path, sep=None, engine="python", header=None, encoding="utf-8-sig")
    table = cells.dropna(how="all").dropna(how="all", axis=1).to_numpy(float)
    if (gaps := np.argwhere(~np.isfinite(table))).size:
        raise ValueError("row {}, column {} holds no finite number".format(*gaps[0] + 1))
    side = int(np.sqrt(table.shape[1] - 1))
    if side**2 != table.shape[1] - 1 or side % pool or not np.isin(table[:, -1], range(10)).all():
        raise ValueError("each row needs a square image whose side --pool divides, then its digit")
    if len(table) < 50:
        raise ValueError("it needs at least 50 rows")
    blocks = table[:, :-1].reshape(-1, side // pool, pool, side // pool, pool)
    return blocks.mean((2, 4)), table[:, -1].astype(int)


def compute_loss(model, pixels, labels):
    logits = model.last(pixels)
    entropy = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
    return entropy.mean(), {"accuracy": jnp.mean(logits.argmax(-1) == labels)}


def main():
    parser = make_parser(__doc__, forget_bias=4.0, samples=4500)
    parser.add_argument(
        "--data", type=Path, help="MNIST as .csv or .csv.gz: pixels, then the label"
    )
    parser.add_argument(
        "--pool", type=parse_positive, default=1, help="average blocks of this side first"
    )
    options = parser.parse_args()
    try:
        images, labels = (
            read_digits(options.data, options.pool) if options.data else generate_digits()
        )
    except (OSError, ValueError, csv.Error) as error:
        parser.error(f"cannot use {options.data}, which must be numbers with no header: {error}")

    order = np.random.default_rng(0).permutation(len(labels))
    validation, test, train = np.split(order, [len(order) // 25, len(order) // 5])
    pixels = (images - images[train].mean()) / images[train].std()
    pixels = pixels.reshape(len(labels), -1, 1).astype(np.float32)
    print(f"{len(train)} training and {len(test)} test images of {pixels.shape[1]} pixels")

    def generate_batches(seed):
        generator = np.random.default_rng(seed)
        while True:
            rows = generator.choice(train, options.batch_size)
            yield pixels[rows], labels[rows]

    held_out = ((pixels[rows], labels[rows]) for rows in (validation, test))
    compare_models(
        "pixel_digits", options, (1, 10), compute_loss, generate_batches, *held_out, "accuracy"
    )


if __name__ == "__main__":
    main()
