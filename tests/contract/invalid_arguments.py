"""Wrong values for every argument of an entry, found from its signature and its example."""

import inspect

import numpy as np

# Where the example leaves an argument out, its name says what would be wrong.
OUT_OF_RANGE = {
    "alpha": 5,
    "degree": -1,
    "dtype": np.int32,
    "epochs": -1,
    "key": 0,
    "level": -95,
    "mask": np.ones(2, bool),
    "max_d": -1,
    "max_lags": -1,
    "max_steps": -1,
    "memory": 0,
    "optimizer": np.tanh,
    "paths": 0,
    "period": 0,
    "restarts": -1,
    "tolerance": -1.0,
    "x": np.ones((2, 1)),
}


def generate_invalid_arguments(entry, arguments):
    """Pairs of an argument's name and a value that it must refuse."""
    for name, value in _generate_candidates(entry, arguments):
        if np.ndim(value) or (name, value) not in entry.allows:
            yield name, value


def _generate_candidates(entry, arguments):
    parameters = inspect.signature(entry.function).parameters
    names = [
        name
        for name, parameter in parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        and not isinstance(parameter.default, bool)  # As elsewhere in Python, any value is a flag.
    ]
    timed = [name for name in entry.timed if name in entry.each]
    for name in dict.fromkeys([*names, *arguments]):
        value = arguments.get(name)
        if name in entry.free or isinstance(value, bool):
            continue
        yield name, "nonsense"
        if name in OUT_OF_RANGE and not isinstance(value, np.ndarray):
            yield name, OUT_OF_RANGE[name]
        elif isinstance(value, int):
            yield from [(name, -1), (name, 2.5)]
        if name in entry.each and np.ndim(value) > 1:
            yield from [(name, 1.0), (name, None)]
            if len(entry.each) > 1:
                yield name, value[:2]  # Fewer series than the others have.
            if name in timed[1:] and value.shape[1] == arguments[timed[0]].shape[1]:
                yield name, value[:, 1:]  # Fewer steps.
