"""The compiled descriptors are those of the .proto files beside them."""

import shutil
import subprocess
from pathlib import Path

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorSet

from singa import formats

SCHEMAS = Path(formats.__file__).with_name("schemas")


@pytest.mark.skipif(not shutil.which("protoc"), reason="it needs protoc")
@pytest.mark.parametrize("name", ["caffe", "paddle", "singa", "tensorboard"])
def test_a_schema_is_compiled(name, tmp_path):
    subprocess.run(["protoc", f"--descriptor_set_out={tmp_path / 'fresh'}", f"{name}.proto"], cwd=SCHEMAS, check=True)
    fresh, kept = (
        FileDescriptorSet.FromString(path.read_bytes()) for path in (tmp_path / "fresh", SCHEMAS / f"{name}.binpb")
    )
    assert kept == fresh, "run `make schemas`"
