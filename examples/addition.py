"""Add two numbers, one character a step: -478-615----- becomes --------1093-."""

from functools import partial

import numpy as np
from _networks import compare_on_generated, make_parser, parse_positive

ALPHABET = "-0123456789"


def main():
    parser = make_parser(__doc__, samples=12_000)
    parser.add_argument("--digits", type=parse_positive, default=2, help="15 is the full task")
    options = parser.parse_args()
    draw_training, draw_held_out = (
        partial(draw_batch, options.digits, is_held_out) for is_held_out in (False, True)
    )
    compare_on_generated("addition", options, draw_training, ALPHABET, draw_held_out)


def draw_terms(digit_count, is_held_out, generator, count):
    """The digits of two numbers. A hash holds a tenth of all pairs out of training."""
    weights = np.random.default_rng(0).random((2, 1, digit_count))
    terms = np.zeros((2, 0, digit_count), int)
    while terms.shape[1] < count:
        drawn = generator.integers(np.arange(digit_count) == 0, 10, (2, 2 * count, digit_count))
        is_kept = ((drawn * weights).sum((0, 2)) % 1 < 0.1) == is_held_out
        terms = np.hstack([terms, drawn[:, is_kept]])
    return terms[:, :count]


def draw_batch(digit_count, is_held_out, generator, count):
    """Inputs and targets as indices into ALPHABET, in which digit d is d + 1."""
    terms = draw_terms(digit_count, is_held_out, generator, count)
    total, carry = terms.sum(0), np.zeros(count, int)
    for column in reversed(range(digit_count)):
        carry, total[:, column] = np.divmod(total[:, column] + carry, 10)
    dash = np.zeros((count, 1), int)
    inputs = np.hstack([dash, terms[0] + 1, dash, terms[1] + 1])
    targets = np.hstack([2 * carry[:, None], total + 1, dash])  # A carry is the digit 1.
    return (
        np.pad(inputs, ((0, 0), (0, targets.shape[1]))),
        np.pad(targets, ((0, 0), (inputs.shape[1], 0))),
    )


if __name__ == "__main__":
    main()
