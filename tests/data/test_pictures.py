"""Pictures' headers, and where a row has them."""

import base64
import io
import struct

import pytest

from preflight.data.scanner import picture_rows
from preflight.data.scanner.media import has_other_media, pictures_in, size_of
from preflight.data.scanner.picture_sizes import UNKNOWN, picture_size
from tests.data.samples import png

HEADERS = {
    "png": png(640, 480),
    "jpeg": b"\xff\xd8\xff\xe0\x00\x06JFIF\xff\xc2\x00\x11\x08" + struct.pack(">HH", 480, 640) + bytes(20),
    "gif": b"GIF89a" + struct.pack("<HH", 640, 480),
    "bmp": b"BM" + bytes(12) + struct.pack("<Iii", 40, 640, -480),
    "webp": b"RIFF\0\0\0\0WEBPVP8 " + bytes(10) + struct.pack("<HH", 640, 480),
    "lossless webp": b"RIFF\0\0\0\0WEBPVP8L" + bytes(5) + struct.pack("<I", 639 | 479 << 14),
}


@pytest.mark.parametrize("name", HEADERS)
def test_a_header_gives_the_size(name):
    assert picture_size(io.BytesIO(HEADERS[name])) == (640, 480)
    assert picture_size(io.BytesIO(HEADERS[name][:9])) == UNKNOWN


@pytest.mark.parametrize("content", [b"", b"plain text", png(0, 5), png(2**31, 5), b"\xff\xd8" + b"\xff" * 9000])
def test_anything_else_has_none(content):
    assert picture_size(io.BytesIO(content)) == UNKNOWN


def test_a_picture_is_found_in_each_form(tmp_path):
    (tmp_path / "a.png").write_bytes(png(30, 20))
    address = "data:image/png;base64," + base64.b64encode(png(30, 20)).decode()
    for picture in ("a.png", {"bytes": png(30, 20), "path": None}, {"image_url": {"url": address}}):
        assert size_of(picture, [str(tmp_path / "other"), str(tmp_path)])[0] == (30, 20)
    assert size_of("b.png", [str(tmp_path)])[0] == UNKNOWN
    assert size_of("https://example.invalid/a.png", [str(tmp_path)]) == (UNKNOWN, [])


def test_a_row_has_them_in_a_column_or_a_turn():
    part = {"type": "image", "image": "a.png"}
    assert pictures_in({"messages": [{"content": [part, {"type": "text"}]}]}, guesses=False) == [part]
    assert pictures_in({"photo": "a.png"}, guesses=False) == []
    assert pictures_in({"photo": "a.png"}, guesses=True) == ["a.png"]
    assert has_other_media({"videos": ["a.mp4"]}) and not has_other_media({"videos": [], "images": ["a.png"]})


def test_many_pictures_are_sampled_and_the_fullest_row_is_kept():
    rows = picture_rows.PictureRows([], guesses=False, tokenizer=None)
    for number in range(3 * picture_rows.FIRST_PICTURES):
        rows.add({"images": [png(64, 64)] * (3 if number == 2500 else 1)}, ["Why?", "So."], f"line {number}")
    found = rows.to_json()["pictures"]
    assert found["is_sampled"] and found["opened"] < 2 * picture_rows.FIRST_PICTURES
    assert found["rows"][0]["place"] == "line 2500"
