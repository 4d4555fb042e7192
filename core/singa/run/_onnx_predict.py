"""``singa predict`` for an ONNX file in place of a checkpoint."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from singa import _checks, graph, onnx
from singa._blame import prefixed
from singa.datasets import ImageTransform, internal
from singa.errors import ArgumentError, FormatError, ShapeError
from singa.run import _serving
from singa.run._data_info import DataInfo
from singa.run._output import Prediction, top_classes
from singa.run._sources import is_one_sample

Feeds = Iterator[tuple[list[str], dict[str, NDArray[Any]]]]
"""Batches: a name for each sample, and an array for each of the graph's inputs."""


def predictions_of_onnx(file: str, inputs: Sequence[Path], top: int | None, batch_size: int) -> Iterator[Prediction]:
    """The graph's first output for each sample. It is ranked if the file names its classes, or `top` asks for it."""
    model = onnx.load(file)
    try:
        preparation = json.loads(model.metadata.get(_serving.PREPARATION, "{}"))
        output = json.loads(model.metadata.get(_serving.OUTPUT, "{}")) if preparation else {}
        transform = _serving.transform_of(preparation) if "mode" in preparation else None
        classes = [str(name) for name in json.loads(model.metadata.get(_serving.CLASSES, "[]"))]
        multiply, add, kind = float(output.get("multiply", 1)), float(output.get("add", 0)), output.get("kind")
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise FormatError(f"{file}: its metadata is not what singa export writes ({error!r}).") from None
    for path in inputs:
        for names, feeds in _feeds(model, path, transform, batch_size):
            with prefixed(f"{path}: "):
                rows = np.array(graph.arrays_in(model(feeds))[0])
            if rows.shape[:1] != (len(names),):
                raise ShapeError(f"{file} gives {rows.shape} for {len(names)} samples, and not a row for each.")
            if kind == "logits":
                rows = np.exp(rows - rows.max(axis=-1, keepdims=True))
                rows /= rows.sum(axis=-1, keepdims=True)
            elif "multiply" in output:
                rows = rows.astype(np.float64) * multiply + add
            for name, row in zip(names, rows, strict=True):
                yield Prediction(name, row, _ranking(row, classes, top))


def _ranking(row: NDArray[Any], classes: Sequence[str], top: int | None) -> list[tuple[str, float]] | None:
    if top is not None and row.ndim != 1:
        raise ArgumentError(f"--top ranks a list of scores, and each sample's output has the shape {row.shape}.")
    if np.isnan(row).any() or (top is None and row.shape != (len(classes),)):
        return None
    return top_classes(row, classes, _checks.integer("top", 1 if top is None else top))


def _feeds(model: onnx.Model, path: Path, transform: ImageTransform | None, batch_size: int) -> Feeds:
    ending, first = path.suffix.lower(), next(iter(model.inputs), "")
    if ending in (".npy", ".npz"):
        yield from _batches(model, path, _arrays(model, path), transform, batch_size)
    elif transform and (path.is_dir() or ending in internal.IMAGE_SUFFIXES):
        files = internal.images_to_predict(path) if path.is_dir() else [path]
        for start in range(0, len(files), batch_size):
            some = files[start : start + batch_size]
            yield list(map(os.fspath, some)), {first: transform.load(some)}
    else:
        raise ArgumentError(
            f"{path}: this ONNX file takes {'images, or ' if transform else ''}arrays in .npy and .npz files. "
            "For other inputs, name the run or the checkpoint, which knows how to prepare them."
        )


def _arrays(model: onnx.Model, path: Path) -> dict[str, NDArray[Any]]:
    is_archive = path.suffix.lower() == ".npz"
    if len(model.inputs) == 1:
        return dict.fromkeys(model.inputs, internal.inputs_in(path) if is_archive else internal.read_npy(path))
    arrays = internal.read_npz(path) if is_archive else {}
    if not arrays or arrays.keys() - model.inputs.keys():
        raise ArgumentError(f"{path} must be an .npz file with the graph's inputs by name: {', '.join(model.inputs)}.")
    return arrays


def _batches(
    model: onnx.Model, path: Path, arrays: Mapping[str, NDArray[Any]], transform: ImageTransform | None, size: int
) -> Feeds:
    """Cut `arrays` into batches. An array with one axis fewer than the graph's input is a single sample."""
    wanted = model.inputs
    are_pixels = transform is not None and all(x.dtype == np.uint8 for x in arrays.values())
    if not are_pixels:
        arrays = {key: x[None] if x.ndim == len(wanted[key].shape) - 1 else x for key, x in arrays.items()}
        if any(x.dtype == np.uint8 and wanted[key].dtype.kind == "f" for key, x in arrays.items()):
            raise ArgumentError(
                f"{path} holds uint8, and the graph takes floats, whose scale would be a guess. Save it as float32, "
                "prepared as the model expects."
            )
    elif transform:
        images = next(iter(arrays.values()))
        if is_one_sample(images.shape, DataInfo(transform.shape, images=True)):
            arrays = dict.fromkeys(arrays, images[None])
    if len(counts := {x.shape[:1] for x in arrays.values()}) > 1 or counts & {(), (0,)}:
        raise ShapeError(f"{path} must have the same number of samples, at least one, on each array's first axis.")
    (count,), first_axis = counts.pop(), wanted[next(iter(arrays))].shape[:1]
    size = next((fixed for fixed in first_axis if isinstance(fixed, int) and fixed > 1), size)
    for start in range(0, count, size):
        batch = {key: x[start : start + size] for key, x in arrays.items()}
        if transform and are_pixels:
            batch = {key: _normalized(x, transform) for key, x in batch.items()}
        yield [f"{path}[{row}]" for row in range(start, min(start + size, count))], batch


def _normalized(images: NDArray[np.uint8], transform: ImageTransform) -> NDArray[np.float32]:
    subtract, divide = (each.reshape(-1, 1, 1) for each in internal.normalization_of(transform))
    levels = 255 * internal.PixelFormat(shape=transform.shape).prepared(images)
    return np.asarray((levels - subtract) / divide, np.float32)
