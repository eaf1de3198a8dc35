import struct

import numpy as np
import pytest
from PIL import Image, ImageOps, PngImagePlugin

from czsl_bench.data.photos import decode_photos, open_image
from czsl_bench.errors import DataError

GREY = np.arange(0, 240, 10, dtype="uint8").reshape(4, 6)
RGB = np.stack([GREY, GREY[::-1], GREY[:, ::-1]], axis=2)


@pytest.mark.parametrize(
    ("name", "image", "shown"),
    [
        ("rgb.png", Image.fromarray(RGB), RGB),
        ("grey.png", Image.fromarray(GREY), GREY[..., None]),
        ("palette.gif", Image.fromarray(RGB).quantize(), RGB),
        ("cmyk.tif", Image.fromarray(RGB).convert("CMYK"), RGB),
        ("16-bit.png", Image.fromarray(GREY.astype("uint16") * 257), GREY[..., None]),
        ("float.tif", Image.fromarray(GREY.astype("float32") / 255), GREY[..., None]),
        ("clear.png", Image.new("RGBA", (6, 4), (9, 9, 9, 0)), 255),
        ("clear-grey.png", Image.new("LA", (6, 4), (9, 0)), 255),
    ],
)
def test_an_image_is_read_as_a_viewer_shows_it(tmp_path, name, image, shown):
    image.save(tmp_path / name)
    assert (np.asarray(open_image(tmp_path / name)) == np.broadcast_to(shown, RGB.shape)).all()
    assert decode_photos([tmp_path / name])[1] == {}


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(RGB)).save(tmp_path / "turned.png", exif=exif)
    assert np.array_equal(open_image(tmp_path / "turned.png"), RGB)


def test_the_check_refuses_what_training_would(tmp_path):
    noise = np.random.default_rng(0).integers(0, 255, (300, 300, 3), dtype="uint8")
    Image.fromarray(noise).save(tmp_path / "cut.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "cut.jpg").read_bytes()[:-2000])
    (tmp_path / "page.jpg").write_text("<html>")
    (tmp_path / "huge.pgm").write_bytes(b"P5 9000 9000 255\n")
    reasons = {
        "cut.jpg": "truncated",
        "page.jpg": "damaged",
        "huge.pgm": "80 mega",
        "no.png": "missing",
    }
    _, faults = decode_photos([tmp_path / name for name in reasons])
    for name, reason in reasons.items():
        assert reason in faults[tmp_path / name]
        with pytest.raises(DataError, match=f"{name}.*{reason}"):
            open_image(tmp_path / name)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_every_orientation_is_turned_as_pillow_turns_it(tmp_path, suffix):
    path, exif = tmp_path / f"turned.{suffix}", Image.Exif()
    for exif[0x0112] in range(1, 9):
        Image.fromarray(RGB).save(path, exif=exif)
        with Image.open(path) as file:
            assert np.array_equal(open_image(path), ImageOps.exif_transpose(file))


def test_a_rotated_photo_with_an_odd_tag_is_read(tmp_path):
    turned = struct.pack("<HHII", 0x0112, 3, 1, 6)
    resolution_as_text = struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + turned + resolution_as_text + bytes(4)
    Image.fromarray(RGB).save(tmp_path / "odd.jpg", exif=exif)
    assert open_image(tmp_path / "odd.jpg").size == (4, 6)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize("block", [b"not a TIFF header", b"II*\0\xff\xff\xff\x7f", b"II*\0\x08"])
@pytest.mark.parametrize("options", [{}, {"dpi": (72, 72)}], ids=["no dpi", "dpi"])
@pytest.mark.filterwarnings("ignore:.*EXIF")
def test_a_photo_with_a_broken_exif_block_is_read_unrotated(tmp_path, suffix, block, options):
    sound, broken = tmp_path / f"sound.{suffix}", tmp_path / f"broken.{suffix}"
    Image.fromarray(RGB).save(sound)
    Image.fromarray(RGB).save(broken, exif=b"Exif\0\0" + block, **options)
    assert np.array_equal(open_image(broken), open_image(sound))
    assert decode_photos([broken])[1] == {}


@pytest.mark.parametrize("note", ["profile", "text"])
def test_a_png_with_a_large_profile_or_text_is_read(tmp_path, note):
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", " " * 1_500_000, zip=True)
    options = {"icc_profile": bytes(1_500_000)} if note == "profile" else {"pnginfo": text}
    Image.fromarray(RGB).save(tmp_path / "a.png", **options)
    assert np.array_equal(open_image(tmp_path / "a.png"), RGB)
