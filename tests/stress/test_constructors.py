"""Whatever a layer is given, it works or raises one of our errors."""

import inspect
import random
import warnings

import numpy as np
import pytest

from singa import attr, errors, layer
from support.fuzz import SCALE

REQUIRED = {"nb_kernels": 2, "mode": 0, "num_output": 2, "axis": 1, "slice_point": [1], "hidden_size": 2}
REQUIRED |= {"name": "l", "input_dim": 3, "output_dim": 2, "shape": (-1,), "num_heads": 2, "groups": 2}
ODD = [
    *(None, True, False, -1, 0, 1, 2, 3, 7, 2**31, 2**70, 10**400, np.int8(2), 0.5, -0.5, 1e300, float("nan"), 2j),
    *("", "x", "valid", "NHWC", "gru", "skip", b"x", (), (1,), (2, 1), (0, 0), (1, 2, 3), (None,), [1, 2], [[1]], [[]]),
    *((None, 2), ((2,), (2,)), np.ones(2), np.ones(()), {}, {1: 2}, {"init": None}, {"init": "gaussian"}, object()),
    *({"name": 3}, {"clamp": -1}, {"init": "constant", "value": 1e300}, attr.ParamAttr("p"), attr.ExtraAttr(1, 0.5)),
]
SHAPES = [(), (4,), (None,), (3, 4), (None, 4), (2, 5, 5), (1, 2, 3, 2)]
JOINING = layer.Concat, layer.Merge, layer.Product
CLASSES = [
    kind
    for kind in (getattr(layer, name) for name in layer.__all__)
    if isinstance(kind, type) and kind not in (layer.Layer, layer.KernelLayer, layer.Module, layer.AttentionCache)
]


def attempt(kind, draw):
    parameters = inspect.signature(kind.__init__).parameters
    names = [
        name for name, parameter in parameters.items() if name != "self" and parameter.kind != parameter.VAR_KEYWORD
    ]
    arguments = {name: REQUIRED[name] for name in names if parameters[name].default is inspect.Parameter.empty}
    arguments |= {name: draw.choice(ODD) for name in draw.sample(names, draw.randint(0, 2))}
    subject, shape, copies = kind(**arguments), draw.choice(SHAPES), 2 if kind in JOINING else 1
    subject.setup([shape] * copies)
    x = np.ones((2, *(size or 3 for size in shape)))
    subject.backward(True, subject.forward(True, [x] * copies))


@pytest.mark.parametrize("kind", CLASSES)
def test_fuzz_constructors(kind):
    draw, worked = random.Random(kind.__name__), 0
    for _ in range(300 * SCALE):
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                attempt(kind, draw)
            worked += 1
        except errors.SingaError as error:
            assert len(str(error)) > 20
    assert worked
