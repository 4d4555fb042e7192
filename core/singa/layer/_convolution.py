"""Convolution layers."""

from __future__ import annotations

from typing import Any

from singa import _checks
from singa.attr import ExtraLayerAttribute, ParameterAttribute
from singa.engine import specs
from singa.engine.specs import Shape
from singa.errors import ArgumentError, ShapeError
from singa.layer._parameter import SpecDict
from singa.layer._shapes import SampleShape
from singa.layer._window import WindowLayer

_PREFERENCES = ("fastest", "limited_workspace", "no_workspace", "autotune")


class Filtering(WindowLayer):
    """What a convolution and its transpose share: filters in groups, and a bias for each."""

    def spec(self, shape: Shape, training: bool) -> specs.Convolution | specs.ConvTranspose:
        raise NotImplementedError

    def create_parameters(self, sample: SampleShape) -> None:
        spec = self.spec((1, *self._as_image(sample)), False)
        fan_in = _checks.integer(f"{self.name}: the size of one filter", spec.weight_shape[1])
        self._allocate(0, spec.weight_shape, (fan_in, spec.weight_shape[0]))
        if spec.bias:
            self._allocate(1, (self._filters,))

    def _set_filters(self, nb_kernels: int, groups: int) -> None:
        name, conf = self.name, self.conf.convolution_conf
        self._filters = conf.num_output = _checks.integer(f"{name}: nb_kernels", nb_kernels)
        self._groups = conf.group = _checks.integer(f"{name}: groups", groups)
        if self._filters % self._groups:
            raise ArgumentError(f"{name}: {nb_kernels} kernels do not divide into {groups} groups.")

    def _write_window_to(self, conf: Any) -> None:
        super()._write_window_to(conf)
        conf.dilation = list(self._dilation)

    def _grouped_image(self, sample: SampleShape) -> Shape:
        image = self._as_image(sample)
        if image[0] % self._groups:
            raise ShapeError(f"{self.name}: {image[0]} input channels do not divide into {self._groups} groups.")
        return image

    def _fixed_sizes(self, sample: SampleShape) -> Any:
        return self._as_image(sample)[0]


class Conv2D(Filtering):
    """Cross-correlation with zero padding, from ``(N, C, H, W)`` to ``(N, nb_kernels, H', W')``::

        y[f, i, j] = b[f] + Σ W[f, c, u, v] · x[c, i·stride + u·dilation - pad, j·stride + v·dilation - pad]

    The sum is over the window ``u, v`` and over the channels c in the group of filter f. `kernel`, `stride`, `pad` and
    `dilation` are an int or ``(height, width)``. `pad` overrides `border_mode`, which is 'same'
    (``kernel // 2 · dilation``) or 'valid' (0). The weight is stored as ``(nb_kernels, C / groups · kh · kw)`` in
    either `data_format`. `cudnn_prefer` and `workspace_byte_limit`, in MB, guide cuDNN's choice of algorithm.

    >>> import numpy as np
    >>> Conv2D("conv", 8, kernel=3, stride=2)(np.zeros((4, 3, 32, 32))).shape
    (4, 8, 16, 16)
    """

    _kind = "convolution"

    def __init__(
        self,
        name: str,
        nb_kernels: int,
        kernel: int | tuple[int, int] = 3,
        stride: int | tuple[int, int] = 1,
        border_mode: str = "same",
        cudnn_prefer: str = "fastest",
        workspace_byte_limit: int = 1024,
        data_format: str = "NCHW",
        use_bias: bool = True,
        W_specs: SpecDict | None = None,
        b_specs: SpecDict | None = None,
        pad: int | tuple[int, int] | None = None,
        input_sample_shape: Any = None,
        *,
        groups: int = 1,
        dilation: int | tuple[int, int] = 1,
        param_attr: ParameterAttribute | None = None,
        bias_attr: ParameterAttribute | bool | None = None,
        layer_attr: ExtraLayerAttribute | None = None,
    ) -> None:
        super().__init__(name, layer_attr=layer_attr)
        conf = self.conf.convolution_conf
        self._set_filters(nb_kernels, groups)
        self._prefer = conf.prefer = _checks.choice(f"{name}: cudnn_prefer", cudnn_prefer, _PREFERENCES)
        conf.workspace_byte_limit = _checks.integer(f"{name}: workspace_byte_limit", workspace_byte_limit, 0)
        self._workspace_limit = conf.workspace_byte_limit << 20
        self._set_data_format(data_format)
        self._set_window(kernel, stride, border_mode, pad, dilation)
        self._write_window_to(conf)
        self._declare_weight_and_bias(conf, use_bias, W_specs, b_specs, param_attr, bias_attr)
        self._set_up_if_given(input_sample_shape)

    def spec(self, shape: Shape, training: bool) -> specs.Convolution:
        window = self._kernel_size, self._stride, self._pad, self._dilation
        hints = self._prefer, self._workspace_limit
        return specs.Convolution(shape, self._filters, *window, self._groups, self._has_bias, *hints)

    def output_sample_shape(self, sample: SampleShape) -> SampleShape:
        image = self._grouped_image(sample)
        self._require_window_fits(image, self._kernel_size, self._pad)
        return self._from_image(self.spec((1, *image), False).output_shape[1:])


class Conv1D(Conv2D):
    """`Conv2D` along one axis: ``y[f, i] = b[f] + Σ W[f, c, u] · x[c, i·stride + u·dilation - pad]``.

    Samples ``(L,)`` or ``(C, L)`` become ``(nb_kernels, L')``. With ``data_format='NHWC'`` the channels come last, as
    they do after an `Embedding`.
    """

    _one_dimensional = True

    def __init__(
        self,
        name: str,
        nb_kernels: int,
        kernel: int = 3,
        stride: int = 1,
        border_mode: str = "same",
        cudnn_prefer: str = "fastest",
        workspace_byte_limit: int = 1024,
        use_bias: bool = True,
        W_specs: SpecDict | None = None,
        b_specs: SpecDict | None = None,
        pad: int | None = None,
        input_sample_shape: Any = None,
        *,
        data_format: str = "NCHW",
        groups: int = 1,
        dilation: int = 1,
        param_attr: ParameterAttribute | None = None,
        bias_attr: ParameterAttribute | bool | None = None,
        layer_attr: ExtraLayerAttribute | None = None,
    ) -> None:
        first = name, nb_kernels, kernel, stride, border_mode, cudnn_prefer, workspace_byte_limit
        rest = data_format, use_bias, W_specs, b_specs, pad, input_sample_shape
        attributes: dict[str, Any] = {"param_attr": param_attr, "bias_attr": bias_attr, "layer_attr": layer_attr}
        super().__init__(*first, *rest, groups=groups, dilation=dilation, **attributes)


class ConvTranspose2D(Filtering):
    """The transpose of a `Conv2D` with this window. It spreads each pixel over a window of a larger image::

        y[f, i·stride + u·dilation - pad, j·stride + v·dilation - pad] += W[c, f, u, v] · x[c, i, j]

    Here y starts as the bias. An axis of n cells becomes
    ``(n - 1)·stride - 2·pad + dilation·(kernel - 1) + 1 + output_padding``, so the defaults double it. `output_padding`
    must be below `stride`. The weight is stored as ``(C, nb_kernels / groups · kh · kw)``, which is PyTorch's with its
    last axes joined.

    >>> ConvTranspose2D("up", 16, input_sample_shape=(32, 5, 7)).get_output_sample_shape()
    (16, 10, 14)
    """

    _kind = "convtranspose"

    def __init__(
        self,
        name: str,
        nb_kernels: int,
        kernel: int | tuple[int, int] = 2,
        stride: int | tuple[int, int] = 2,
        *,
        pad: int | tuple[int, int] = 0,
        output_padding: int | tuple[int, int] = 0,
        groups: int = 1,
        dilation: int | tuple[int, int] = 1,
        data_format: str = "NCHW",
        use_bias: bool = True,
        W_specs: SpecDict | None = None,
        b_specs: SpecDict | None = None,
        input_sample_shape: Any = None,
        param_attr: ParameterAttribute | None = None,
        bias_attr: ParameterAttribute | bool | None = None,
        layer_attr: ExtraLayerAttribute | None = None,
    ) -> None:
        super().__init__(name, layer_attr=layer_attr)
        conf = self.conf.convolution_conf
        self._set_filters(nb_kernels, groups)
        self._set_data_format(data_format)
        self._set_window(kernel, stride, "valid", pad, dilation)
        self._output_padding = self._per_axis("output_padding", output_padding, low=0)
        if any(extra >= step for extra, step in zip(self._output_padding, self._stride, strict=True)):
            raise ArgumentError(f"{name}: output_padding must be below the stride, got {output_padding} and {stride}.")
        self._write_window_to(conf)
        self._declare_weight_and_bias(conf, use_bias, W_specs, b_specs, param_attr, bias_attr)
        self._set_up_if_given(input_sample_shape)

    def spec(self, shape: Shape, training: bool) -> specs.ConvTranspose:
        window = self._kernel_size, self._stride, self._pad, self._dilation
        return specs.ConvTranspose(shape, self._filters, *window, self._groups, self._has_bias, self._output_padding)

    def output_sample_shape(self, sample: SampleShape) -> SampleShape:
        image = self._grouped_image(sample)
        output = self.spec((1, *image), False).output_shape[1:]
        if min(output) < 1:
            raise ShapeError(f"{self.name}: pad {self.pad} leaves nothing of the output for images of {image[1:]}.")
        _checks.pair(f"{self.name}: the output's size", output[1:])
        return self._from_image(output)
