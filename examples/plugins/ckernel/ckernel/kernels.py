"""A softmax in C. So that it can be replayed, this Python only allocates and calls C, and never touches the data."""

from ckernel._softmax import ffi, lib
from singa.engine import Kernel
from singacpp import replay

FORWARD, BACKWARD = ffi.addressof(lib, "softmax_forward"), ffi.addressof(lib, "softmax_backward")


def matrix(array):
    """`array` as the fields of the struct `matrix` in softmax.h: a pointer, and the strides in elements."""
    return ffi.cast("float *", array.ctypes.data), *(stride // array.itemsize for stride in array.strides)


class Softmax(Kernel):
    recorder = replay.Recorder

    @classmethod
    def declines(cls, spec):
        return None if spec.dtype == "float32" else "its C is written for float32"

    def forward(self, x):
        y = self.device.empty(x.shape)
        replay.call(FORWARD, *x.shape, matrix(x), matrix(y))
        return y, y

    def backward(self, y, dy, wanted):
        dx = self.device.empty(y.shape)
        replay.call(BACKWARD, *y.shape, matrix(y), matrix(dy), matrix(dx))
        return (dx,)
