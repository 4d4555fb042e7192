"""A sigmoid in gpukit's dialect, which builds as OpenCL C and as CUDA C++."""

from singa_gpukit.parts import GpuKernel

SOURCE = """
KERNEL void forward(GLOBAL const float *x, GLOBAL float *y, int count) {
    FOR_EACH (i, count)
        y[i] = 1.0f / (1.0f + exp(-x[i]));
}

KERNEL void backward(GLOBAL const float *y, GLOBAL const float *dy, GLOBAL float *dx, int count) {
    FOR_EACH (i, count)
        dx[i] = dy[i] * y[i] * (1.0f - y[i]);
}
"""


class Sigmoid(GpuKernel):
    """The base class declines float64, and arrays that are too large for an int."""

    recordable = True  # both passes only allocate and launch, so they may be replayed

    def __init__(self, spec, device):
        super().__init__(spec, device)
        self.functions = device.compile(SOURCE)

    def forward(self, x):
        y = self.device.empty(x.shape)
        self.functions["forward"](self.device.groups(x.size), x, y, x.size)
        return y, y

    def backward(self, y, dy, wanted):
        dx = self.device.empty(y.shape)
        self.functions["backward"](self.device.groups(y.size), y, dy, dx, y.size)
        return (dx,)
