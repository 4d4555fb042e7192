import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from singa import tensor
from singa.errors import ArgumentError, FormatError, MissingFileError, StateError
from singa.snapshot import Snapshot
from support import fuzz

ONE_TWO = bytes.fromhex("73670100 0100000000000000 77 1000000000000000 080210001800 2208 0000803f 00000040")
SIX = "2218" + np.arange(6, dtype="<f4").tobytes().hex()


def record(message, key=b"w"):
    value = bytes.fromhex(message)
    return b"sg\1\0" + struct.pack("<Q", len(key)) + key + struct.pack("<Q", len(value)) + value


def read(path):
    return {name: tensor.to_numpy(value) for name, value in Snapshot(path, False).read().items()}


def test_dropping_the_writer_gives_singas_bytes(tmp_path):
    writer = Snapshot(tmp_path / "s", True)
    value = tensor.from_numpy(np.float32([1, 2]))
    writer.write("w", value)
    value.set_value(0)
    del writer
    assert (tmp_path / "s.bin").read_bytes() == ONE_TWO
    assert (tmp_path / "s.desc").read_text() == "1101\nparameter name: w\tdata type: 0\tdim: 1\tshape: 2\n"


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.dictionaries(
        st.text(min_size=1, max_size=6),
        arrays.arrays(st.sampled_from(["f4", "f8", "i4"]), arrays.array_shapes(max_side=4)),
        max_size=3,
    )
)
def test_round_trip(tmp_path_factory, stored):
    prefix = tmp_path_factory.getbasetemp() / "round"
    with Snapshot(prefix, True) as writer:
        for name, array in stored.items():
            writer.write(name, tensor.Tensor(data=array, dtype=array.dtype))
    found = read(prefix)
    assert list(found) == list(stored)
    assert len(prefix.with_suffix(".desc").read_text().splitlines()) == len(stored) + 1
    for name, array in stored.items():
        np.testing.assert_array_equal(found[name], array, strict=True)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("08020803 1000 1800" + SIX, [[0, 1, 2], [3, 4, 5]]),
        ("08020803 1000 1801" + SIX, [[0, 2, 4], [1, 3, 5]]),
        ("08020803 1000 18031801" + SIX, [[0, 1, 2], [3, 4, 5]]),
        ("08020803 1000 18011802" + SIX, [[0, 2, 4], [1, 3, 5]]),
        ("080308010802 1000 180118061803" + SIX, [[[0, 3]], [[1, 4]], [[2, 5]]]),
        ("0806 1000 1801" + SIX, [0, 1, 2, 3, 4, 5]),
        ("0802 1002 1800 320b ffffffffffffffffff01 07", [-1, 7]),
    ],
    ids=["plain", "flag", "strides", "transposed strides", "three axes", "vector", "integers"],
)
def test_the_layouts_of_singa_1_1_and_1_2_are_read(tmp_path, message, expected):
    (tmp_path / "s.model").write_bytes(record("ff", b"SINGA_VERSION") + record(message))
    assert {name: array.tolist() for name, array in read(tmp_path / "s").items()} == {"w": expected}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"PK\3\4", "not a SINGA snapshot"),
        (ONE_TWO[:-1], "cut short"),
        (b"sg\1\0" + b"\xff" * 8, "cut short"),
        (ONE_TWO * 2, "two tensors called 'w'"),
        (record("08ffffffff07 1000" + SIX), "6 values"),
        (record("0800" + "08ffffffff0f" * 3), "0 values"),
        (record("0806 1001" + SIX), "data type 1"),
        (record("08020803 1000 18641801" + SIX), "strides"),
        (record("0801 2203000000"), "middle of a number"),
        (record("ff"), "damaged"),
        (record("", b"\xff"), "UTF-8"),
    ],
    ids=range(11),
)
def test_damage_is_named(tmp_path, content, cause):
    (tmp_path / "s.bin").write_bytes(content)
    with pytest.raises(FormatError, match=cause):
        read(tmp_path / "s")


def test_a_tensor_may_exceed_the_buffer_size(tmp_path):
    values = np.arange(1 << 19, dtype="f4")
    with Snapshot(tmp_path / "s", True, buffer_size=1) as writer:
        writer.write("w", values)
    np.testing.assert_array_equal(read(tmp_path / "s")["w"], values)


def test_an_unfinished_or_unused_writer_keeps_the_old_files(tmp_path):
    (tmp_path / "s.bin").write_bytes(ONE_TWO)
    Snapshot(tmp_path / "s", True)
    with pytest.raises(ArgumentError, match="already has"), Snapshot(tmp_path / "s", True) as writer:
        writer.write("v", np.zeros(1))
        writer.write("v", np.zeros(1))
    del writer
    assert (tmp_path / "s.bin").read_bytes() == ONE_TWO


def test_misuse(tmp_path):
    with pytest.raises(MissingFileError, match=r"s\.bin"):
        Snapshot(tmp_path / "s", False)
    with pytest.raises(MissingFileError, match="no folder"):
        Snapshot(tmp_path / "absent" / "s", True)
    with Snapshot(tmp_path / "s", True) as writer:
        with pytest.raises(StateError, match="not open for reading"):
            writer.read()
        with pytest.raises(ArgumentError, match="SINGA_VERSION"):
            writer.write("SINGA_VERSION", np.zeros(1))
    for closed in writer, Snapshot(tmp_path / "s", False):
        with pytest.raises(StateError, match="not open for writing"):
            closed.write("w", np.zeros(1))


def test_fuzz(tmp_path):
    content = ONE_TWO + record("08020803 1000 18011802" + SIX, b"m") + record("0802 1002 1800 32020107", b"i")
    assert all(fuzz.outcomes(read, tmp_path / "s.bin", fuzz.damaged(content, 2000)))
