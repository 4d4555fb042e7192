import os
import pickle
import warnings

import numpy as np
import pytest

from singa import checkpoint, formats, layer, net, snapshot, tensor
from singa.errors import ArgumentError, FallbackWarning, FormatError, MissingFileError, ShapeError
from support.engines import device_engine

FILES = ["w.bin", "w.pickle", "w.safetensors"]
X = np.linspace(-1, 1, 64, dtype="f4").reshape(2, 2, 4, 4)


def small(classes=3, head="fc"):
    model = net.FeedForwardNet()
    model.add(layer.Conv2D("block/conv", 2, input_sample_shape=(2, 4, 4)))
    model.add(layer.BatchNormalization("norm"))
    model.add(layer.Flatten("flat"))
    model.add(layer.Dense(head, classes))
    for value in model.param_values():
        value.uniform(0.1, 1)
    return model


def weights(model):
    return dict(zip(model.param_names(), map(tensor.to_numpy, model.param_values()), strict=True))


@pytest.mark.parametrize("dtype", [tensor.float32, tensor.float64])
@pytest.mark.parametrize(
    ("name", "use_pickle", "files"),
    [
        ("w", False, ["w.bin", "w.desc"]),
        ("w.bin", False, ["w.bin", "w.desc"]),
        ("w.model", False, ["w.model.bin", "w.model.desc"]),
        ("w", True, ["w.pickle"]),
        ("w.pickle", False, ["w.pickle"]),
        ("w.safetensors", False, ["w.safetensors"]),
    ],
)
def test_round_trip_is_exact(tmp_path, name, use_pickle, files, dtype):
    saved, loaded = small(), small()
    for model in saved, loaded:
        model.as_type(dtype)
        model.param_values()[0].gaussian(0, 1)
        model.predict(X)  # so that stale packed weights would show
    saved.save(tmp_path / name, use_pickle=use_pickle)
    assert sorted(os.listdir(tmp_path)) == files
    assert loaded.load(str(tmp_path / name), 10, use_pickle) == []
    np.testing.assert_equal(weights(loaded), weights(saved))
    np.testing.assert_array_equal(loaded.forward(False, X), saved.forward(False, X))


@pytest.mark.parametrize("name", FILES)
def test_a_net_stays_on_its_device(tmp_path, name):
    with device_engine(), layer.using("acme"), warnings.catch_warnings(action="ignore", category=FallbackWarning):
        saved, loaded = small(), small()
        saved.save(tmp_path / name)
        loaded.load(tmp_path / name)
        np.testing.assert_equal(weights(loaded), weights(saved))
        assert {value.device.kind for value in saved.param_values() + loaded.param_values()} == {"scratch"}


def test_a_checkpoint_loads_too(tmp_path):
    saved, loaded = small(), small()
    checkpoint.save(tmp_path / "w.safetensors", saved, {"classes": ["a", "b", "c"]})
    loaded.load(tmp_path / "w.safetensors")
    np.testing.assert_equal(weights(loaded), weights(saved))


def test_other_readers_see_the_same(tmp_path):
    model = small()
    for name in FILES:
        model.save(tmp_path / name)
    np.testing.assert_equal(
        pickle.loads((tmp_path / "w.pickle").read_bytes()), weights(model) | {"SINGA_VERSION": 1101}
    )
    assert list(snapshot.Snapshot(tmp_path / "w", False).read()) == model.param_names()


def test_old_names_row_vectors_and_extra_names(tmp_path):
    saved, loaded = weights(small()), small()
    old = {"_".join(name.rsplit("/", 1)): np.atleast_2d(array) for name, array in saved.items()}
    (tmp_path / "old").write_bytes(pickle.dumps(old | {"momentum": np.zeros(9)}))
    loaded.load(tmp_path / "old.pickle", use_pickle=True)
    np.testing.assert_equal(weights(loaded), saved)


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"classes": 4}, ShapeError, r"fc/weight is \(32, 3\) there and \(32, 4\) in the net"),
        ({"head": "head"}, ArgumentError, "it lacks head/weight, head/bias"),
    ],
)
def test_a_misfit_changes_nothing_unless_allowed(tmp_path, name, options, error, cause):
    saved, other = small(), small(**options)
    saved.save(tmp_path / name)
    before, head = weights(other), other.param_names()[-2:]
    with pytest.raises(error, match=cause):
        other.load(tmp_path / name)
    np.testing.assert_equal(weights(other), before)
    with pytest.warns(UserWarning, match=cause):
        assert other.load(tmp_path / name, strict=False) == head
    np.testing.assert_equal(weights(other), {key: (before if key in head else weights(saved))[key] for key in before})


@pytest.mark.parametrize("name", FILES)
def test_a_damaged_or_absent_file_changes_nothing(tmp_path, name):
    model, path = small(), tmp_path / name
    before = weights(model)
    with pytest.raises(MissingFileError, match=name):
        model.load(path)
    small().save(path)
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(FormatError, match=name):
        model.load(path)
    np.testing.assert_equal(weights(model), before)


def test_an_interrupted_load_is_undone(tmp_path, monkeypatch):
    small().save(tmp_path / "w")
    model, calls, copy = small(), [], tensor.Tensor.copy_from_numpy
    before = weights(model)

    def interrupted(value, array):
        copy(value, array)
        calls.append(value)
        if len(calls) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(tensor.Tensor, "copy_from_numpy", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.load(tmp_path / "w")
    np.testing.assert_equal(weights(model), before)


def test_loading_nothing_is_an_error(tmp_path):
    formats.write_safetensors(tmp_path / "w.safetensors", {"other": np.zeros(1)})
    with pytest.raises(ArgumentError, match=r"nothing for this net.*It holds other"):
        small().load(tmp_path / "w.safetensors", strict=False)


@pytest.mark.parametrize("ending", ["/", "/.", "/new/"])
@pytest.mark.parametrize(
    "use",
    [
        lambda path: small().save(path),
        lambda path: small().load(path),
        lambda path: snapshot.Snapshot(path, True),
        lambda path: formats.write_safetensors(path, {}),
    ],
)
def test_a_folder_is_not_taken_for_a_file(tmp_path, ending, use):
    with pytest.raises(ArgumentError, match="is a folder"):
        use(f"{tmp_path}{ending}")
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.module."])
def test_the_prefix_of_a_wrapper_is_dropped(prefix, tmp_path):
    saved, loaded = weights(small()), small()
    formats.write_safetensors(tmp_path / "w.safetensors", {prefix + name: array for name, array in saved.items()})
    loaded.load(tmp_path / "w.safetensors")
    np.testing.assert_equal(weights(loaded), saved)


def test_a_mismatch_shows_the_files_names(tmp_path):
    small(head="classifier").save(tmp_path / "w.safetensors")
    with pytest.raises(ArgumentError, match=r"lacks fc/weight.* it has classifier/bias, classifier/weight"):
        small().load(tmp_path / "w.safetensors")


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("name", ["w.pt", "pytorch_model.bin"])
def test_a_file_of_pytorchs_gets_a_conversion_that_works(name, zipped, tmp_path):
    torch, safetensors = pytest.importorskip("torch"), pytest.importorskip("safetensors")
    pytest.importorskip("safetensors.torch")
    saved, loaded, path = weights(small()), small(), tmp_path / name
    torch.save({key: torch.tensor(array) for key, array in saved.items()}, path, _use_new_zipfile_serialization=zipped)
    for load in checkpoint.load, loaded.load:
        with pytest.raises(FormatError, match="PyTorch") as caught:
            load(path)
    eval(str(caught.value).partition("safetensors: ")[2], {"torch": torch, "safetensors": safetensors})
    loaded.load(path.with_suffix(".safetensors"))
    np.testing.assert_equal(weights(loaded), saved)


def test_load_notices_a_damaged_checkpoint(tmp_path):
    checkpoint.save(path := tmp_path / "c.safetensors", small())
    path.write_bytes(path.read_bytes()[:-8] + bytes(8))
    with pytest.raises(FormatError, match="checksum"):
        small().load(path)
