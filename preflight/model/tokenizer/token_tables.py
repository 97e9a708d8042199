"""The tokens in a tokenizer's main file, each with its id."""

from __future__ import annotations

import json
from typing import Any, Iterator, NamedTuple

from preflight.model.files.damage import read_whole
from preflight.model.files.safetensors import DamagedFileError

TABLE_LIMIT_MIB = 128

# Protocol buffers' wire types. In sentencepiece_model.proto, the pieces are field 1, and so is the text of each.
_VARINT, _SIZED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_LONGEST_VARINT = 10


class TokenTable(NamedTuple):
    ids: dict[str, int]
    added: dict[str, int]
    pad_token: str | None = None  # tokenizer.json may turn padding on by itself


def read_table(path: str) -> TokenTable:
    """The tokens of a tokenizer.json, a vocab.json or a SentencePiece model. Raises DamagedFileError."""
    content = read_whole(path, TABLE_LIMIT_MIB)
    if not path.endswith(".json"):
        return TokenTable({piece: number for number, piece in enumerate(_pieces(content))}, {})
    try:
        parsed = json.loads(content)
    except (ValueError, RecursionError):
        raise DamagedFileError("is cut off, or is not JSON") from None
    try:
        return _tokenizer_json(parsed) if path.endswith("tokenizer.json") else TokenTable(checked_ids(parsed), {})
    except (LookupError, TypeError, AttributeError):
        raise DamagedFileError("holds no vocabulary") from None


def checked_ids(table: Any) -> dict[str, int]:
    return {str(token): number for token, number in table.items() if type(number) is int and 0 <= number < 2**30}


def _tokenizer_json(parsed: Any) -> TokenTable:
    vocabulary = parsed["model"]["vocab"]
    if isinstance(vocabulary, list):  # Unigram's pairs of a token and its score
        vocabulary = {pair[0]: number for number, pair in enumerate(vocabulary)}
    added = {token["content"]: token["id"] for token in parsed.get("added_tokens") or ()}
    pad_token = (parsed.get("padding") or {}).get("pad_token")
    return TokenTable(checked_ids(vocabulary), checked_ids(added), pad_token and str(pad_token))


def _pieces(content: bytes) -> Iterator[str]:
    for piece in _first_fields(content):
        yield b"".join(_first_fields(piece)).decode(errors="replace")


def _first_fields(message: bytes) -> Iterator[bytes]:
    position = 0
    while position < len(message):
        tag, position = _varint(message, position)
        field, wire_type = divmod(tag, 8)
        if wire_type == _VARINT:
            _, position = _varint(message, position)
        elif wire_type == _SIZED:
            length, start = _varint(message, position)
            position = start + length
            if field == 1:
                yield message[start:position]
        elif wire_type in _FIXED_BYTES:
            position += _FIXED_BYTES[wire_type]
        else:
            raise DamagedFileError("is not a SentencePiece model")
    if position > len(message):
        raise DamagedFileError("is cut off")


def _varint(message: bytes, start: int) -> tuple[int, int]:
    """The number, and the position after it."""
    number = 0
    for count, byte in enumerate(message[start : start + _LONGEST_VARINT]):
        number |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return number, start + count + 1
    raise DamagedFileError("is cut off")
