"""The parts of the reference engine that the conformance kit uses to find tied maxima and relu inputs near zero."""

from singa.engine._reference import recurrent
from singa.engine._reference.windows import PaddedImages as PaddedImages

__all__: list[str] = []

ReferenceRecurrent = recurrent.Recurrent
