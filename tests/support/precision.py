"""An oracle for rounding."""

import numpy as np


def to_bfloat16(x):
    """The nearest numbers of 8 significant bits, with ties to even."""
    fraction, exponent = np.frexp(x)
    return np.ldexp(np.round(fraction * 256) / 256, exponent).astype(x.dtype)
