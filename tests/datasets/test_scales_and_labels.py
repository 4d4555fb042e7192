"""The scale and layout of images, and what labels mean, follow from types and settings. A guess gets a warning."""

import io
import struct
import unicodedata
import warnings

import numpy as np
import pytest

from singa import datasets
from singa.errors import ArgumentError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
RAMP = np.linspace(0, 1, 50, dtype=np.float32).reshape(2, 5, 5)
GREY = datasets.ImageTransform((1, 4), channels=1, center_crop=1)


@pytest.fixture
def Image():
    return pytest.importorskip("PIL.Image")


def inputs(data):
    return next(data.batches(len(data))())[0]


def images(values, **options):
    return inputs(datasets.Arrays(values, np.arange(len(values)) % 2, images=True, **options))


def apart(text):
    return unicodedata.normalize("NFD", text)


@pytest.mark.parametrize(
    ("stored", "options"),
    [
        (RAMP, {}),
        (RAMP * 255, {}),
        (RAMP * 1000, {"white": 1000}),
        ((RAMP * 65535).astype(">u2"), {}),
        ((RAMP * 4095).astype(np.uint16), {"white": 4095}),
        ((RAMP * 255).round().astype(np.int64), {}),
    ],
)
def test_white_is_one(stored, options):
    np.testing.assert_allclose(images(stored, **options)[:, 0], RAMP, atol=2e-3)


@pytest.mark.parametrize(("white", "odd"), [(1, 1.0000001), (1, 200), (1, -0.25), (255, -0.25), (255, 300)])
def test_one_pixel_decides_nothing(white, odd, tmp_path):
    warnings.filterwarnings("ignore", ".*set white")
    spoiled = RAMP * white
    spoiled[0, 0, 0] = odd
    for train, test in (spoiled, RAMP * white), (RAMP * white, spoiled):
        np.savez(tmp_path / "d.npz", x=train, y=[0, 1], x_test=test, y_test=[0, 1])
        for part in datasets.npz(tmp_path / "d.npz", images=True):
            np.testing.assert_allclose(inputs(part)[1, 0], RAMP[1], rtol=1e-6)


def test_a_dark_test_set_is_scaled_like_the_training_set(tmp_path):
    np.savez(tmp_path / "d.npz", x=RAMP * 255, y=[0, 1], x_test=RAMP, y_test=[0, 1])
    np.testing.assert_allclose(inputs(datasets.npz(tmp_path / "d.npz", images=True)[1])[:, 0], RAMP / 255, rtol=1e-6)


@pytest.mark.parametrize("stored", [RAMP * 16, RAMP * 4095, (RAMP * 4095).astype("u2"), (RAMP * 999).astype("i2")])
def test_a_doubtful_scale_names_its_setting(stored):
    with pytest.warns(UserWarning, match="set white"):
        images(stored)


def test_masks_of_bool_reach_one():
    assert images(RAMP > 0.5).max() == 1


@pytest.mark.parametrize(
    ("sample", "shape", "doubtful"),
    [
        ((8, 8, 2), (2, 8, 8), True),
        ((6, 9, 5), (5, 6, 9), True),
        ((3, 8, 3), (3, 8, 3), True),
        ((2, 6, 8), (2, 6, 8), False),
        ((16, 8, 8), (16, 8, 8), False),
        ((3, 4, 4), (3, 4, 4), False),
        ((8, 6, 3), (3, 8, 6), False),
    ],
)
def test_the_axis_of_the_channels(sample, shape, doubtful, recwarn):
    warnings.simplefilter("always")
    stored = np.random.default_rng(0).integers(256, size=(2, *sample), dtype=np.uint8)
    assert images(stored).shape[1:] == shape
    np.testing.assert_allclose(images(stored, channels_last=True) * 255, stored.transpose(0, 3, 1, 2), rtol=1e-6)
    assert ["channels_last" in str(found.message) for found in recwarn] == [True] * doubtful


@pytest.mark.parametrize(
    ("name", "levels", "white"),
    [
        ("a.png", np.uint16([[300, 301, 302, 65535]]), 65535),
        ("a.pgm", np.uint16([[300, 301, 302, 65535]]), 65535),
        ("a.tif", np.float32([[0.001, 0.0011, 0.0012, -0.5]]), 1),
        ("a.tif", np.int32([[1, 2, 3, -4]]), 65535),
    ],
)
def test_deep_files_keep_their_levels(name, levels, white, tmp_path, Image):
    Image.fromarray(levels).save(path := tmp_path / name)
    for given in path, path.read_bytes(), Image.open(io.BytesIO(path.read_bytes())):
        np.testing.assert_allclose(GREY.load([given])[0, 0], levels / white, rtol=1e-5)


def test_a_file_of_32_bits_is_not_cut_off(tmp_path, Image):
    Image.fromarray(levels := np.int32([[1e5, 2e5, 3e5, 4e5]])).save(path := tmp_path / "a.tif")
    with pytest.warns(UserWarning, match="set white"):
        np.testing.assert_allclose(GREY.load([path])[0, 0], levels / 65535, rtol=1e-5)
    scaled = datasets.ImageTransform((1, 4), mean=[0], std=[1], center_crop=1, white=4e5).load([path])
    np.testing.assert_allclose(scaled[0, :, 0], [[0.25, 0.5, 0.75, 1]] * 3, rtol=1e-5)


def tiff(bits, samples, data):
    """One row of four pixels."""
    tags = {256: 4, 257: 1, 258: bits, 259: 1, 262: 1 + (samples > 1), 273: 110, 277: samples, 279: len(data)}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4) + data


def test_tiffs_of_12_bits_and_of_deep_colour(Image):
    loaded = GREY.load([tiff(12, 1, bytes.fromhex("001002800fff"))])
    np.testing.assert_allclose(loaded[0, 0, 0], np.array([1, 2, 2048, 4095]) / 4095, rtol=1e-5)
    with pytest.warns(UserWarning, match="upper 8 bits"):
        GREY.load([tiff(16, 3, bytes(24))])


def test_a_folder_of_floats_has_one_scale(tmp_path, Image):
    for name, value in ("a/1", 200), ("a/2", 150), ("b/1", 180), ("b/2", 0.9):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("F", (4, 1), value).save(tmp_path / f"{name}.tif")
    found = inputs(datasets.image_folder(tmp_path, GREY)[0])[:, 0, 0, 0]
    np.testing.assert_allclose(found * 255, [200, 150, 180, 0.9], rtol=1e-5)


def test_files_and_folders_that_are_left_out_are_named(tmp_path, Image):
    for name in "ash/1.png", "ash/2.pcx", "elm/1.tga", "oak/1.png":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("RGB", (4, 4)).save(tmp_path / name)
    with pytest.warns(UserWarning, match=r"2 files, .* \.pcx, \.tga"), pytest.warns(UserWarning, match="images in elm"):
        datasets.image_folder(tmp_path)


def test_whole_numbers_that_may_be_quantities():
    x, y = np.ones((4, 2)), [25, 151, 206, 346]
    with pytest.warns(UserWarning, match="347 classes, of which 4 occur.*regression"):
        datasets.Arrays(x, y)
    assert datasets.Arrays(x, y, task="regression").classes is None
    assert len(datasets.Arrays(x, y, task="classification").classes) == 347
    assert len(datasets.Arrays(np.ones((300, 1)), np.arange(300) % 100).classes) == 100


@pytest.mark.parametrize("ignored", [255, -100])
def test_an_ignored_label_is_no_class(ignored):
    x, y = np.ones((3, 2)), [0, ignored, 1]
    assert datasets.Arrays(x, y, ignore_index=ignored).classes == ["0", "1"]
    assert datasets.Arrays(x, y, classes=["a", "b"], ignore_index=ignored).classes == ["a", "b"]
    with pytest.raises(ArgumentError, match=f"{ignored} is out of range.*ignore_index"):
        datasets.Arrays(x, y, classes=["a", "b"])


def test_accents_may_be_composed_or_not(tmp_path, Image):
    for trained, given in ("café", apart("café")), (apart("café"), "café"):
        text = datasets.Text(trained * 2, 2)
        np.testing.assert_array_equal(text.encode(given), text.encode(trained))
        assert datasets.Arrays(np.ones(2), [given, "tea"], classes=["tea", trained]).labels.tolist() == [1, 0]
    with pytest.raises(ArgumentError, match="'ñ' was not in"):
        text.encode(apart("cañ"))
    assert datasets.Arrays(np.ones(2), ["é", apart("é")]).labels.tolist() == [0, 0]
    (tmp_path / "é").mkdir()
    Image.new("L", (1, 1)).save(tmp_path / "é/1.png")
    assert len(datasets.image_folder(tmp_path, classes=[apart("é")])[0]) == 1


def test_arrays_of_other_libraries():
    pandas, torch = pytest.importorskip("pandas"), pytest.importorskip("torch")
    frame = pandas.DataFrame({"a": [1, 2], "b": [True, False], "kind": ["y", "x"]})
    data = datasets.Arrays(frame[["a", "b"]], frame["kind"])
    assert (inputs(data).tolist(), data.classes) == ([[1, 1], [2, 0]], ["x", "y"])
    assert inputs(datasets.Arrays(torch.ones(2, 1, requires_grad=True), torch.arange(2))).tolist() == [[1], [1]]
