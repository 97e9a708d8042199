"""The header of a safetensors file: its tensors' names and sizes. The weights after it are never read.

Format: https://github.com/huggingface/safetensors#format
"""

from __future__ import annotations

import json
import math
import os
from typing import Any, BinaryIO, NamedTuple

from preflight.base.errors import InputError

HEADER_LIMIT_MIB = 16
_LENGTH_BYTES = 8
_LONGEST_VALID_HEADER = 100_000_000


class DamagedFileError(InputError):
    """A file that its library would refuse. The message completes the sentence "the file ..."."""


class StoredTensor(NamedTuple):
    dtype: str  # the format's own name, such as BF16
    shape: tuple[int, ...]

    @property
    def numel(self) -> int:
        return math.prod(self.shape)


def read_header(path: str) -> dict[str, StoredTensor]:
    """The file's tensors, by name.

    Raises DamagedFileError unless the file is as long as its header says, and InputError if it can't be read.
    """
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            header = _parse_header(file, size)
            expected = file.tell() + max((entry["data_offsets"][1] for entry in header.values()), default=0)
    except OSError as error:
        raise InputError(f"can't read {os.path.basename(path)}: {error.strerror}") from None
    if size != expected:
        state = "is cut off" if size < expected else "is too long"
        raise DamagedFileError(f"{state}: it has {size:,} bytes, and its header says {expected:,}")
    return {name: StoredTensor(entry["dtype"], tuple(entry["shape"])) for name, entry in header.items()}


def _parse_header(file: BinaryIO, size: int) -> dict[str, Any]:
    length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
    if length > _LONGEST_VALID_HEADER:
        raise DamagedFileError("is not a safetensors file")
    if _LENGTH_BYTES + length > size:
        raise DamagedFileError(f"is cut off inside its header, after {size:,} bytes")
    if length > HEADER_LIMIT_MIB * 2**20:
        raise InputError(f"the header of {os.path.basename(file.name)} is over the limit of {HEADER_LIMIT_MIB} MiB")
    try:
        header = json.loads(file.read(length))
    except (ValueError, RecursionError):
        header = None
    if isinstance(header, dict):
        header.pop("__metadata__", None)
    if not isinstance(header, dict) or not all(map(_is_tensor, header.values())):
        raise DamagedFileError("is not a safetensors file")
    return header


def _is_tensor(entry: object) -> bool:
    if not (isinstance(entry, dict) and isinstance(entry.get("dtype"), str)):
        return False
    shape, offsets = entry.get("shape"), entry.get("data_offsets")
    if not (isinstance(shape, list) and len(shape) <= 64 and isinstance(offsets, list) and len(offsets) == 2):
        return False
    return all(type(size) is int and 0 <= size < 2**63 for size in shape + offsets)
