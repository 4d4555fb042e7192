"""A graph of layers that trains as a whole."""

from singa.net._net import FeedForwardNet
from singa.proto.model_pb2 import kEval, kTrain

__all__ = ["FeedForwardNet", "kEval", "kTrain", "verbose"]

verbose = False
"""If true, nets print the mean absolute value of each layer's outputs and gradients, and fuse nothing."""
