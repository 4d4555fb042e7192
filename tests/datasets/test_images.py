"""Folders of images as people really have them."""

import os
import struct
import unicodedata

import numpy as np
import pytest

from singa import datasets, reader
from singa.errors import ArgumentError, FormatError

Image = pytest.importorskip("PIL.Image")
RAW = datasets.ImageTransform(8, mean=[0], std=[1 / 255], center_crop=1)


def save(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
    return path


def noise(seed, size=(30, 20)):
    return Image.fromarray(np.random.default_rng(seed).integers(256, size=(*size, 3), dtype=np.uint8))


def palette(colour):
    image = Image.new("P", (9, 9), 1)
    image.putpalette([0, 0, 0, *colour])
    return image


@pytest.mark.parametrize(
    ("name", "image", "options", "expected"),
    [
        ("grey.png", Image.new("L", (9, 9), 70), {}, [70] * 3),
        ("bilevel.png", Image.new("1", (9, 9), 1), {}, [255] * 3),
        ("cmyk.jpg", Image.new("CMYK", (9, 9), (255, 0, 0, 0)), {}, [0, 255, 255]),
        ("cmyk.tif", Image.new("CMYK", (9, 9), (0, 255, 0, 0)), {}, [255, 0, 255]),
        ("alpha.png", Image.new("RGBA", (9, 9), (0, 0, 255, 128)), {}, [127, 127, 255]),
        ("grey-alpha.png", Image.new("LA", (9, 9), (0, 0)), {}, [255] * 3),
        ("palette.png", palette((9, 99, 199)), {}, [9, 99, 199]),
        ("clear.gif", palette((9, 99, 199)), {"transparency": 1}, [255] * 3),
        ("deep.png", Image.new("I;16", (9, 9), 257 * 100), {}, [100] * 3),
        ("deep.tif", Image.new("I;16B", (9, 9), 257 * 40), {}, [40] * 3),
        ("deep.pgm", Image.new("I;16", (9, 9), 257 * 200), {}, [200] * 3),
        ("float.tif", Image.new("F", (9, 9), 0.2), {}, [51] * 3),
        ("really-a-png.jpg", Image.new("RGB", (1, 300), (1, 2, 3)), {"format": "PNG"}, [1, 2, 3]),
        ("large.jpg", Image.new("RGB", (900, 600), (200, 100, 50)), {}, [200, 100, 50]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_kind_of_pixel(name, image, options, expected, tmp_path):
    (pixels,) = RAW.load([save(image, tmp_path / name, **options)])
    np.testing.assert_allclose(pixels, np.broadcast_to(np.reshape(expected, (3, 1, 1)), (3, 8, 8)), atol=1.01)


@pytest.mark.parametrize(("orientation", "turns"), [*enumerate([0, 0, 2, 2, 1, 1, -1, -1], 1)])
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif"])
def test_exif_rotation(orientation, turns, suffix, tmp_path):
    upright = np.zeros((32, 64), np.uint8)
    upright[:16, :32] = 255
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = np.rot90(upright[:, ::-1] if orientation in (2, 4, 5, 7) else upright, turns)
    path = save(Image.fromarray(stored), tmp_path / f"photo.{suffix}", exif=exif, lossless=True)
    transform = datasets.ImageTransform((32, 64), channels=1, center_crop=1)
    np.testing.assert_allclose(transform.load([path])[0, 0], upright / 255, atol=0.02)


def test_other_tags_may_be_malformed(tmp_path):
    tags = struct.pack("<HHII", 0x0112, 3, 1, 3) + struct.pack("<HHI4s", 0x011A, 2, 4, b"72")  # a resolution as text
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    plain, tagged, garbled = (
        RAW.load([save(noise(0), tmp_path / name, exif=data)])
        for name, data in (("a.jpg", b""), ("b.jpg", exif), ("c.jpg", b"Exif\0\0garbled"))
    )
    np.testing.assert_allclose(tagged[..., ::-1, ::-1], plain, atol=1.01)
    np.testing.assert_array_equal(garbled, plain)


def test_the_middle_is_cropped_and_normalised_for_imagenet(tmp_path):
    image = noise(0, (16, 24))
    (pixels,) = datasets.ImageTransform(8, center_crop=0.5).load([save(image, tmp_path / "a.png")])
    expected = (np.asarray(image)[4:12, 8:16] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    np.testing.assert_allclose(pixels.transpose(1, 2, 0), expected, atol=1e-5)


@pytest.fixture
def folder(tmp_path):
    for number in range(10):
        save(noise(number), tmp_path / "cats" / f"{number}.JPG", format="JPEG")
    for number in range(5):
        save(noise(number + 10), tmp_path / unicodedata.normalize("NFD", "élans") / "2024" / f"été {number}.Png")
    for stray in (
        ".DS_Store",
        "cats/._0.JPG",
        "cats/Thumbs.db",
        "cats/.cache/a.png",
        "__MACOSX/cats/a.jpg",
        "cats/notes.txt",
    ):
        (tmp_path / stray).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / stray).write_bytes(b"junk")
    (tmp_path / "cats" / "loop").symlink_to(tmp_path)
    return tmp_path


def test_a_real_folder(folder):
    train, test = datasets.image_folder(folder, RAW)
    assert (train.classes, test) == (["cats", "élans"], None)
    inputs, labels = (np.concatenate(column) for column in zip(*train.batches(4)(), strict=True))
    assert labels.tolist() == [0] * 10 + [1] * 5
    np.testing.assert_array_equal(inputs, RAW.load(train.paths))
    rest, part = train.split(0.2)
    assert sorted(rest.paths + part.paths) == sorted(train.paths)
    assert next(part.batches(9)())[1].tolist() == [0, 0, 1]


def test_a_name_that_is_not_utf8(tmp_path):
    save(noise(0), tmp_path / os.fsdecode(b"caf\xe9") / "a.png")
    assert datasets.image_folder(tmp_path)[0].classes == ["café"]


def test_train_and_val_folders_are_not_classes(tmp_path):
    for name in "Train/a/1.png", "Train/b/1.png", "val/b/1.png":
        save(noise(0), tmp_path / name)
    train, test = datasets.image_folder(tmp_path, RAW)
    assert (train.classes, next(test.batches(1)())[1].tolist()) == (["a", "b"], [1])
    save(noise(0), tmp_path / "val/c/1.png")
    with pytest.raises(FormatError, match="c is not one of the classes"):
        datasets.image_folder(tmp_path)


def test_layouts_that_would_give_the_wrong_classes(tmp_path):
    for name in "Training/a/1.png", "Training/b/1.png", "Testing/b/1.png", "extra/a/1.png":
        save(noise(0), tmp_path / "unpacked" / name)
    with pytest.warns(UserWarning, match="inside .*unpacked, name that folder"):
        datasets.image_folder(tmp_path)
    with pytest.warns(UserWarning, match="extra is left out"):
        train, test = datasets.image_folder(tmp_path / "unpacked")
    assert (train.classes, len(test)) == (["a", "b"], 1)


def test_images_outside_any_class(tmp_path):
    save(noise(0), tmp_path / "loose.png")
    with pytest.raises(FormatError, match="no sub-folder with images"):
        datasets.image_folder(tmp_path)
    save(noise(0), tmp_path / "a" / "1.png")
    with pytest.warns(UserWarning, match="loose.png"):
        datasets.image_folder(tmp_path)


def test_an_unreadable_image_is_named(folder):
    cut = save(noise(0, (90, 90)), folder / "cats" / "cut.png")
    cut.write_bytes(cut.read_bytes()[:5000])
    with pytest.raises(FormatError, match=r"cut\.png"):
        list(datasets.image_folder(folder, RAW)[0].batches(4)())
    (folder / "cats" / "empty.jpg").touch()
    (folder / "cats" / "gone.jpg").symlink_to("nowhere")
    with pytest.raises(FormatError, match=r"empty\.jpg.*gone\.jpg"):
        datasets.image_folder(folder)


def test_augmentation_depends_on_the_seed_the_pass_and_the_sample_alone(folder):
    def seen(current, threads=2, size=4):
        source = datasets.image_folder(folder, RAW, threads=threads)[0].batches(size, training=True)
        return np.concatenate([share.batch[0] for share in source.read(current)])

    first = seen(reader.Pass(1, 0))
    np.testing.assert_array_equal(seen(reader.Pass(1, 0), threads=0, size=7), first)
    np.testing.assert_array_equal(seen(reader.Pass(1, 0, skip=2)), first[8:])
    np.testing.assert_array_equal(seen(reader.Pass(1, 0, rank=1, ranks=2))[:2], first[2:4])
    for other in reader.Pass(1, 1), reader.Pass(2, 0):
        assert not {image.tobytes() for image in first} & {image.tobytes() for image in seen(other)}


def test_about_half_of_the_images_are_flipped(tmp_path):
    path = save(Image.fromarray(np.uint8([[0, 255]] * 2)), tmp_path / "a.png")
    transform = datasets.ImageTransform(2, channels=1, center_crop=1, random_crop=False)
    inputs, _ = next(datasets.ImageFiles([path] * 100, [0] * 100, ["a"], transform).batches(100, training=True)())
    np.testing.assert_array_equal(inputs.sum(axis=3), 1)
    assert 35 < inputs[:, 0, 0, 0].sum() < 65


@pytest.mark.parametrize("options", [{"size": 0}, {"channels": 2}, {"mean": [1, 2]}, {"std": [0]}, {"center_crop": 2}])
def test_bad_settings(options):
    with pytest.raises(ArgumentError, match=next(iter(options))):
        datasets.ImageTransform(**options)


def test_the_test_folder_counts_if_it_has_classes(tmp_path):
    for name in "train/a/1.png", "train/b/1.png", "val/a/1.png", "test/unlabelled.png":
        save(noise(0), tmp_path / name)
    with pytest.warns(UserWarning, match="no sub-folder named after a class"):
        assert datasets.image_folder(tmp_path)[1].paths == [tmp_path / "val/a/1.png"]
    (tmp_path / "test/unlabelled.png").unlink()
    save(noise(0), tmp_path / "test/b/1.png")
    assert datasets.image_folder(tmp_path)[1].paths == [tmp_path / "test/b/1.png"]
