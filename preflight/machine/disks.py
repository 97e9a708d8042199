"""Free space on the volumes that a job will write to."""

from __future__ import annotations

import os
import sys
from contextlib import suppress

from preflight.machine.record import Disks

_MIB = 2**20


def probe_disks(download_folder: str, output_folder: str | None) -> Disks:
    """Return the free space for downloads and for output. Neither folder need exist yet."""
    downloads = _nearest_existing(download_folder)
    if not output_folder or "\0" in output_folder:
        return Disks(_free_mib(downloads))
    output_folder = os.path.expanduser(output_folder)
    outputs = _nearest_existing(output_folder)
    return Disks(
        download_free_mib=_free_mib(downloads),
        output_free_mib=_free_mib(outputs),
        same_volume=os.stat(downloads).st_dev == os.stat(outputs).st_dev,
        old_checkpoints_mib=_checkpoint_bytes(output_folder) // _MIB,
    )


def _nearest_existing(path: str) -> str:
    path = os.path.realpath(path)  # a link may lead to another volume, even before its target is made
    while not os.path.exists(path) and os.path.dirname(path) != path:
        path = os.path.dirname(path)
    return path if os.path.exists(path) else os.curdir


def _free_mib(path: str) -> int | None:
    try:
        if sys.platform == "win32":
            import shutil  # slow to import, and elsewhere only a wrapper of statvfs

            return shutil.disk_usage(path).free // _MIB
        volume = os.statvfs(path)
    except OSError:
        return None
    return volume.f_bavail * volume.f_frsize // _MIB if volume.f_blocks else None  # a mounted bucket may have no size


def _checkpoint_bytes(output_folder: str) -> int:
    import glob

    total = 0
    for path in glob.iglob(os.path.join(glob.escape(output_folder), "checkpoint-*", "**", "*.*"), recursive=True):
        with suppress(OSError):  # a running job may be deleting it
            total += os.path.getsize(path)
    return total
