import io

import imagecodecs
import numpy as np
import pytest
from PIL import ExifTags, Image

from casn.data.images.decode import ImageSource, Losses, decode_image, open_image
from casn.data.open import open_dataset
from casn.data.options import DataOptions
from casn.errors import InputError

TWELVE_BITS = (0, 4095)
GREY = np.array([[0, 819, 1638], [2457, 3276, 4095]], np.uint16)
FIFTHS = np.array([[0, 51, 102], [153, 204, 255]])
COLOUR = np.dstack([GREY, GREY[::-1], GREY[:, ::-1]])
COLOUR_FIFTHS = np.dstack([FIFTHS, FIFTHS[::-1], FIFTHS[:, ::-1]])
OPAQUE = np.full_like(GREY, 65535)
png, tiff = imagecodecs.png_encode, imagecodecs.tiff_encode
PLANES = COLOUR.transpose(2, 0, 1).copy()
SIXTEEN_BIT_FILES = {
    "grey.png": png(GREY),
    "grey-alpha.png": png(np.dstack([GREY, OPAQUE])),
    "grey.tif": tiff(GREY),
    "grey.pgm": b"P5\n# scan\n3 2\n65535\n" + GREY.astype(">u2").tobytes(),
    "rgb.png": png(COLOUR),
    "rgba.png": png(np.dstack([COLOUR, OPAQUE])),
    "rgb.tif": tiff(COLOUR, compression="lzw"),
    "rgb-planes.tif": tiff(PLANES, photometric="rgb", planarconfig="separate", compression="lzw"),
    "rgb.ppm": b"P6 3 2 65535 " + COLOUR.astype(">u2").tobytes(),
}
OTHER_FILES = {
    "grey-stated.pgm": b"P5 3 2 4095 " + GREY.astype(">u2").tobytes(),
    "grey-int32.tif": tiff(GREY.astype(np.int32)),
    "grey-float32.tif": tiff(GREY.astype(np.float32)),
    "grey-float64.tif": tiff(GREY.astype(np.float64), bigtiff=True),
    "rgb-float32.tif": tiff(COLOUR.astype(np.float32), photometric="rgb"),
}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CASN_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def decode(tmp_path):
    def write_and_decode(content, pixel_range=()):
        (tmp_path / "image").write_bytes(content)
        image, losses = decode_image(tmp_path / "image", pixel_range)
        return np.asarray(image), losses

    return write_and_decode


def saved(image, kind, **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


@pytest.mark.parametrize("name", SIXTEEN_BIT_FILES | OTHER_FILES)
def test_the_range_becomes_0_to_255_in_every_mode(decode, name):
    pixels, losses = decode((SIXTEEN_BIT_FILES | OTHER_FILES)[name], TWELVE_BITS)
    expected = COLOUR_FIFTHS if name.startswith("rgb") else np.dstack([FIFTHS] * 3)
    assert pixels.tolist() == expected.tolist()
    assert losses == Losses(span=TWELVE_BITS)


@pytest.mark.parametrize("name", SIXTEEN_BIT_FILES)
def test_without_a_range_the_high_byte_is_kept_and_the_loss_is_found(decode, name):
    pixels, losses = decode(SIXTEEN_BIT_FILES[name])
    assert pixels.max() == (16 if name == "rgb.ppm" else 15)  # Pillow rounds this kind.
    assert losses == Losses(misscaled=True, span=TWELVE_BITS)


@pytest.mark.parametrize(
    ("values", "kind", "pixel_range", "misscaled"),
    [
        (range(0, 65536, 16), np.uint16, (), False),
        (range(0, 16384, 4), np.uint16, (), True),
        (range(29_000, 31_000), np.uint16, (), True),
        ([*range(4096), 65535], np.uint16, (), True),
        (range(-1000, 32_000, 8), np.int16, (), True),
        ([0, 3_000_000_000], np.uint32, (), True),
        ([0, 65535], np.uint16, (), False),
        (range(1000), np.uint16, TWELVE_BITS, False),
        (range(256), np.uint16, TWELVE_BITS, True),
        (range(5000), np.uint16, TWELVE_BITS, True),
        ([0, np.nan, 1], np.float32, (0, 1), True),
    ],
)
def test_an_image_is_misscaled_if_it_is_cut_off_or_loses_most_shades(
    decode, values, kind, pixel_range, misscaled
):
    assert decode(tiff(np.array([values] * 2, kind)), pixel_range)[1].misscaled == misscaled


def test_a_pgm_that_states_its_white_needs_no_range(decode):
    pixels, losses = decode(OTHER_FILES["grey-stated.pgm"])
    assert (pixels[..., 0].tolist(), losses.misscaled) == (FIFTHS.tolist(), False)


def test_values_beyond_a_signed_range_are_black_and_white(decode):
    pixels, _ = decode(tiff(np.array([[-2000, -1000, -600, 3000]] * 2, np.int16)), (-1000, 1000))
    assert pixels[0, :, 0].tolist() == [0, 0, 51, 255]


def test_deep_alpha_keeps_its_own_range(decode):
    pixels, _ = decode(png(np.array([[[4095, 0, 0, 13107]] * 2] * 2, np.uint16)), TWELVE_BITS)
    assert pixels[0, 0].tolist() == [255, 204, 204]


@pytest.mark.parametrize("kind", ["png", "tiff"])
def test_a_deep_image_is_turned_upright(decode, kind):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    pixels, _ = decode(saved(Image.fromarray(GREY), kind, exif=exif), TWELVE_BITS)
    assert pixels[..., 0].tolist() == [[153, 0], [204, 51], [255, 102]]


@pytest.mark.parametrize("name", ["rgb.png", "rgb.ppm"])
def test_a_truncated_deep_image_is_refused_under_a_range(decode, name):
    content = SIXTEEN_BIT_FILES[name]
    with pytest.raises(InputError, match="cannot be read as an image"):
        decode(content[: 2 * len(content) // 3], TWELVE_BITS)


@pytest.mark.parametrize(("kind", "pages"), [("tiff", 3), ("png", 3), ("webp", 3), ("mpo", 1)])
def test_pages_are_counted_but_not_a_jpegs_previews(decode, kind, pages):
    first, *rest = (Image.new("RGB", (4, 4), colour) for colour in ("black", "red", "blue"))
    pixels, losses = decode(saved(first, kind, save_all=True, append_images=rest))
    assert (pixels.max() < 3, losses) == (True, Losses(pages=pages))


def test_a_tiffs_thumbnail_is_no_page(decode):
    content = tiff(np.zeros((4, 4), np.uint8))
    assert decode(tiff(np.zeros((2, 2), np.uint8), appendto=content, subfiletype=1))[1].pages == 1


def test_a_fourth_band_is_named(decode):
    content = tiff(np.dstack([COLOUR, GREY]), photometric="rgb", extrasample=0)
    pixels, losses = decode(content, TWELVE_BITS)
    assert (pixels.tolist(), losses.spare_channels) == (COLOUR_FIFTHS.tolist(), True)


def test_the_warnings_name_the_values_and_pages_also_from_the_cache(image_root, caplog):
    page = Image.fromarray(GREY // 2 + 100)
    page.save(image_root / "art/cat/stack.tif", save_all=True, append_images=[page])
    for _ in range(2):
        caplog.clear()
        open_dataset(str(image_root))
        scale, pages = caplog.messages
        assert "go from 100 to 2147" in scale
        assert "Set `data.pixel_range`" in scale
        assert "1 image with 2 pages, of which only the first is used" in pages
    caplog.clear()
    open_dataset(str(image_root), DataOptions(pixel_range=(100, 2147)))
    assert caplog.messages == [pages]


def test_the_range_reaches_training_and_leaves_ordinary_images_alone(image_root):
    (image_root / "art/cat/+.png").write_bytes(png(COLOUR))
    data = open_dataset(str(image_root), DataOptions(pixel_range=TWELVE_BITS))
    assert np.array_equal(ImageSource.of(data, 0).open(), COLOUR_FIFTHS)
    with Image.open(image_root / "art/cat/0.png") as ordinary:
        assert np.array_equal(ImageSource.of(data, 1).open(), ordinary)
    assert data.fingerprint() != open_dataset(str(image_root)).fingerprint()
    assert np.array_equal(open_image(data.files[0]), COLOUR >> 8)


@pytest.mark.parametrize("name", ["grey-float32.tif", "rgb-float32.tif"])
def test_floats_are_refused_with_their_values_until_they_have_a_range(image_root, name):
    (image_root / "art/cat" / name).write_bytes(OTHER_FILES[name])
    assert len(open_dataset(str(image_root), DataOptions(pixel_range=TWELVE_BITS)).y) == 13
    with pytest.raises(InputError, match=r"(?s)Set `data.pixel_range`.*float32 .* 0 to 4095"):
        open_dataset(str(image_root))


def test_a_data_set_of_images_that_would_be_black_needs_a_range(image_root):
    for number, file in enumerate(image_root.glob("*/*/*")):
        Image.fromarray(GREY // 2 + number).save(file)
    with pytest.raises(InputError, match=r"data\.pixel_range"):
        open_dataset(str(image_root))
    assert len(open_dataset(str(image_root), DataOptions(pixel_range=TWELVE_BITS)).y) == 12


def test_a_range_without_deep_images_is_named(image_root, caplog):
    open_dataset(str(image_root), DataOptions(pixel_range=(0, 100)))
    assert "`data.pixel_range` is unused" in caplog.text
