"""Running a net on samples."""

import copy
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from singa import _checks, _foreign, tensor
from singa.errors import ArgumentError, ArgumentTypeError
from singa.layer import Layer, Module
from singa.net import FeedForwardNet, internal
from singa.net.internal import Port, net_of, wiring_of
from singa.parameters import Parameters, copy_into, is_view_of
from singa.trainer._feeding import Feeding, cut, sample_count
from singa.trainer._net_feeding import NetFeeder

Output: TypeAlias = FeedForwardNet | Layer | Sequence[Layer]

_BATCH_SIZE = 256


class Inference:
    """A net's outputs for samples, with the weights that `parameters` had when this was made.

    `output_layer` is a net, which gives what `FeedForwardNet.predict` does; or a layer of a net, or a list of them.
    """

    def __init__(self, output_layer: Output, parameters: Parameters) -> None:
        net, self._results = _resolve(output_layer)
        if not isinstance(parameters, Parameters):
            raise ArgumentTypeError(f"parameters must come from parameters.create or from_tar, got {parameters!r}.")
        self._predicts = output_layer is net
        self._net = self._with_weights(net, parameters)

    def infer(
        self,
        input: Any,
        feeding: Feeding = None,
        field: str | Sequence[str] = "value",
        *,
        batch_size: int = _BATCH_SIZE,
    ) -> Any:
        """An array with a row for each sample of `input`, or a list of arrays for several layers or fields.

        `input` is a list of samples, a tuple of whole arrays, or one array. `field` is 'value', or 'id' for the place
        of the largest value on the last axis. With several of both, the list is ordered by field, then by layer.
        """
        names = field if isinstance(field, list | tuple) and field else [field]
        fields = [_checks.choice("infer: field", name, ("value", "id")) for name in names]
        size = _checks.integer("infer: batch_size", batch_size)
        feeder = NetFeeder(self._net, self._results, feeding, labelled=False)
        columns = feeder.columns(_as_batch(input), "The input")
        parts = []
        for start in range(0, sample_count(columns), size):
            x = cut(columns, slice(start, start + size))
            with feeder.explaining(x, f"The input from sample {start} on" if start else "The input"):
                outputs = [self._net.predict(x)] if self._predicts else internal.infer(self._net, self._results, x)
            parts.append([tensor.to_numpy(output) for output in outputs])
        values: list[NDArray[Any]] = [np.concatenate(pieces) for pieces in zip(*parts, strict=True)]
        arrays = [array if name == "value" else array.argmax(axis=-1) for name in fields for array in values]
        return arrays if len(arrays) > 1 else arrays[0]

    def _with_weights(self, net: FeedForwardNet, parameters: Parameters) -> FeedForwardNet:
        net = copy.deepcopy(net)
        copy_into(parameters, wiring_of(net).parameters())
        return net


class _SingleInference(Inference):
    """For one call. No weight can change meanwhile, so a net that already has the given weights is not copied."""

    def _with_weights(self, net: FeedForwardNet, parameters: Parameters) -> FeedForwardNet:
        is_current = is_view_of(parameters, wiring_of(net).parameters())
        return net if is_current else super()._with_weights(net, parameters)


def infer(
    output_layer: Output,
    parameters: Parameters,
    input: Any,
    feeding: Feeding = None,
    field: str | Sequence[str] = "value",
    *,
    batch_size: int = _BATCH_SIZE,
) -> Any:
    """`Inference` for one call."""
    return _SingleInference(output_layer, parameters).infer(input, feeding, field, batch_size=batch_size)


def _resolve(output: Any) -> tuple[FeedForwardNet, list[Port]]:
    if isinstance(output, FeedForwardNet):
        return output, [wiring_of(output).output()]
    layers = output if isinstance(output, list | tuple) else [output]
    if not layers or not all(isinstance(layer, Layer) for layer in layers):
        raise ArgumentTypeError(f"output_layer must be a net, a layer or a list of layers, got {output!r}.")
    net = net_of(*layers)
    if net is None:
        cure = " A Module is called directly: module(x)." if isinstance(output, Module) else ""
        raise ArgumentError(f"output_layer: no net holds {', '.join(layer.name for layer in layers)}.{cure}")
    return net, [port for layer in layers for port in wiring_of(net).node(layer.name, "output_layer").ports]


def _as_batch(given: Any) -> Any:
    """A net with one input may be given its values with no tuple around them."""
    if _foreign.is_array(given):
        return (given,)
    if isinstance(given, list):
        return [sample if isinstance(sample, list | tuple) else (sample,) for sample in given]
    return given
