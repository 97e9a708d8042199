"""Where a row has its pictures, and whether it has video or audio."""

from __future__ import annotations

import binascii
import io
import os
import re
from typing import Any, Iterator, Mapping, Sequence

from .picture_sizes import UNKNOWN, Size, picture_size

PICTURE_COLUMNS = ("images", "image")
OTHER_COLUMNS = ("videos", "video", "audios", "audio")
TURN_COLUMNS = ("messages", "conversations", "prompt")
_PICTURE_NAME = re.compile(r"[^\n]{1,2000}\.(?:png|jpe?g|webp|gif|bmp)", re.IGNORECASE)
_SOURCE_KEYS = ("bytes", "image", "path", "image_url", "url", "base64")
_LONGEST_PATH = 2000
_BASE64_HEAD = 2**18  # characters; a JPEG's size may follow its thumbnail and colour profile


def pictures_in(row: Mapping[str, Any], *, guesses: bool) -> list[Any]:
    """Return the row's pictures, as it gives them. With `guesses`, they may be in a column of any name."""
    given = next(filter(None, map(row.get, PICTURE_COLUMNS)), None)
    given = given or [part for part in _parts(row) if _kind(part).startswith("image")]
    if guesses and not given:
        given = next((value for value in row.values() if _look_like_pictures(value)), [])
    return [picture for picture in (given if isinstance(given, list) else [given]) if picture]


def has_other_media(row: Mapping[str, Any]) -> bool:
    in_parts = any("video" in _kind(part) or "audio" in _kind(part) for part in _parts(row))
    return in_parts or any(map(row.get, OTHER_COLUMNS))


def size_of(picture: Any, folders: Sequence[str]) -> tuple[Size, list[str]]:
    """Return the picture's size, and the paths that were tried for it. An address is never fetched."""
    while isinstance(picture, dict):
        picture = next(filter(None, map(picture.get, _SOURCE_KEYS)), None)
    if isinstance(picture, bytes):
        return picture_size(io.BytesIO(picture)), []
    if not isinstance(picture, str) or picture.startswith(("http://", "https://", "\\\\", "//")):
        return UNKNOWN, []
    if picture.startswith("data:") or len(picture) > _LONGEST_PATH:
        return _base64_size(picture), []
    name = re.sub(r"^file://(?=/[^/])", "", picture)
    tried = []
    for path in dict.fromkeys(os.path.join(folder, name) for folder in folders if name.isprintable()):
        tried.append(path)
        if os.path.isfile(path):
            try:
                with open(path, "rb") as file:
                    return picture_size(file), tried
            except OSError:
                break
    return UNKNOWN, tried


def _base64_size(text: str) -> Size:
    start = text.find(",", 0, 100) + 1
    try:
        return picture_size(io.BytesIO(binascii.a2b_base64(text[start : start + _BASE64_HEAD])))
    except ValueError:
        return UNKNOWN


def _parts(row: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    for turns in map(row.get, TURN_COLUMNS):
        for turn in turns if isinstance(turns, list) else ():
            parts = turn.get("content") if isinstance(turn, dict) else None
            if isinstance(parts, list):
                yield from (part for part in parts if isinstance(part, dict))


def _kind(part: Mapping[str, Any]) -> str:
    return str(part.get("type"))


def _look_like_pictures(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else value
    if isinstance(first, str):
        return bool(_PICTURE_NAME.fullmatch(first))
    return isinstance(first, bytes) or (isinstance(first, dict) and set(first) == {"bytes", "path"})
