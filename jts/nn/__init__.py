"""Tensorized and stacked recurrent networks, and a loop that trains any model on mini-batches."""

from jts.nn._bidirectional import Bidirectional
from jts.nn._cell import State
from jts.nn._models import StackedLSTM, StackedRNN, TensorizedLSTM, TensorizedRNN
from jts.nn._network import Network
from jts.nn._stacked import StackedCell
from jts.nn._tensorized import TensorizedCell
from jts.optimize.engine import Training, evaluate, train

__all__ = [
    "Bidirectional",
    "Network",
    "StackedCell",
    "StackedLSTM",
    "StackedRNN",
    "State",
    "TensorizedCell",
    "TensorizedLSTM",
    "TensorizedRNN",
    "Training",
    "evaluate",
    "train",
]
