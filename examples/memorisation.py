"""Read some symbols, then write them out again: -qwert------ becomes ------qwert-."""

import string

import numpy as np
from _networks import compare_on_generated, make_parser, parse_positive

ALPHABET = "-" + string.ascii_letters + string.digits + "+/"


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--symbols", type=parse_positive, default=4, help="20 is the full task")
    options = parser.parse_args()

    def draw_batch(generator, count):
        symbols = generator.integers(1, len(ALPHABET), (count, options.symbols))
        delay = options.symbols + 1
        return np.pad(symbols, ((0, 0), (1, delay))), np.pad(symbols, ((0, 0), (delay, 1)))

    compare_on_generated("memorisation", options, draw_batch, ALPHABET)


if __name__ == "__main__":
    main()
