"""Reference results for a small chain, by enumerating every path."""

import itertools

import numpy as np
from scipy.special import logsumexp


class PathEnumeration:
    def __init__(self, scores, transitions, mask=None, start=0, end=0, step_transitions=None):
        scores = np.asarray(scores, float)
        length, size = scores.shape
        indices = np.arange(length) if mask is None else np.flatnonzero(mask)
        paths = np.array(list(itertools.product(range(size), repeat=len(indices))))
        self.paths = np.full((len(paths), length), -1)
        self.paths[:, indices] = paths
        self.scores = scores[indices, paths].sum(1)
        self.scores += (np.zeros(size) + start)[paths[:, 0]] + (np.zeros(size) + end)[paths[:, -1]]
        for before, t in itertools.pairwise(indices):
            step = 0 if step_transitions is None else step_transitions[t - 1]
            matrix = np.asarray(transitions, float) + step
            self.scores += matrix[self.paths[:, before], self.paths[:, t]]
        self.log_partition = logsumexp(self.scores)
        self.probabilities = p = np.exp(self.scores - self.log_partition)
        self.entropy = -np.sum(p[p > 0] * np.log(p[p > 0]))
        one_hot = self.paths[..., None] == np.arange(size)
        self.marginals = np.einsum("p,ptk->tk", p, one_hot)
        self.pairs = np.zeros((length - 1, size, size))
        for before, t in itertools.pairwise(indices):
            self.pairs[t - 1] = np.einsum("p,pi,pj->ij", p, one_hot[:, before], one_hot[:, t])
        self.order = np.argsort(-self.scores)
