"""The Levinson recursions between autoregressive coefficients and partial autocorrelations."""

from jaxtyping import Float

from jts._core.arrays import Tensor, get_namespace


def step_up(partial: Float[Tensor, "*batch p"]) -> Float[Tensor, "*batch p"]:
    """Coefficients of `1 - c[0] B - ...`, which is stationary when every `|partial| < 1`."""
    xp = get_namespace(partial)
    coefficients = partial[..., :1]
    for k in range(1, partial.shape[-1]):
        last = partial[..., k : k + 1]
        coefficients = xp.concatenate([coefficients - last * coefficients[..., ::-1], last], -1)
    return coefficients


def step_down(coefficients: Float[Tensor, "*batch p"]) -> Float[Tensor, "*batch p"]:
    """The inverse of `step_up`."""
    partial = []
    for _ in range(coefficients.shape[-1] - 1):
        rest, last = coefficients[..., :-1], coefficients[..., -1:]
        coefficients = (rest + last * rest[..., ::-1]) / ((1 - last) * (1 + last))
        partial.append(last)
    return get_namespace(coefficients).concatenate([coefficients, *partial[::-1]], -1)
