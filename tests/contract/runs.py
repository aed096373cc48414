"""The five programs that serve all the clauses of an entry, each compiled once."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from tests.compilation import USER_OPTIONS, set_optimization

SERIES = 3
PADDING = 3
# These record the path of a search, which rounding may change.
PATH_DEPENDENT_FIELDS = ("steps", "history")


def is_float(leaf):
    return eqx.is_inexact_array(leaf) or isinstance(leaf, float)


def flatten_result(result):
    """A result's arrays, by path."""
    leaves = jax.tree.leaves_with_path(result)
    named = {jax.tree_util.keystr(path, simple=True, separator="."): x for path, x in leaves}
    return {name: leaf for name, leaf in named.items() if name not in PATH_DEPENDENT_FIELDS}


def take_row(tree, index):
    return jax.tree.map(lambda leaf: leaf[index], tree)


def compute_weighted_sum(result):
    """One series' results as one number, with unequal weights so that no sum is constant."""
    value = 0.0
    for leaf in filter(is_float, result.values()):
        xp = jnp if isinstance(leaf, jax.core.Tracer) else np
        weights = np.cos(1 + np.arange(np.size(leaf))).reshape(np.shape(leaf))
        value += xp.sum(weights * xp.where(xp.isfinite(leaf), leaf, 0))
    return value


def draw_direction(tree, seed):
    """A relative change. Each leaf of a model is scaled whole, which keeps matrices symmetric."""
    rng = np.random.default_rng(seed)

    def change(leaf, is_scaled_whole):
        if not is_float(leaf):
            return None
        return np.nan_to_num(leaf) * rng.uniform(-1, 1, () if is_scaled_whole else np.shape(leaf))

    return {
        name: jax.tree.map(
            functools.partial(change, is_scaled_whole=not eqx.is_array(value)), value
        )
        for name, value in tree.items()
    }


def apply_step(tree, change, size):
    return eqx.apply_updates(tree, jax.tree.map(lambda leaf: size * leaf, change))


def cast_to_float32(tree):
    return jax.tree.map(lambda leaf: np.float32(leaf) if is_float(leaf) else leaf, tree)


class Runs:
    """Concrete calls on a padded batch and on unpadded series, `jit(vmap(f))`, and `jit(f)`."""

    def __init__(self, entry):
        self.entry = entry
        self.shared = jax.tree.map(lambda x: np.float64(x) if is_float(x) else x, entry.shared())
        self.unpadded = entry.each
        self.padded = self.unpadded if "padding" in entry.exempt else self._pad(self.unpadded)

    def _pad(self, each):
        def pad(leaf):
            widths = [(0, 0), (PADDING, 0)] + [(0, 0)] * (leaf.ndim - 2)
            # A mask must hide whatever the padding holds.
            fill = np.nan if is_float(leaf) and self.entry.padding == "nan" else 7
            return np.pad(leaf, widths, constant_values=fill)

        timed = {name: pad(each[name]) for name in self.entry.timed if name in each}
        if self.entry.padding == "mask":
            length = next(iter(timed.values())).shape[1]
            timed["mask"] = np.tile(np.arange(length) >= PADDING, (SERIES, 1))
        return each | timed

    @functools.cached_property
    def corrupted(self):
        """The padded batch, with NaN for the second series and an inf in the third."""
        names = [name for name in self.entry.timed if name in self.padded] or self.padded

        def corrupt(leaf):
            if is_float(leaf):
                leaf = leaf.copy()
                leaf[1] = np.nan
                leaf.reshape(SERIES, -1)[2, -1] = np.inf
            return leaf

        return self.padded | {name: jax.tree.map(corrupt, self.padded[name]) for name in names}

    def call(self, each, shared):
        return flatten_result(self.entry.function(**each, **shared, **self.entry.options))

    def call_concrete(self, each, shared=None, *, is_optimized=True):
        with jax.enable_x64(self.entry.follows), set_optimization(is_optimized):
            result = self.call(each, self.shared if shared is None else shared)
        return jax.tree.map(np.asarray, result) if self.entry.follows else result

    @functools.cached_property
    def batch(self):
        return self.call_concrete(self.padded)

    @functools.cached_property
    def loop(self):
        return self._loop_over_series(self.unpadded, self.shared)

    def _loop_over_series(self, each, shared):
        results = [
            self.call_concrete(take_row(each, i), shared, is_optimized=False) for i in range(SERIES)
        ]
        return jax.tree.map(lambda *leaves: np.stack(leaves), *results)

    @functools.cached_property
    def changes(self):
        return draw_direction(self.padded, 0), draw_direction(self.shared, 1)

    def call_perturbed(self, size):
        """The concrete results a short way along `changes`."""
        each, shared = apply_step((self.padded, self.shared), self.changes, size)
        if "loop" in self.entry.exempt and "vmap" in self.entry.clauses:
            return self._loop_over_series(
                each, shared
            )  # Under vmap, every series has the same key.
        return self.call_concrete(each, shared)

    @functools.cached_property
    def _vmapped(self):
        def value(inputs):
            result = self.call(*inputs)
            return compute_weighted_sum(result), result

        def run_series(each, shared):
            if "grad" in self.entry.exempt:
                return None, self.call(each, shared)
            return eqx.filter_grad(value, has_aux=True)((each, shared))

        return jax.jit(jax.vmap(run_series, (0, None)))

    def call_vmapped(self, each):
        """Each series' gradient and result, traced in float64."""
        with jax.enable_x64(True):
            return jax.tree.map(np.asarray, self._vmapped(each, self.shared))

    def differentiate_batch(self):
        """The gradient and result of one call on the whole batch, compiled as a user's is."""

        def compute_total(inputs):
            result = self.call(*inputs)
            return sum(compute_weighted_sum(take_row(result, i)) for i in range(SERIES)), result

        gradient = eqx.filter_grad(compute_total, has_aux=True)
        with jax.enable_x64(True), set_optimization(True):
            differentiate = jax.jit(lambda x: gradient(x), compiler_options=USER_OPTIONS)
            return jax.tree.map(np.asarray, differentiate((self.padded, self.shared)))

    def call_float32(self):
        """The result for the unpadded batch under `jit`, with x64 off."""
        with jax.enable_x64(False):
            jitted = jax.jit(self.call)
            return jitted(*cast_to_float32((self.unpadded, self.shared)))

    def export_program(self):
        """The float32 program for accelerators. With x64 on, a stray float64 shows in it."""
        with jax.enable_x64(True):
            export = jax.export.export(jax.jit(self.call), platforms=("cuda", "tpu"))
            return export(*cast_to_float32((self.unpadded, self.shared)))
