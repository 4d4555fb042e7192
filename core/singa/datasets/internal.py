"""What other packages of singa may use of this one, beyond its public names."""

from collections.abc import Sequence

import numpy as np

from singa.datasets._arrays import ArrayOptions as ArrayOptions
from singa.datasets._arrays import Arrays
from singa.datasets._arrays import resolve_classes as resolve_classes
from singa.datasets._dataset import Batch, Dataset
from singa.datasets._idx import idx_parts as idx_parts
from singa.datasets._image import is_content as is_content
from singa.datasets._image import jpeg_draft_of as jpeg_draft_of
from singa.datasets._image import normalization_of as normalization_of
from singa.datasets._image import with_jpeg_draft as with_jpeg_draft
from singa.datasets._image import with_pixels as with_pixels
from singa.datasets._image_folder import IMAGE_SUFFIXES as IMAGE_SUFFIXES
from singa.datasets._image_folder import ImageFiles
from singa.datasets._image_folder import image_parts as image_parts
from singa.datasets._image_folder import images_to_predict as images_to_predict
from singa.datasets._labels import REGRESSION as REGRESSION
from singa.datasets._labels import nfc as nfc
from singa.datasets._npz import inputs_in as inputs_in
from singa.datasets._npz import npz_parts as npz_parts
from singa.datasets._npz import read_npy as read_npy
from singa.datasets._npz import read_npz as read_npz
from singa.datasets._pixels import PixelFormat as PixelFormat
from singa.datasets._pixels import as_inputs as as_inputs
from singa.datasets._pixels import clearly_channels_last as clearly_channels_last
from singa.datasets._pixels import looks_like_images as looks_like_images
from singa.datasets._tables.cells import pandas as pandas
from singa.datasets._tables.csv_file import read_sheet as read_sheet
from singa.datasets._tables.sheet import Sheet as Sheet
from singa.datasets._tables.sheet import name_key as name_key
from singa.datasets._tables.table import Rows as Rows
from singa.datasets._tables.table import Schema as Schema
from singa.datasets._tables.table import Table
from singa.datasets._tables.target import Target as Target
from singa.datasets._tables.texts import LabelledTexts
from singa.datasets._tables.texts import ids_of as ids_of
from singa.datasets._text import encode as encode
from singa.datasets._text import read_text as read_text
from singa.datasets._tokenizer import TOKENIZER_FILES as TOKENIZER_FILES
from singa.datasets._tokenizer import learn_vocabulary as learn_vocabulary

__all__: list[str] = []


def pixels_of(data: Dataset) -> PixelFormat | None:
    """The pixel format of `data`, or None if it holds no images."""
    if isinstance(data, ImageFiles):
        return data.transform._pixels
    return data._pixels if isinstance(data, Arrays) else None


def schema_of(data: Dataset) -> Schema | None:
    """How the columns of `data` are read, or None if it is no table."""
    return data._schema if isinstance(data, Rows) else None


def table_with_schema(sheet: Sheet, schema: Schema) -> Table:
    """The rows of `sheet`, read with a trained model's `schema`."""
    return Table._with_schema(sheet, schema)


def texts_with_schema(sheet: Sheet, text: str, schema: Schema) -> LabelledTexts:
    """The column `text` of `sheet`, labelled as a trained model's `schema` says."""
    return LabelledTexts._with_schema(sheet, text, schema)


def regression_targets(data: Dataset) -> int | None:
    """The number of targets in a sample, or None unless `data` is clearly a regression."""
    if isinstance(data, Rows):
        return None if data.classes else 1
    if not isinstance(data, Arrays) or data.classes:
        return None
    count = data.labels.size // len(data.labels)
    fractions = count == 1 and data.labels.dtype.kind == "f" and bool((data.labels != np.floor(data.labels)).any())
    return count if fractions or data._task == REGRESSION else None


def is_weighted(data: Dataset) -> bool:
    return data._weights is not None


def weigh(data: Rows, sheet: Sheet, column: str) -> None:
    data._weigh(sheet, column)


def extreme_rows(data: Dataset) -> Sequence[int]:
    """A few samples to try a net on, as indices into the whole set: if possible, those with the extreme labels."""
    return list(data._extremes())


def rows_not_finite(data: Dataset) -> Sequence[int]:
    """The samples that hold a NaN or an infinity, as indices into the whole set."""
    return list(data._not_finite())


def batch_of(data: Dataset, rows: Sequence[int]) -> Batch:
    return data._load(np.array(rows, np.intp), None)
