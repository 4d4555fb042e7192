"""The tolerances, and the comparison of an array with the expected one."""

from collections.abc import Callable

import numpy as np

from singa.engine import Array

RELATIVE_L2 = {"float64": 1e-12, "float32": 2e-5, "tf32": 2e-3, "bfloat16": 1e-2}
PERTURBATION = {"float64": 2.0**-52, "float32": 2.0**-23, "tf32": 2.0**-11, "bfloat16": 2.0**-8}
"""The relative change that is made to the inputs to measure a result's sensitivity."""
_ELEMENT_FACTOR = 10  # the tolerance of one element, as a multiple of the whole array's
_ROUNDINGS = 4  # the error that cancellation excuses, as a multiple of the sensitivity


def rms(array: Array) -> float:
    return float(np.sqrt(np.vdot(array, array) / max(array.size, 1)))


def mismatch(
    actual: Array,
    expected: Array,
    *,
    accuracy: str,
    sensitivity: Callable[[], Array],
    excused: Array = False,
    any_non_finite: bool = False,
    rounded_to: str | None = None,
) -> str | None:
    """A description of how `actual` differs from the float64 array `expected`, or None if it is close enough.

    * `accuracy` is that of the kind's `Entry`.
    * `sensitivity` returns how far each element moves when the inputs change in the last place. Where terms cancel, no
      kernel can meet a relative bound. So an array that misses the bound is judged again, with an allowance of a few
      times the sensitivity.
    * `excused` masks the elements that may hold anything if their expected value is finite.
    * With `any_non_finite`, NaN and the two infinities count as equal.
    * `rounded_to` is the precision of a kernel that rounds its operands.
    """
    tolerance, unit = RELATIVE_L2[rounded_to or actual.dtype.name], float(np.finfo(actual.dtype).eps)

    def within_bounds(error: Array, reference: Array) -> bool:
        size = rms(reference)
        return rms(error) <= tolerance * size < np.inf and bool(np.all(error <= element_bound(reference, size)))

    def element_bound(reference: Array, size: float) -> Array:
        magnitude = abs(reference) if accuracy == "pointwise" else np.maximum(abs(reference), size)
        return _ELEMENT_FACTOR * tolerance * magnitude

    with np.errstate(all="ignore"):
        if accuracy != "exact" and within_bounds(abs(actual - expected), expected):
            return None
        rounded = expected.astype(actual.dtype)
        finite = np.isfinite(rounded)
        same = (actual == rounded) | (np.isnan(actual) & np.isnan(rounded))
        judged = finite & ~np.asarray(excused)
        if accuracy == "exact":
            wrong = ~same
        else:
            wrong = np.where(np.isfinite(actual), ~finite, judged if any_non_finite else ~same & (judged | ~finite))
        if wrong.any():
            unwritten = np.isnan(actual[wrong]).all() and not np.isnan(rounded[wrong]).any()
            return _describe(wrong, actual, expected) + " (fresh memory holds NaN: was it written?)" * bool(unwritten)
        if accuracy == "exact" or not judged.any():
            return None

        reference = np.where(judged, expected, 0)
        error = abs(np.where(judged, actual - expected, 0))
        if within_bounds(error, reference):
            return None
        size = rms(reference)
        # Inputs are of order 1, so an error of half a unit in their last place is always allowed.
        noise = _ROUNDINGS * (np.nan_to_num(np.where(judged, sensitivity(), 0), posinf=0) + unit / 2)
        if rms(error) > tolerance * size + rms(noise):
            relative = rms(error) / size if size else np.inf
            worst = _describe(error == error.max(), actual, expected, count=False)
            return f"the relative L2 error is {relative:.2g}, above {tolerance:g}; {worst}"
        spread = noise if accuracy == "pointwise" else np.maximum(noise, rms(noise))
        wrong = error > element_bound(reference, size) + _ELEMENT_FACTOR * spread
        return _describe(wrong, actual, expected) if wrong.any() else None


def _describe(wrong: Array, actual: Array, expected: Array, count: bool = True) -> str:
    index = tuple(map(int, np.unravel_index(np.argmax(wrong), wrong.shape)))
    example = f"at {list(index)} it is {actual[index]:.9g} and should be {expected[index]:.9g}"
    return f"{np.count_nonzero(wrong)} of {wrong.size} elements are wrong; {example}" if count else example
