"""A picture's width and height, from its header. Nothing is decoded."""

from __future__ import annotations

import struct
from typing import IO, Tuple

Size = Tuple[int, int]

UNKNOWN: Size = (0, 0)
_LONGEST_SIDE = 2**20
_MOST_SEGMENTS = 512
_JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


def picture_size(file: IO[bytes]) -> Size:
    """Return the size of a PNG, JPEG, WebP, GIF or BMP picture, or UNKNOWN for anything else."""
    try:
        width, height = _size(file)
    except struct.error:  # it is cut short
        return UNKNOWN
    return (width, height) if 0 < width <= _LONGEST_SIDE and 0 < height <= _LONGEST_SIDE else UNKNOWN


def _size(file: IO[bytes]) -> tuple[int, ...]:
    head = file.read(32)
    if head.startswith(b"\x89PNG\r\n\x1a\n"):
        return struct.unpack_from(">II", head, 16)
    if head.startswith(b"\xff\xd8"):
        return _jpeg(file)
    if head.startswith((b"GIF87a", b"GIF89a")):
        return struct.unpack_from("<HH", head, 6)
    if head.startswith(b"BM"):
        is_oldest = struct.unpack_from("<I", head, 14) == (12,)
        width, height = struct.unpack_from("<HH" if is_oldest else "<ii", head, 18)
        return width, abs(height)  # a negative height means that the top line comes first
    return _webp(head) if head.startswith(b"RIFF") and head[8:12] == b"WEBP" else UNKNOWN


def _jpeg(file: IO[bytes]) -> Size:
    position = 2
    for _ in range(_MOST_SEGMENTS):
        file.seek(position)
        mark, kind, length, _, height, width = struct.unpack(">BBHBHH", file.read(9))
        if mark != 0xFF:
            break
        if kind in _JPEG_FRAMES:
            return width, height
        position += 1 if kind == 0xFF else 2 + length  # 0xFF may be repeated as filling
    return UNKNOWN


def _webp(head: bytes) -> Size:
    kind = head[12:16]
    if kind == b"VP8L":
        (bits,) = struct.unpack_from("<I", head, 21)
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    if kind == b"VP8X":
        width, height = (int.from_bytes(side, "little") + 1 for side in struct.unpack_from("3s3s", head, 24))
        return width, height
    width, height = struct.unpack_from("<HH", head, 26)
    return width & 0x3FFF, height & 0x3FFF
