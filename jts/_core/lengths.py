"""Rounding lengths and horizons up, which bounds the number of compilations."""

from jts._core.series import round_up_size

_MAX_COARSE_LENGTH = 1024


def round_up_length(length: int) -> int:
    """`round_up_size`, but a long series, whose cost is its steps, grows by at most 1/16."""
    if length <= _MAX_COARSE_LENGTH:
        return round_up_size(length)
    return round_up_finely(length)


def round_up_finely(length: int, bit_count: int = 5) -> int:
    """Round up to `bit_count` significant bits: by default, by at most a sixteenth."""
    return length + -length % (1 << max(length.bit_length() - bit_count, 0))


def round_up_horizon(horizon: int) -> int:
    """Round up to 8, 12, 16, 24, 32, ..."""
    return round_up_size(horizon, 8)
