"""Converting Caffe's models to nets."""

from singa.converter._converter import CaffeConverter

__all__ = ["CaffeConverter"]
