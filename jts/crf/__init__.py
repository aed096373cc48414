"""Conditional random fields: a layer for any encoder, and a tagger on named features."""

from jts.crf._fit import TaggerFit, fit
from jts.crf._layer import CRF
from jts.crf._predict import Ranked, loglik, marginals, nbest, predict
from jts.crf._schemes import Allowed, ChunkScores, accuracy, bio, bioes, chunk_f1, chunks
from jts.crf._tagger import Tagger, Weight, strongest_transitions, strongest_weights

__all__ = [
    "CRF",
    "Allowed",
    "ChunkScores",
    "Ranked",
    "Tagger",
    "TaggerFit",
    "Weight",
    "accuracy",
    "bio",
    "bioes",
    "chunk_f1",
    "chunks",
    "fit",
    "loglik",
    "marginals",
    "nbest",
    "predict",
    "strongest_transitions",
    "strongest_weights",
]
