"""What test_oclgrind.py runs on the simulator: ``python under_oclgrind.py cpu | gpu | tiles | small | race | overrun``.

The simulator is slow, so the shapes are the smallest that are ragged and span several work-groups and tiles.
"""

import dataclasses
import itertools
import sys

import pyopencl as cl

from singa.engine import specs
from singa.testing import conformance
from singa_gpukit import _program
from singacl._device import OpenCLDevice
from support.gpukit import gpukit, in_packs, map_of, programs


class Watched(OpenCLDevice):
    """Notes what it launches. It has no pool, whose rounded sizes would hide a small overrun."""

    def __init__(self, tuning):
        super().__init__(0, dataclasses.replace(tuning, units=8))
        assert "Oclgrind" in self.describe()
        self.launched = set()

    def allocate(self, nbytes):
        return cl.Buffer(self._context, cl.mem_flags.READ_WRITE, nbytes)

    def build(self, program):
        def noting(name, launch):
            return lambda *arguments: (self.launched.add((program.name, name)), launch(*arguments))

        return {name: noting(name, launch) for name, launch in super().build(program).items()}

    def check(self, *run):
        """Check a spec or a fused run. With a layout other than its default, the kit calls each pass only once."""
        members = tuple(dataclasses.replace(spec, training=True) for spec in run)
        spec = specs.Fused(members, training=True) if len(run) > 1 else members[0]
        assert conformance.Case(spec, layout="reversed").check("singacl", device=self).status == "passed"


def everything_but_tiles(device):
    image, rows = (3, 5, 9, 11), (11, 37)
    relu, pad = specs.Activation(image, "relu", 0.1), (1, 1)
    device.check(specs.BatchNorm(image, True), specs.Merge(image, 3), relu)
    for spec in [
        relu,
        specs.Activation(image, "tanh"),
        specs.PReLU(image, 5),
        specs.Dropout((5, 1001), 0.3),
        specs.BatchNorm((2, 2, 47, 47), True),
        specs.BatchNorm(rows, False),
        specs.BatchNorm((600, 33), True),  # has many parts
        specs.Dropout((5, 1000), 0.3),
        *in_packs(),
        specs.LRN(image, 3, 0.5, 0.75, 2.0),
        specs.Softmax((3, 300)),
        specs.L2Norm(rows, 0.01),
        specs.LayerNorm(rows),
        specs.GELU(rows),
        specs.Attention(1, 2, 1, 3, 67, 5, 0.5, True, (1, 1, 3, 67), 0.25),
        specs.Attention(1, 1, 1, 66, 3, 33, 0.5),
        specs.Attention(1, 1, 1, 2, 3, 129, 0.5),
        specs.Pooling(image, "max", (3, 3), (2, 2), pad, ceil=True),
        specs.Pooling(image, "max", (2, 2), (2, 3)),
        specs.Pooling(image, "average", (3, 2), (2, 1), pad, ceil=True),
        specs.Pooling(image, "average", (9, 11), (1, 1)),
        specs.Convolution((2, 4, 7, 6), 4, (2, 3), (2, 1), pad, (1, 2), groups=2),
        specs.Convolution((1, 2, 4, 3), 10, (1, 2), (2, 1), groups=2),
        specs.ConvTranspose((2, 4, 3, 3), 6, (2, 3), (2, 2), (0, 1), groups=2, output_padding=(1, 0)),
        specs.GroupNorm((3, 6, 9, 11), 2),
        specs.Resize(image, (13, 4), "bilinear"),
        specs.Dense(3, 5, 7),
        specs.Recurrent(3, 2, 3, 3, "gru", bidirectional=True, skip=True),
        specs.Recurrent(3, 2, 2, 3, "lstm"),
        specs.Embedding(40, 7, 33),
        specs.SoftmaxCrossEntropy(*rows, smoothing=0.1),
        specs.SoftmaxCrossEntropy(*rows, distributions=True),
        specs.SigmoidCrossEntropy(*rows),
        specs.Accuracy(*rows),
        specs.TopK(*rows, 3),
        *(specs.Elementwise(rows, "add", operand) for operand in ("number", "full", "single", "row", "column")),
        *(specs.Reduce((70, 37), "abs_sum", axis) for axis in (None, 0, 1)),
        specs.Transpose((2, 35, 2, 37), (2, 3, 0, 1)),
        specs.Transpose(image, (2, 0, 1, 3)),
        specs.Copy((3, 8, 9, 11), image, 1, 4),
        map_of(["add", "where"], image, (image, (3, 1, 9, 1))),
        specs.ReduceAxes((3, 70, 5, 2, 9), "max", (1, 4)),
        specs.ReduceAxes((2, 2100), "sum", (1,)),
        specs.BatchedMatmul((3,), 2, 5, 7, transpose_b=True),
        specs.StridedCopy((2, 35, 37), (1400, 38, 1), (1, -2, 70)),
        specs.StridedCopy((5, 7, 33), (300, -40, 1), (0, 70, 2)),
        specs.Scatter(40, 7, 33),
        specs.Random(1001, "gaussian"),
        specs.Matmul(3, 5, 300),  # is split
        specs.Update(*rows, "rmsprop", momentum=True, centered=True),
        specs.Update(*rows, "adam", touched=5, amsgrad=True),
        specs.Update(*rows, "lamb", touched=5, trust_ratio=True),
        specs.Updates((specs.Update(13, 103, "adam"), specs.Update(1, 3, "adam", amsgrad=True)) * 13, (0, 1) * 13),
    ]:
        device.check(spec)
    padded = specs.Recurrent(3, 2, 2, 3, "tanh", training=True)
    for seed in itertools.count():  # the kit draws whether there are lengths
        if ("recurrent", "clear_padding") in device.launched or seed > 20:
            break
        conformance.Case(padded, layout="reversed", seed=seed).check("singacl", device=device)

    offered = {(program.name, name) for program in programs(device.tuning) for name in program.signatures}
    missed = offered - device.launched
    assert not missed, f"no case launches {missed}"


def each_tile(tuning):
    """Both directions of fetching each operand, with windows and without."""
    for tile in tuning.tiles:
        device = Watched(dataclasses.replace(tuning, tiles=(tile,)))
        device.check(specs.Matmul(tile.rows + 3, 5, tile.depth + 1, transpose_a=True))
        device.check(specs.Matmul(5, tile.columns + 3, tile.depth + 1, transpose_b=True))
        device.check(specs.Convolution((2, 3, 3, 3), 5, (2, 2), pad=(1, 0), bias=False))
    # One work-group goes on past the end of its table of offsets.
    device.tuning = dataclasses.replace(device.tuning, units=1)
    device.check(specs.Convolution((1, 1, 17, 17), 1, (1, 1), bias=False))


def plant(file, old, new):
    """Put a fault into the source `file`."""
    read = _program._read
    assert old in read(file)
    _program._read = lambda name: read(name).replace(old, new, 1) if name == file else read(name)


def main(job):
    if job == "tiles":
        each_tile(gpukit.GPU)
    elif job == "small":
        everything_but_tiles(Watched(gpukit.GPU_64))
        each_tile(gpukit.GPU_64)
        each_tile(gpukit.GPU_128)
    elif job == "cpu":
        everything_but_tiles(Watched(gpukit.CPU))
        each_tile(gpukit.CPU)
    elif job == "gpu":
        everything_but_tiles(Watched(dataclasses.replace(gpukit.GPU, tiles=gpukit.GPU.tiles[-1:])))
    elif job == "race":
        plant("tensor.cl", "BARRIER();", "")
        Watched(gpukit.GPU).check(specs.Transpose((5, 7), (1, 0)))
    else:
        plant("common.h", "i < end_;", "i <= end_;")
        Watched(gpukit.GPU).check(specs.Activation((5, 7), "relu"))


if __name__ == "__main__":
    main(sys.argv[1])
