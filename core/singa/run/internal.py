"""What the command line may use of this package, beyond its public names."""

from singa.run._folder import draw_in_folder as draw_in_folder
from singa.run._metrics import REGRESSION_METRICS as REGRESSION_METRICS
from singa.run._onnx_predict import predictions_of_onnx as predictions_of_onnx
from singa.run._output import CSV_SUFFIXES as CSV_SUFFIXES
from singa.run._output import digits_of as digits_of
from singa.run._output import write_rows as write_rows

__all__: list[str] = []
