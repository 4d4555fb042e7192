"""Data on disk as batches for the trainer: tables, IDX files, ``.npz`` archives, text, and folders of images.

Each loader returns a pair of `Dataset` objects: the training set, and the test set or None.
"""

from singa.datasets._arrays import Arrays
from singa.datasets._dataset import Dataset
from singa.datasets._idx import fashion_mnist, idx_folder, read_idx
from singa.datasets._image import ImageTransform
from singa.datasets._image_folder import ImageFiles, image_folder
from singa.datasets._npz import npz, read_npz
from singa.datasets._tables.table import Table, csv
from singa.datasets._tables.texts import LabelledTexts
from singa.datasets._text import Text, text
from singa.datasets._tokenizer import Tokenizer

__all__ = [
    "Arrays",
    "Dataset",
    "ImageFiles",
    "ImageTransform",
    "LabelledTexts",
    "Table",
    "Text",
    "Tokenizer",
    "csv",
    "fashion_mnist",
    "idx_folder",
    "image_folder",
    "npz",
    "read_idx",
    "read_npz",
    "text",
]
