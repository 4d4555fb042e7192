"""What a server needs to know of an exported model: how to make its input, and what its output means."""

import contextlib
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from singa import loss, onnx, ops
from singa._blame import warn
from singa.datasets import ImageTransform, internal
from singa.datasets.internal import Schema, Target
from singa.errors import ArgumentError
from singa.formats.internal import PathLike
from singa.net import FeedForwardNet
from singa.run._csv import CsvSource
from singa.run._data_info import DataInfo
from singa.run._sources import DataSource, TextSource
from singa.run._text_models import text_model_in

PREPARATION, OUTPUT, CLASSES = "preparation", "output", "classes"
"""Keys of the file's metadata. Each holds JSON."""

_IMAGE_STEPS = (
    "For a JPEG, call Pillow's draft(None, (jpeg_draft, jpeg_draft)) before loading it.",
    "Lay a transparent image on white, convert it to mode, and turn it upright by its EXIF tag.",
    "With scale = center_crop * min(image.width / width, image.height / height), the box is the middle "
    "width * scale by height * scale pixels. Do not round it.",
    "Call Pillow's resize((width, height), BILINEAR, box), which smooths as it shrinks.",
)
_PIXEL_STEPS = (
    "Scale pixels that are not uint8 so that their type's white becomes 255.",
    "The input is (pixel - subtract) / divide for each channel, as float32 (batch, channels, height, width).",
)
_ENCODED_STEPS = (
    "The columns give their inputs in order, as float32 (batch, inputs).",
    "A numeric one gives (x - mean) / scale, or 0 if x is missing. With marks_missing it gives a second input, which "
    "is 1 if x is missing and otherwise 0.",
    "A categorical one gives an input for each of its categories: 1 for the cell's, and 0 for all others.",
)
_RAW_STEPS = (
    "Each column gives one input, in order, as float32 (batch, columns).",
    "A numeric one gives its number, or NaN if that is missing.",
    "A categorical one gives the place of the cell among its categories, counted from 0, or -1 if it is not there.",
)
_CATEGORY_STEP = (
    "To find a cell among the categories, normalise it to NFC, strip it, make each run of white space one space, and "
    "write 3.0 as 3. If none is equal, one in another case counts."
)
_TOKEN_STEPS = (
    "The metadata key tokenizer holds a tokenizer.json of the package tokenizers.",
    "Encode each text with its special tokens, cut to the metadata's max_length. The ids are int64 (batch, steps).",
    "Pad only for a file with the input lengths, which takes the number of ids of each text.",
)
_CHARACTER_STEPS = ("Each character's id is its place in the metadata's classes. The ids are int64 (batch, steps).",)


class _Preparation(NamedTuple):
    """How an input is prepared, divided between the server and the graph."""

    record: dict[str, Any]
    """The settings and the steps for the server."""
    in_graph: Mapping[str, Any] = {}
    """The keywords of `onnx.export` that put the rest into the graph."""
    metadata: Mapping[str, str] = {}
    """Further entries for the file's metadata."""


def export(
    net: FeedForwardNet,
    source: DataSource,
    info: DataInfo,
    path: PathLike,
    *,
    predict: bool,
    lengths: bool,
    normalize: bool,
) -> Any:
    preparation = _preparation(net, source, info, normalize)
    output, in_graph = _output(net, info, predict), dict(preparation.in_graph)
    if info.table and not info.classes:
        target = info.table.target
        if normalize:
            in_graph["postprocess"], target = _in_own_units(target), Target(target.name)
        output |= {"name": target.name, "multiply": target.scale, "add": target.mean}
    if normalize and not in_graph:
        raise ArgumentError("normalize: this model has nothing to normalise. It is for images, tables and quantities.")
    records = {PREPARATION: preparation.record, OUTPUT: output}
    metadata = {key: json.dumps(record) for key, record in records.items()} | dict(preparation.metadata)
    if info.classes:
        metadata[CLASSES] = json.dumps(list(info.classes))
    return onnx.export(net, path, metadata=metadata, predict=predict, lengths=lengths, **in_graph)


def _preparation(net: FeedForwardNet, source: DataSource, info: DataInfo, normalize: bool) -> _Preparation:
    if (model := text_model_in(net)) and model.tokenizer:
        most = getattr(source, "max_length", None) or model.settings.positions
        metadata = {"tokenizer": model.tokenizer.to_json(), "max_length": str(most)}
        return _Preparation({"kind": "tokens", "steps": _TOKEN_STEPS}, metadata=metadata)
    if isinstance(source, TextSource):
        return _Preparation({"kind": "characters", "steps": _CHARACTER_STEPS})
    if isinstance(source, CsvSource) and info.table:
        return _table_preparation(info.table, normalize)
    if info.images and len(info.input_shape or ()) == 3:
        return _image_preparation(source, info, normalize)
    return _Preparation({"kind": "array"})


def _output(net: FeedForwardNet, info: DataInfo, predict: bool) -> dict[str, Any]:
    if info.targets:
        return {"kind": "quantities"}
    if isinstance(net.loss, loss.SoftmaxCrossEntropy):
        return {"kind": "probabilities" if predict else "logits"}
    return {"kind": "values"}


def _in_own_units(target: Target) -> Any:
    return lambda y: y * target.scale + target.mean


def _image_preparation(source: DataSource, info: DataInfo, normalize: bool) -> _Preparation:
    channels, height, width = map(int, np.array(info.input_shape))
    record: dict[str, Any] = {"kind": "image", "channels": channels, "height": height, "width": width}
    subtract, divide, steps = np.zeros(channels), np.full(channels, 255.0), list(_PIXEL_STEPS)
    if channels in (1, 3):  # no image file has another number
        transform = source._transform(info)
        subtract, divide = internal.normalization_of(transform)
        mode, draft = "RGB" if channels == 3 else "L", internal.jpeg_draft_of(transform)
        record |= {"mode": mode, "center_crop": transform.center_crop, "jpeg_draft": draft}
        steps = [*_IMAGE_STEPS, *steps]
    pixels, in_graph = source._pixels(info), {}
    if normalize:
        offsets, divisors = (each.astype(np.float32).reshape(-1, 1, 1) for each in (subtract, divide))
        in_graph["preprocess"] = lambda x: (x - offsets) / divisors
        subtract, divide = np.zeros(channels), np.ones(channels)
    white = {name: pixels.white_of(np.dtype(name)) for name in ("uint16", "int32", "float32")}
    record |= {"white": white, "subtract": subtract.tolist(), "divide": divide.tolist(), "steps": steps}
    return _Preparation(record, in_graph)


def warn_of_other_scaling(net: FeedForwardNet, source: DataSource, info: DataInfo) -> None:
    """Warn if the net holds an exported image model that takes its pixels on another scale than the run gives them."""
    if not info.images or len(info.input_shape or ()) != 3:
        return
    for body in (each for each in net.layers if isinstance(each, onnx.Model)):
        given = _image_preparation(source, info, normalize=False).record
        with contextlib.suppress(LookupError, TypeError, ValueError):  # the file is not one of ours
            wanted = json.loads(body.metadata[PREPARATION])
            if not all(np.allclose(wanted[key], given[key], 1e-3) for key in ("subtract", "divide")):
                mean, std = (np.round(np.divide(wanted[key], 255), 6).tolist() for key in ("subtract", "divide"))
                warn(
                    f"The ONNX file takes (pixel - {wanted['subtract']}) / {wanted['divide']}, but this run gives it "
                    f"(pixel - {given['subtract']}) / {given['divide']}. For a folder of images, set data.images.mean "
                    f"to {mean} and data.images.std to {std}. Or export the file without --normalize."
                )


def transform_of(record: Mapping[str, Any]) -> ImageTransform:
    """The transform that an exported image model's `preparation` record describes."""
    mean, std = ([number / 255 for number in record[key]] for key in ("subtract", "divide"))
    size, crop = (record["height"], record["width"]), record["center_crop"]
    plain = ImageTransform(size, channels=record["channels"], mean=mean, std=std, center_crop=crop)
    pixels = internal.PixelFormat(float_white=record["white"]["float32"])
    if record["white"]["uint16"] != pixels.white_of(np.dtype("uint16")):
        pixels = internal.PixelFormat(record["white"]["uint16"])
    return internal.with_jpeg_draft(internal.with_pixels(plain, pixels), record["jpeg_draft"])


def _table_preparation(schema: Schema, normalize: bool) -> _Preparation:
    columns = schema.to_record()["columns"]
    if not normalize:
        return _Preparation({"kind": "table", "columns": columns, "steps": [*_ENCODED_STEPS, _CATEGORY_STEP]})
    raw = [{key: column[key] for key in ("type", "name", "categories") if key in column} for column in columns]
    in_graph = {"preprocess": _encoder(columns), "inputs": {"input": ("batch", len(columns))}}
    return _Preparation({"kind": "table", "columns": raw, "steps": [*_RAW_STEPS, _CATEGORY_STEP]}, in_graph)


def _encoder(columns: list[dict[str, Any]]) -> Any:
    """A function in `ops` that turns one raw value for each column into the net's inputs."""
    # For each input: (column, role, offset, scale). A category's offset is its code, so that a match gives 0.
    inputs: list[tuple[int, str, float, float]] = []
    for place, column in enumerate(columns):
        if "categories" in column:
            inputs += [(place, "category", code, 1.0) for code in range(len(column["categories"]))]
        else:
            inputs.append((place, "number", column["mean"], column["scale"]))
            inputs += [(place, "mark", 0.0, 1.0)] * column["marks_missing"]
    places, roles, offsets, scales = map(np.array, zip(*inputs, strict=True))

    def encoded(raw: ops.Array) -> ops.Array:
        x = (ops.take(raw, ops.asarray(places), axis=1) - offsets.astype(np.float32)) / scales.astype(np.float32)
        is_one = (ops.isnan(x) & (roles == "mark")) | ((x == 0) & (roles == "category"))
        return ops.where(~ops.isnan(x) & (roles == "number"), x, ops.astype(is_one, ops.float32))

    return encoded
