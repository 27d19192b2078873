import numpy as np
import pytest
from PIL import ExifTags, Image

from casn.data.images import load_image
from casn.errors import InputError

WHITE = (255, 255, 255)


@pytest.fixture
def reload(tmp_path):
    """Saves an image and gives its pixels as loaded, in the shape (row, column, channel)."""

    def save_and_load(image, size, suffix="png", **options):
        image.save(tmp_path / f"image.{suffix}", **options)
        pixels = load_image(tmp_path / f"image.{suffix}", size)
        assert (pixels.shape, pixels.dtype) == ((3, size, size), np.uint8)
        return pixels.transpose(1, 2, 0).astype(int)

    return save_and_load


@pytest.mark.parametrize(
    ("mode", "colour", "suffix", "expected"),
    [
        ("RGB", (10, 20, 30), "png", (10, 20, 30)),
        ("RGBA", (10, 20, 30, 255), "png", (10, 20, 30)),
        ("RGBA", (10, 20, 30, 0), "png", WHITE),
        ("RGBA", (255, 0, 0, 51), "png", (255, 204, 204)),
        ("LA", (0, 51), "png", (204, 204, 204)),
        ("L", 77, "png", (77, 77, 77)),
        ("1", 1, "png", WHITE),
        ("I;16", 100 * 257, "png", (100, 100, 100)),
        ("I;16", 100 * 257, "pgm", (100, 100, 100)),
        ("I;16B", 100 * 257 + 100, "tif", (100, 100, 100)),
        ("CMYK", (255, 0, 55, 0), "tif", (0, 255, 200)),
        ("CMYK", (255, 0, 55, 0), "jpg", (0, 255, 200)),
    ],
)
def test_every_mode_becomes_rgb_on_white(reload, mode, colour, suffix, expected):
    pixels = reload(Image.new(mode, (7, 5), colour), 4, suffix)
    assert np.abs(pixels - expected).max() <= (2 if suffix == "jpg" else 0)


@pytest.mark.parametrize(("options", "first"), [({}, (1, 2, 3)), ({"transparency": 0}, WHITE)])
def test_a_palette_is_looked_up(reload, options, first):
    image = Image.frombytes("P", (2, 2), bytes([0, 1, 0, 1]))
    image.putpalette([1, 2, 3, 40, 50, 60])
    assert np.array_equal(reload(image, 2, **options), [[first, (40, 50, 60)]] * 2)


@pytest.mark.parametrize(
    ("orientation", "expected"),
    [(1, [[1, 2], [3, 4]]), (3, [[4, 3], [2, 1]]), (6, [[3, 1], [4, 2]]), (8, [[2, 4], [1, 3]])],
)
def test_exif_turns_the_image_upright(reload, orientation, expected):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    image = Image.frombytes("L", (2, 2), bytes([1, 2, 3, 4]))
    assert reload(image, 2, exif=exif)[..., 0].tolist() == expected


def test_resizing_is_bilinear_and_crops_nothing(reload):
    image = Image.frombytes("L", (2, 1), bytes([0, 200]))
    assert reload(image, 4)[..., 0].tolist() == [[0, 50, 150, 200]] * 4


def test_a_truncated_image_is_named(image_root):
    path = image_root / "art/cat/0.png"
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(InputError, match=r"cat/0\.png cannot be read as an image .*truncated"):
        load_image(path, 4)


def test_an_image_too_large_to_decode_is_named(image_root, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    with pytest.raises(InputError, match=r"cat/0\.png cannot be read as an image .*36 pixels"):
        load_image(image_root / "art/cat/0.png", 4)


def test_a_floating_point_image_is_not_read_as_black(tmp_path):
    Image.fromarray(np.full((4, 4), 0.5, np.float32)).save(tmp_path / "scan.tif")
    with pytest.raises(InputError, match=r"scan\.tif"):
        load_image(tmp_path / "scan.tif", 4)
