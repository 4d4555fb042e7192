"""Pooling layers."""

from __future__ import annotations

from typing import Any

from singa import _checks
from singa.attr import ExtraLayerAttribute
from singa.engine import specs
from singa.engine.specs import Shape
from singa.errors import ArgumentError
from singa.layer._shapes import SampleShape
from singa.layer._window import WindowLayer
from singa.proto.model_pb2 import PoolingConf

_MODES = {"max": PoolingConf.MAX, "avg": PoolingConf.AVE, "ave": PoolingConf.AVE, "average": PoolingConf.AVE}


class Pooling2D(WindowLayer):
    """The maximum or the average of each window of each channel::

        y[c, i, j] = max or mean, over the window u, v, of x[c, i·stride + u - pad, j·stride + v - pad]

    `mode` is `PoolingConf.MAX` or `PoolingConf.AVE`, or 'max' or 'avg'. The window's arguments are those of `Conv2D`.
    `global_pooling` replaces them by one window over the whole image, and `ceil_mode` rounds the output size up. An
    average counts the padding as zeros, unless `count_include_pad` is False.

    >>> import numpy as np
    >>> np.asarray(Pooling2D("pool", "max", 2, 2, border_mode="valid")(np.arange(8).reshape(1, 1, 2, 4))).tolist()
    [[[[5.0, 7.0]]]]
    """

    _kind = "pooling"

    def __init__(
        self,
        name: str,
        mode: int | str,
        kernel: int | tuple[int, int] = 3,
        stride: int | tuple[int, int] = 2,
        border_mode: str = "same",
        pad: int | tuple[int, int] | None = None,
        data_format: str = "NCHW",
        input_sample_shape: Any = None,
        *,
        global_pooling: bool = False,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        layer_attr: ExtraLayerAttribute | None = None,
    ) -> None:
        super().__init__(name, layer_attr=layer_attr)
        conf = self.conf.pooling_conf
        if isinstance(mode, str):
            mode = _MODES[_checks.choice(f"{name}: mode", mode, _MODES)]
        conf.pool = _checks.integer(f"{name}: mode (PoolingConf.MAX or AVE)", mode, PoolingConf.MAX, PoolingConf.AVE)
        self._mode = "max" if conf.pool == PoolingConf.MAX else "average"
        self._global = conf.global_pooling = _checks.boolean(f"{name}: global_pooling", global_pooling)
        self._ceil = conf.ceil = _checks.boolean(f"{name}: ceil_mode", ceil_mode)
        self._count_include_pad = _checks.boolean(f"{name}: count_include_pad", count_include_pad)
        self._set_data_format(data_format)
        self._set_window(*((1, 1, border_mode, 0) if self._global else (kernel, stride, border_mode, pad)))
        if any(p >= k for p, k in zip(self._pad, self._kernel_size, strict=True)):
            raise ArgumentError(f"{name}: pad must be smaller than the kernel, got pad {pad} and kernel {kernel}.")
        self._write_window_to(conf)
        self._set_up_if_given(input_sample_shape)

    def spec(self, shape: Shape, training: bool) -> specs.Pooling:
        if self._global:
            return specs.Pooling(shape, self._mode, (shape[2], shape[3]), (1, 1))
        window = self._kernel_size, self._stride, self._pad
        return specs.Pooling(shape, self._mode, *window, self._ceil, self._count_include_pad)

    def output_sample_shape(self, sample: SampleShape) -> SampleShape:
        image = self._as_image(sample)
        spec = self.spec((1, *image), False)
        self._require_window_fits(image, spec.kernel, spec.pad)
        return spec.output_shape[3:] if len(sample) == 1 else self._from_image(spec.output_shape[1:])


class _FixedMode(Pooling2D):
    _pool: int

    def __init__(
        self,
        name: str,
        kernel: int | tuple[int, int] = 3,
        stride: int | tuple[int, int] = 2,
        border_mode: str = "same",
        pad: int | tuple[int, int] | None = None,
        data_format: str = "NCHW",
        input_sample_shape: Any = None,
        *,
        global_pooling: bool = False,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        layer_attr: ExtraLayerAttribute | None = None,
    ) -> None:
        rest = kernel, stride, border_mode, pad, data_format, input_sample_shape
        super().__init__(
            name,
            self._pool,
            *rest,
            global_pooling=global_pooling,
            ceil_mode=ceil_mode,
            count_include_pad=count_include_pad,
            layer_attr=layer_attr,
        )


class MaxPooling2D(_FixedMode):
    """``y[c, i, j] = max x[c, i·stride + u - pad, j·stride + v - pad]`` over the window u, v. See `Pooling2D`.

    On a tie, the first cell gets the whole gradient.
    """

    _pool = PoolingConf.MAX


class AvgPooling2D(_FixedMode):
    """``y[c, i, j] = mean x[c, i·stride + u - pad, j·stride + v - pad]`` over the window u, v. See `Pooling2D`."""

    _pool = PoolingConf.AVE


class MaxPooling1D(MaxPooling2D):
    """``y[c, i] = max x[c, i·stride + u - pad]`` over the window u, for samples ``(L,)`` or ``(C, L)``."""

    _one_dimensional = True


class AvgPooling1D(AvgPooling2D):
    """``y[c, i] = mean x[c, i·stride + u - pad]`` over the window u, for samples ``(L,)`` or ``(C, L)``."""

    _one_dimensional = True
