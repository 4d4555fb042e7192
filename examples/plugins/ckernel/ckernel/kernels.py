"""To be replayed, this Python only allocates and calls C. It never computes with the data, nor copies it."""

from ckernel._softmax import ffi, lib
from singa.engine import Kernel
from singacpp import replay

FORWARD, BACKWARD = ffi.addressof(lib, "softmax_forward"), ffi.addressof(lib, "softmax_backward")


def matrix(array):
    """The fields of the C struct of that name."""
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
