"""The parts of the reference engine with which the conformance kit finds ties and kinks."""

from singa.engine._reference import recurrent
from singa.engine._reference.windows import Canvas as Canvas

__all__: list[str] = []

ReferenceRecurrent = recurrent.Recurrent
