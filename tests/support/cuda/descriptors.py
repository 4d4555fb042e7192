"""For the cuDNN double: reading descriptors back from the real library, and the memory that they describe."""

import ctypes
import functools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from singa.engine import dispatch, registry, specs
from singa.engine.device import HOST
from singa_cudnn._library import ffi, locate

_TYPES = {"i": ctypes.c_int, "d": ctypes.c_double, "P": ctypes.c_void_p}


class Refusal(Exception):
    """Makes the call return a status."""


@functools.cache
def real_library():
    return ctypes.CDLL(locate())


def query(function, *arguments):
    """Call the real library with descriptors and ctypes values."""
    pointers = [ctypes.c_void_p(int(ffi.cast("uintptr_t", a))) if isinstance(a, ffi.CData) else a for a in arguments]
    status = getattr(real_library(), function)(*pointers)
    assert status == 0, f"{function} gave status {status}"


def read(what, descriptor, letters, *others):
    """The results of ``cudnnGet<what>``, whose types `letters` gives."""
    results = [_TYPES[letter]() for letter in letters]
    query(f"cudnnGet{what}", descriptor, *others, *map(ctypes.byref, results))
    return tuple(result.value for result in results)


def layout(descriptor):
    """The shape of a tensor or a filter, which must hold packed floats, and whether it is channels-last."""
    if "Filter" in ffi.typeof(descriptor).cname:
        data_type, order, *sizes = read("Filter4dDescriptor", descriptor, "iiiiii")
        assert data_type == 0 and order in (0, 1)
        return tuple(sizes), order == 1
    data_type, rank, sizes, strides = ctypes.c_int(), ctypes.c_int(), (ctypes.c_int * 8)(), (ctypes.c_int * 8)()
    query("cudnnGetTensorNdDescriptor", descriptor, 8, ctypes.byref(data_type), ctypes.byref(rank), sizes, strides)
    sizes, strides = sizes[: rank.value], strides[: rank.value]
    channels_last = strides != [np.prod(sizes[axis + 1 :]) for axis in range(rank.value)]
    assert data_type.value == 0
    assert not channels_last or strides == [np.prod(sizes[1:]), 1, sizes[3] * sizes[1], sizes[1]]
    return tuple(sizes), channels_last


def shape(descriptor):
    return layout(descriptor)[0]


class Call(NamedTuple):
    """Stands in for the handle, and gives access to device memory."""

    machine: object
    handle: int

    def tensor(self, descriptor, address):
        sizes, channels_last = layout(descriptor)
        assert len(sizes) == 4, "descriptors of other ranks are accepted, and then fail to run"
        if channels_last:
            return self.machine.array(address, (sizes[0], *sizes[2:], sizes[1])).transpose(0, 3, 1, 2)
        return self.machine.array(address, sizes)

    def values(self, descriptor, address):
        return self.tensor(descriptor, address).astype(np.float64)

    def blend(self, alpha, values, beta, descriptor, address):
        alpha, beta = (ffi.cast("float *", factor)[0] for factor in (alpha, beta))
        target = self.tensor(descriptor, address)
        target[...] = alpha * values.reshape(target.shape) + (beta * target if beta else 0)

    def scribble(self, address, size):
        if size:
            self.machine.array(address, (size,), np.uint8)[:] = 0xFF


def reference(spec):
    spec = replace(spec, dtype="float64", training=True)
    return dispatch.look_up(spec, registry.installed().find("singa"), HOST).kernel


def convolution_spec(x, w, convolution, y):
    *geometry, mode, arithmetic = read("Convolution2dDescriptor", convolution, "i" * 8)
    assert (mode, arithmetic) == (1, 0), "the other mode flips the filter"
    assert read("Convolution2dForwardOutputDim", convolution, "iiii", x, w) == shape(y)
    pad, stride, dilation = zip(geometry[::2], geometry[1::2], strict=True)
    (groups,) = read("ConvolutionGroupCount", convolution, "i")
    return specs.Convolution(shape(x), shape(w)[0], shape(w)[2:], stride, pad, dilation, groups, bias=False)


def pooling_spec(pooling, x, y):
    mode, _, *geometry = read("Pooling2dDescriptor", pooling, "i" * 8)
    assert mode in (1, 2), "only average pooling is modelled"
    assert read("Pooling2dForwardOutputDim", pooling, "iiii", x) == shape(y)
    window, pad, stride = zip(geometry[::2], geometry[1::2], strict=True)
    return specs.Pooling(shape(x), "average", window, stride, pad, count_include_pad=mode == 1)


def lrn_spec(lrn, x):
    return specs.LRN(shape(x), *read("LRNDescriptor", lrn, "iddd"))
