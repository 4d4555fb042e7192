"""PyTorch tensors and pandas frames serve wherever a NumPy array does."""

import numpy as np
import pytest

from singa import layer, loss, metric, net, ops, optimizer, tensor
from support.oracle import normal

close = np.testing.assert_allclose


def one_dense_layer(outputs, cost=None):
    model = net.FeedForwardNet(cost)
    model.add(layer.Dense("a", outputs, input_sample_shape=(4,)))
    return model


def foreign(library, array):
    module = pytest.importorskip(library.split()[0])
    return {
        "torch": lambda: module.tensor(array, requires_grad=array.dtype.kind == "f"),
        "pandas": lambda: (module.DataFrame if array.ndim == 2 else module.Series)(
            array, index=[7, 3, 5][: len(array)]
        ),
        "pandas nullable": lambda: foreign("pandas", array).convert_dtypes(),
    }[library]()


USES = {
    "from_numpy": lambda x, y, model: tensor.from_numpy(x),
    "copy_from_numpy": lambda x, y, model: (one := tensor.Tensor((3, 4)), one.copy_from_numpy(x))[0],
    "tensor function": lambda x, y, model: tensor.relu(x),
    "tensor operator": lambda x, y, model: tensor.from_numpy(np.ones((3, 4), "f")) + x,
    "from_sequences": lambda x, y, model: tensor.from_sequences([x, x]),
    "ops": lambda x, y, model: ops.cross_entropy(ops.tanh(x), y),
    "grad": lambda x, y, model: ops.grad(lambda x: ops.sum(x * x))(x),
    "compile": lambda x, y, model: ops.compile(lambda x: x * 2)(x),
    "layer": lambda x, y, model: model.layers[0](x),
    "layer by hand": lambda x, y, model: (model.layers[0].forward(True, x), model.layers[0].backward(True, x)[0])[1],
    "merge": lambda x, y, model: layer.Merge("m", (4,)).forward(False, [x, x]),
    "net": lambda x, y, model: model(x),
    "net by name": lambda x, y, model: model.predict({"a": x}),
    "net by hand": lambda x, y, model: (model.forward(True, x), list(model.backward(x)))[1][0][2][0],
    "train": lambda x, y, model: model.train(x, y)[0][0],
    "evaluate": lambda x, y, model: model.evaluate(x, y)[0],
    "loss": lambda x, y, model: model.loss.forward(True, x, y),
    "metric": lambda x, y, model: metric.Accuracy().forward(x, y),
    "class weights": lambda x, y, model: loss.SoftmaxCrossEntropy(class_weights=y).evaluate(False, np.eye(3), y),
    "update": lambda x, y, model: optimizer.SGD(lr=1).apply(0, x, tensor.from_numpy(np.ones((3, 4), "f")), "w"),
}


@pytest.mark.parametrize("library", ["torch", "pandas", "pandas nullable"])
@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_arrays_of_other_libraries(library, use):
    model = one_dense_layer(4, loss.SoftmaxCrossEntropy())
    x, y = normal(3, 4), np.int64([2, 0, 1])
    close(use(foreign(library, x), foreign(library, y), model), use(x, y, model), 1e-5)


def test_a_row_of_a_dataframe_is_one_sample():
    model, x = one_dense_layer(2), normal(3, 4)
    close(model.predict(foreign("pandas", x).iloc[1]), model.predict(x[1]))
