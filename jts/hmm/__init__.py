"""Hidden Markov models, on the engine of `jts.chain`."""

from jts.hmm._discrete import Categorical, Poisson
from jts.hmm._emissions import Emission
from jts.hmm._fit import fit
from jts.hmm._gaussian import FullGaussian, Gaussian
from jts.hmm._inference import (
    decode,
    filter,
    loglik,
    marginals,
    sample_states,
)
from jts.hmm._mixture import Mixture
from jts.hmm._model import HMM
from jts.hmm._multistart import HMMFit
from jts.hmm._simulate import Simulation, simulate
from jts.hmm._supervised import fit_supervised
from jts.hmm._switching.model import SwitchingRegression

__all__ = [
    "HMM",
    "Categorical",
    "Emission",
    "FullGaussian",
    "Gaussian",
    "HMMFit",
    "Mixture",
    "Poisson",
    "Simulation",
    "SwitchingRegression",
    "decode",
    "filter",
    "fit",
    "fit_supervised",
    "loglik",
    "marginals",
    "simulate",
    "sample_states",
]
