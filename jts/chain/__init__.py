"""Inference on a linear chain of labels: the engine under `jts.hmm` and `jts.crf`."""

from jts.chain._functions import (
    Options,
    entropy,
    log_partition,
    log_prob,
    marginals,
    nbest,
    pair_marginals,
    path_score,
    sample,
    viterbi,
)
from jts.chain._kernels import Path

__all__ = [
    "Options",
    "Path",
    "entropy",
    "log_partition",
    "log_prob",
    "marginals",
    "nbest",
    "pair_marginals",
    "path_score",
    "sample",
    "viterbi",
]
