"""Whether a file is complete, judged from its first and last bytes. A pickle is never opened."""

from __future__ import annotations

import os
from typing import NamedTuple

from preflight.base.errors import InputError
from preflight.model.files.safetensors import DamagedFileError, StoredTensor, read_header
from preflight.model.record import Fault

# https://github.com/git-lfs/git-lfs/blob/main/docs/spec.md
_POINTER = b"version https://git-lfs"
_WEB_PAGES = (b"<!doctype html", b"<html")
_ZIP_START, _ZIP_END = b"PK\x03\x04", b"PK\x05\x06"
_ZIP_END_BYTES = 22
_LONGEST_ZIP_COMMENT = 65_535
_PICKLE_START = b"\x80"  # torch's format before 1.6, which doesn't tell its length


class WeightFile(NamedTuple):
    tensors: dict[str, StoredTensor] | None = None  # None for a .bin file, and with a fault
    fault: Fault | None = None


def read_weight_file(path: str) -> WeightFile:
    fault = placeholder_fault(path)
    if fault:
        return WeightFile(fault=fault)
    try:
        if path.endswith(".safetensors"):
            return WeightFile(read_header(path))
        _check_archive(path)
    except DamagedFileError as error:
        return WeightFile(fault=Fault("damaged", os.path.basename(path), str(error)))
    return WeightFile()


def placeholder_fault(path: str) -> Fault | None:
    """A fault if a clone or a download left an LFS pointer, a web page or an empty file in place of this file."""
    name, start = os.path.basename(path), read_part(path, 64)
    if start.startswith(_POINTER):
        return Fault("pointer", name)
    if start.lstrip().lower().startswith(_WEB_PAGES):
        return Fault("damaged", name, "is a web page")
    return None if start else Fault("damaged", name, "is empty")


def read_whole(path: str, limit_mib: int) -> bytes:
    content = read_part(path, limit_mib * 2**20 + 1)
    if len(content) > limit_mib * 2**20:
        raise InputError(f"{os.path.basename(path)} is larger than the limit of {limit_mib} MiB")
    return content


def read_part(path: str, count: int, *, from_end: bool = False) -> bytes:
    try:
        with open(path, "rb") as file:
            if from_end:
                file.seek(max(0, file.seek(0, os.SEEK_END) - count))
            return file.read(count)
    except OSError as error:
        raise InputError(f"can't read {os.path.basename(path)}: {error.strerror}") from None


def _check_archive(path: str) -> None:
    """Raise DamagedFileError unless the file looks like a complete torch checkpoint.

    torch.save writes a zip file, which ends with its directory.
    """
    start = read_part(path, len(_ZIP_START))
    if start.startswith(_PICKLE_START):
        return
    if start != _ZIP_START:
        raise DamagedFileError("is not a torch checkpoint")
    tail = read_part(path, _ZIP_END_BYTES + _LONGEST_ZIP_COMMENT, from_end=True)
    if _ZIP_END not in tail[: len(_ZIP_END) - _ZIP_END_BYTES]:
        raise DamagedFileError("is cut off: its zip directory is missing")
