import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from singa.errors import ArgumentError, ArgumentTypeError, FormatError, MissingFileError
from singa.formats import read_safetensors, read_safetensors_metadata, write_safetensors
from support import fuzz

DTYPES = st.sampled_from(["?", "u1", "<i4", ">i8", "<f2", "<f4", ">f4", "<f8"])
ARRAYS = arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, min_side=0, max_side=3))


def by_hand(entry, data):
    header = json.dumps({"w": {**entry, "data_offsets": [0, len(data)]}}).encode()
    return len(header).to_bytes(8, "little") + header + data


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.dictionaries(st.text(max_size=5), ARRAYS, max_size=3), st.dictionaries(st.text(), st.text(), max_size=2))
def test_round_trip_of_any_layout(tmp_path_factory, stored, metadata):
    path = tmp_path_factory.getbasetemp() / "round.safetensors"
    write_safetensors(path, {name: array.T for name, array in stored.items()}, metadata)
    found, found_metadata = read_safetensors(path)
    assert found_metadata == read_safetensors_metadata(path) == metadata
    assert found.keys() == stored.keys()
    for name, array in stored.items():
        np.testing.assert_array_equal(found[name], array.T.astype(array.dtype.newbyteorder("=")), strict=True)
        assert found[name].flags.writeable


def test_equal_contents_give_equal_files(tmp_path):
    for name in "ab":
        write_safetensors(tmp_path / name, {"w": np.ones(2)}, {key: key for key in "abcdefghij"})
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_the_metadata_is_read_even_if_the_arrays_are_cut_short(tmp_path):
    write_safetensors(path := tmp_path / "w", {"w": np.ones(2)}, {"step": "3"})
    path.write_bytes(path.read_bytes()[:-1])
    assert read_safetensors_metadata(path) == {"step": "3"}


def test_bfloat16_becomes_float32(tmp_path):
    (path := tmp_path / "w").write_bytes(by_hand({"dtype": "BF16", "shape": [2]}, bytes.fromhex("803f20c0")))
    np.testing.assert_array_equal(read_safetensors(path)[0]["w"], np.float32([1, -2.5]), strict=True)


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"\xff" * 16,
        by_hand({"dtype": "F32", "shape": [1 << 40]}, bytes(4)),
        by_hand({"dtype": "F32", "shape": [0, 1 << 62, 1 << 62]}, b""),
        by_hand({"dtype": "F32", "shape": [1] * 100}, bytes(4)),
        by_hand({"dtype": "F8_E5M2", "shape": [1]}, bytes(1)),
        (100_000).to_bytes(8, "little") + b"[" * 100_000,
    ],
    ids=range(7),
)
def test_bad_files_are_named(tmp_path, content):
    (path := tmp_path / "bad").write_bytes(content)
    with pytest.raises(FormatError, match="bad"):
        read_safetensors(path)


def test_bad_arguments_write_nothing(tmp_path):
    path = tmp_path / "w"
    with pytest.raises(ArgumentTypeError, match="strings, got 3"):
        write_safetensors(path, {}, {"step": 3})
    with pytest.raises(ArgumentTypeError, match="w holds object"):
        write_safetensors(path, {"w": np.array([None])})
    with pytest.raises(ArgumentError, match="__metadata__"):
        write_safetensors(path, {"__metadata__": np.zeros(1)})
    with pytest.raises(MissingFileError):
        read_safetensors(path)


@pytest.mark.parametrize("read", [read_safetensors, read_safetensors_metadata])
def test_fuzz(tmp_path, read):
    write_safetensors(path := tmp_path / "w", {"a": np.ones((2, 3), "f4"), "b": np.arange(2)}, {"step": "3"})
    variants = fuzz.damaged(path.read_bytes(), 1000, words=[b"9", b"-1", b"null", b"BF16", b"[", b"{", b"\\ud800"])
    assert all(fuzz.outcomes(read, path, variants))


@pytest.mark.parametrize(
    ("named", "metadata", "error", "cause"),
    [
        (None, None, ArgumentTypeError, "arrays must be a dict"),
        ({"w": [1]}, "note", ArgumentTypeError, "metadata must be a dict"),
        ({"w": [[1], [1, 2]]}, None, ArgumentError, "w is not an array"),
    ],
)
def test_arguments_of_the_wrong_type_are_named(tmp_path, named, metadata, error, cause):
    with pytest.raises(error, match=cause):
        write_safetensors(tmp_path / "w", named, metadata)
