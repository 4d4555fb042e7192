"""Damaged checkpoints, columns that nothing reads, and other libraries' arrays."""

import json
import warnings

import numpy as np
import pytest

from singa import callback, checkpoint, errors, formats, layer, loss, net, parameters, reader, trainer
from support.training import assert_same_bits, linear, mlp, points, trainer_of, weights

X, Y = points(24)


def trained(source, passes=1, **options):
    sgd = trainer_of(mlp())
    sgd.train(source, passes, **options)
    return sgd


def test_no_changed_byte_goes_unnoticed(tmp_path):
    checkpoint.save(path := tmp_path / "net.safetensors", linear(), {"classes": ["a", "b", "c"]})
    whole, content = checkpoint.load(path), path.read_bytes()
    for place in range(len(content)):
        path.write_bytes(content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :])
        try:
            found = checkpoint.load(path)
        except errors.FormatError:
            continue
        assert (found.step, found.metadata) == (whole.step, whole.metadata)  # only the checksum's own name was hit
        assert_same_bits(found.weights, whole.weights)


def test_equal_checkpoints_are_equal_files(tmp_path):
    for number in range(12):
        checkpoint.save(tmp_path / str(number), linear())
    assert len({path.read_bytes() for path in tmp_path.iterdir()}) == 1


def test_the_newest_whole_checkpoint_is_named(tmp_path):
    trained(lambda: [(X, Y)], 3, callbacks=[callback.Checkpointer(tmp_path)])
    _, second, third = sorted(tmp_path.glob("step-*"))
    second.write_bytes(second.read_bytes()[:-9])
    third.write_bytes(third.read_bytes()[:-40] + bytes(40))
    with pytest.raises(errors.FormatError, match=r"00003.safetensors is damaged.*whole one is .*00001.safetensors"):
        checkpoint.load(tmp_path)


def test_nan_weights_in_a_file_without_a_checksum(tmp_path):
    trained(lambda: [(X, Y)]).save_checkpoint(path := tmp_path / "run")
    arrays, entries = formats.read_safetensors(path)
    assert json.loads(entries["singa.checkpoint"])["version"] == 1
    arrays["out/bias"][1] = np.nan
    formats.write_safetensors(path, arrays, {"singa.checkpoint": entries["singa.checkpoint"]})
    with pytest.raises(errors.FormatError, match="out/bias holds NaN"):
        checkpoint.load(path)


def test_a_net_that_was_saved_with_nan_opens_with_a_warning(tmp_path):
    parameters.create(model := linear())["fc/bias"] = np.float32([0, np.nan, 0])
    checkpoint.save(tmp_path / "net", model)
    with pytest.warns(UserWarning, match="fc/bias .* holds NaN"):
        checkpoint.load(tmp_path / "net")


@pytest.mark.parametrize("batch", [(X, Y, Y), list(zip(X, Y, Y, strict=True))])
def test_a_column_that_nothing_reads(batch):
    with pytest.warns(UserWarning, match="3 columns, but the net reads only column 0") as seen:
        trained(lambda: [batch, batch], 2)
    assert len(seen) == 1
    with warnings.catch_warnings(action="error"):
        trained(lambda: [batch], feeding={"fc": 0, "label": 1})
        trainer.infer(model := linear(), parameters.create(model), list(zip(X, Y, strict=True)))


def test_a_test_set_with_only_ignored_labels():
    model = net.FeedForwardNet(loss.SoftmaxCrossEntropy(ignore_index=255))
    model.add(layer.Dense("fc", 3, input_sample_shape=(8,)))
    ignored = X, np.full(24, 255)
    with pytest.raises(errors.ArgumentError, match="ignore_index"):
        trainer.evaluate(model, lambda: [ignored])
    assert trainer.evaluate(model, lambda: [ignored, (X, Y)]).cost == trainer.evaluate(model, lambda: [(X, Y)]).cost


def test_dataframes_and_their_rows():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(X, columns=list("abcdefgh"), index=range(100, 124)).astype({"a": "Float32"})
    labels = pandas.Series(Y, index=frame.index)
    rows = reader.batch(lambda: zip((row for _, row in frame.iterrows()), labels, strict=True), 24)
    expected = trained(lambda: [(X, Y)])
    for source in lambda: [(frame, labels)], rows:
        assert_same_bits(weights(trained(source)), weights(expected))
    np.testing.assert_array_equal(trainer.infer(expected.net, expected.parameters, frame), expected.net.predict(X))
    with pytest.raises(errors.ArgumentTypeError, match=r"column 0 .* numbers only"):
        trained(lambda: [(frame.assign(b="7"), labels)])


def test_pytorch_tensors_and_a_data_loader():
    torch = pytest.importorskip("torch")
    x, y = torch.tensor(X, requires_grad=True), torch.tensor(Y)
    rows = torch.utils.data.TensorDataset(x, y)
    loader = torch.utils.data.DataLoader(rows, 24)
    expected = weights(trained(lambda: [(X, Y)]))
    for source in loader, reader.buffered(loader, 2), lambda: loader, lambda: [(x, y)], reader.batch(lambda: rows, 24):
        assert_same_bits(weights(trained(source)), expected)


def test_a_shuffling_data_loader_resumes_exactly(tmp_path):
    torch = pytest.importorskip("torch")
    rows = torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(Y))
    loader = torch.utils.data.DataLoader(rows, 8, shuffle=True)
    torch.manual_seed(0)
    whole = trained(loader, 3)
    torch.manual_seed(0)
    trained(loader, 3, max_steps=4).save_checkpoint(tmp_path / "run")
    (resumed := trainer_of(mlp())).restore(tmp_path / "run")
    resumed.train(loader, 3)
    assert_same_bits(weights(resumed), weights(whole))


def test_the_pool_has_items_and_values():
    pool = parameters.create(linear())
    assert_same_bits(dict(pool.items()), {name: pool[name] for name in pool})
    assert [value.shape for value in pool.values()] == [(8, 3), (3,)]
