"""IDX files, NumPy's archives and text, and the batches cut from them."""

import gzip
import io
import struct
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from singa import datasets, reader
from singa.errors import ArgumentError, FormatError, MissingFileError, ShapeError
from support import fuzz

CODES = {"u1": 8, "i1": 9, "i2": 11, "i4": 12, "f4": 13, "f8": 14}
IMAGES = np.arange(3 * 4 * 5, dtype=np.uint8).reshape(3, 4, 5)


def idx(array):
    header = struct.pack(f">HBB{array.ndim}I", 0, CODES[array.dtype.str[1:]], array.ndim, *array.shape)
    return header + array.astype(array.dtype.newbyteorder(">")).tobytes()


def archive(save=np.savez, **arrays):
    save(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue()


def everything(data, size=2):
    return [np.concatenate(column) for column in zip(*data.batches(size)(), strict=True)]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("dtype", CODES)
def test_idx_of_every_type(dtype, pack, tmp_path):
    (path := tmp_path / "misnamed.gz").write_bytes(pack(idx(IMAGES.astype(dtype))))
    np.testing.assert_array_equal(datasets.read_idx(path), IMAGES.astype(dtype), strict=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (idx(IMAGES)[:-1], "cut off"),
        (idx(IMAGES)[:9], "cut off"),
        (gzip.compress(idx(IMAGES))[:-12], "cut off"),
        (gzip.compress(idx(IMAGES)[:-1]), "cut off"),
        (gzip.compress(idx(IMAGES))[:-8] + bytes(8), "damaged"),
        (gzip.compress(b"\0\0\x08\x03" + b"\xff" * 12), "too large"),
        (idx(IMAGES) + b"\0", "more data"),
        (b"<!DOCTYPE html>", "not an IDX file"),
        (b"", "not an IDX file"),
    ],
    ids=range(9),
)
def test_a_damaged_idx_file_is_named(content, message, tmp_path):
    (path := tmp_path / "images").write_bytes(content)
    with pytest.raises(FormatError, match=f"images .*{message}"):
        datasets.read_idx(path)


def test_an_idx_folder(tmp_path):
    with pytest.raises(MissingFileError, match="no train-images"):
        datasets.idx_folder(tmp_path)
    (tmp_path / "train-images.idx3-ubyte").write_bytes(idx(IMAGES))
    with pytest.raises(MissingFileError, match="no file of labels"):
        datasets.idx_folder(tmp_path)
    labels = tmp_path / "train-labels-idx1-ubyte.gz"
    labels.write_bytes(gzip.compress(idx(np.uint8([0, 2, 1]))))
    train, test = datasets.idx_folder(tmp_path)
    assert (train.input_shape, train.classes, test) == ((1, 4, 5), ["0", "1", "2"], None)
    np.testing.assert_allclose(everything(train)[0][:, 0], IMAGES / 255, rtol=1e-6)
    with pytest.raises(ArgumentError, match="label 2 is out of range for 2 classes"):
        datasets.idx_folder(tmp_path, classes=["a", "b"])
    labels.write_bytes(idx(np.uint8([0, 1])))
    with pytest.raises(ShapeError, match="one label for each"):
        datasets.idx_folder(tmp_path)


def test_the_shipped_sample():
    train, test = datasets.fashion_mnist()
    assert (len(train), len(test), train.input_shape) == (4000, 1000, (1, 28, 28))
    assert [train.classes[label] for label in train.labels[:4]] == ["Ankle boot", "T-shirt/top", "T-shirt/top", "Dress"]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_matches_numpy(save, tmp_path):
    arrays = {"a": np.asfortranarray(IMAGES), "b": IMAGES.astype(">f8"), "c": np.array(["é"]), "d": np.ones((0, 2))}
    (path := tmp_path / "data.npz").write_bytes(archive(save, e=np.float16(3), **arrays))
    np.testing.assert_equal(datasets.read_npz(path), arrays | {"e": 3})


def test_npz_pairs(tmp_path):
    path, colour = tmp_path / "data.npz", np.arange(2 * 5 * 6 * 3, dtype=np.uint8).reshape(2, 5, 6, 3)
    path.write_bytes(archive(X_train=colour, y_train=["dog", "cat"], X_test=colour[:1], y_test=["dog"]))
    train, test = datasets.npz(path)
    assert (train.input_shape, test.classes, everything(test)[1].tolist()) == ((3, 5, 6), ["cat", "dog"], [1])
    np.testing.assert_allclose(everything(train)[0], colour.transpose(0, 3, 1, 2) / 255, rtol=1e-6)
    path.write_bytes(archive(x=np.ones((2, 3)), y=[0, 1], x_val=np.ones((1, 3)), y_val=[4]))
    assert len(datasets.npz(path)[0].classes) == 5
    path.write_bytes(archive(x=np.ones((2, 3)), y=[0.5, 1]))
    assert datasets.npz(path)[0].classes is None
    path.write_bytes(archive(features=np.ones(2)))
    with pytest.raises(FormatError, match=r"expected the arrays x and y.*got features"):
        datasets.npz(path)
    path.write_bytes(archive(x=np.array([{}], object)))
    with pytest.raises(FormatError, match="holds object values"):
        datasets.npz(path)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_fuzz_idx(pack, tmp_path):
    contents = [*fuzz.damaged(pack(idx(IMAGES)), 200), *map(pack, fuzz.damaged(idx(IMAGES), 200))]
    assert min(fuzz.outcomes(datasets.read_idx, tmp_path / "f", contents)) > 0


@pytest.mark.filterwarnings("ignore:.*no use is made of")
def test_fuzz_npz(tmp_path):
    def zipped(member):
        with zipfile.ZipFile(buffer := io.BytesIO(whole), "a", zipfile.ZIP_DEFLATED) as file:
            file.writestr("x_val.npy", member)
        return buffer.getvalue()

    whole = archive(np.savez_compressed, x=IMAGES, y=[0, 1, 2], y_val=[0, 1, 2])
    np.save(member := io.BytesIO(), IMAGES)
    words = b"99999999999", b"-", b"O", b"U0", b"U1", b"True", b"0", b"[", b"\\"
    contents = [*fuzz.damaged(whole, 200), *map(zipped, fuzz.damaged(member.getvalue(), 200, words=words))]
    assert min(fuzz.outcomes(datasets.npz, tmp_path / "f", contents)) > 0


@pytest.mark.parametrize(("encoding", "line_end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r")])
def test_text(encoding, line_end, tmp_path):
    (path := tmp_path / "book.txt").write_bytes(f"aé{line_end}😀aba{line_end}".encode(encoding))
    text, _ = datasets.text(path, 3)
    inputs, labels = (["".join(text.classes[id] for id in row) for row in column] for column in everything(text))
    assert (inputs, labels) == (["aé\n", "😀ab"], ["é\n😀", "aba"])
    np.testing.assert_array_equal(everything(text.split(0.5)[1])[0], [text.encode("😀ab")])
    with pytest.raises(ArgumentError, match="'z' was not in the text"):
        text.encode("z")
    with pytest.raises(ArgumentError, match="more than length=8"):
        datasets.text(path, 8)


@given(st.integers(1, 40), st.integers(1, 9), st.integers(0, 5), st.integers(1, 3))
def test_ranks_and_resumes_see_the_same_batches(count, size, skip, ranks):
    source = datasets.Arrays(np.arange(count), np.arange(count), task="regression").batches(size, training=True)
    whole = [share.batch[0].tolist() for share in source.read(reader.Pass(7, 2))]
    assert len(whole) == len(source)
    assert sorted(sample for batch in whole for sample in batch) == list(range(count))
    shares = [list(source.read(reader.Pass(7, 2, skip, rank, ranks))) for rank in range(ranks)]
    joined = [
        np.concatenate([share.batch[1] for share in row])[: row[0].size].tolist() for row in zip(*shares, strict=True)
    ]
    assert joined == whole[skip:]


def test_a_split_is_fixed_and_loses_nothing():
    data = datasets.Arrays(np.arange(50), np.zeros(50))
    rest, part = (everything(part)[0].tolist() for part in data.split(0.2))
    assert (len(part), sorted(rest + part)) == (10, list(range(50)))
    assert part == everything(data.split(0.2)[1])[0].tolist() != list(range(40, 50))
    with pytest.raises(ArgumentError, match="empty"):
        data.split(0.001)


def test_a_column_of_whole_floats_holds_classes():
    assert datasets.Arrays(np.ones((3, 2)), [[0.0], [2.0], [1.0]]).classes == ["0", "1", "2"]


@pytest.mark.parametrize("stored", [IMAGES, IMAGES.astype(float), IMAGES / 255])
@pytest.mark.filterwarnings("ignore:.*mostly above 1")
def test_images_are_scaled_once(stored, tmp_path):
    np.savez(tmp_path / "data.npz", x_train=IMAGES, y_train=[0, 1, 0], x_test=stored, y_test=[0, 1, 0])
    for data in datasets.Arrays(stored, [0, 1, 0], images=True), datasets.npz(tmp_path / "data.npz")[1]:
        np.testing.assert_allclose(everything(data)[0], IMAGES[:, None] / 255, rtol=1e-6)


@pytest.mark.parametrize(
    ("x_test", "y_test", "message"),
    [(IMAGES, [0, 1, 0], "uint8 images"), (IMAGES * 1.0, list("aba"), "names as labels")],
)
def test_a_test_set_of_another_kind_is_refused(x_test, y_test, message, tmp_path):
    np.savez(tmp_path / "data.npz", x_train=IMAGES * 1.0, y_train=[0, 1, 0], x_test=x_test, y_test=y_test)
    with pytest.raises(TypeError, match=message):
        datasets.npz(tmp_path / "data.npz")
