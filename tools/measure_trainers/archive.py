"""The one file that travels: `site` has the stacks, `models` and `tensors` the checkpoints' small parts, and the jobs.

It is two compressed tar files, one after the other. The stacks take minutes to compress, so theirs is kept.
"""

from __future__ import annotations

import hashlib
import io
import json
import lzma
import shutil
import subprocess
import tarfile
from pathlib import Path
from typing import Mapping

from tools.measure_trainers import stacks

JOBS, STACKS = "jobs.jsonl", "stacks.json"


def pack(target: Path, layers: Mapping[str, stacks.Packages], wheels: Path, files: Mapping[str, bytes]) -> None:
    wheels.mkdir(parents=True, exist_ok=True)
    key = hashlib.sha256(json.dumps([layers, stacks.RECIPE], sort_keys=True).encode())
    kept = wheels / f"site-{key.hexdigest()[:12]}.tar.xz"
    if not kept.exists():
        site = {
            f"site/{layer}/{name}": content
            for layer, packages in layers.items()
            for release in packages.items()
            for name, content in stacks.installed_files(stacks.wheel_of(*release, wheels))
        }
        kept.write_bytes(_compressed(site))
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(kept.read_bytes() + _compressed(files))


def unpack(archive: Path, folder: Path) -> None:
    """Unpack the archive, unless the folder already holds this very one."""
    content = archive.read_bytes()
    stamp = folder / hashlib.sha256(content).hexdigest()
    if stamp.exists():
        return
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    # The program is several times as fast as tarfile, and the machine may have no xz.
    command = ["tar", "--extract", "--ignore-zeros", "--no-same-owner", "--file", "-", "--directory", str(folder)]
    subprocess.run(command, input=lzma.decompress(content), check=True)
    stamp.touch()


def _compressed(files: Mapping[str, bytes]) -> bytes:
    """Return a tar.xz in which equal files are links, and the releases of one file are neighbours."""
    buffer = io.BytesIO()
    first_names: dict[bytes, str] = {}
    with tarfile.open(fileobj=buffer, mode="w:xz") as tar:
        for name in sorted(files, key=lambda name: (name.split("/")[2:], name)):
            entry, content = tarfile.TarInfo(name), files[name]
            entry.mode = 0o755 if "/bin/" in name else 0o644
            if first_names.setdefault(content, name) != name and len(content) > tarfile.BLOCKSIZE:
                entry.type, entry.linkname = tarfile.LNKTYPE, first_names[content]
            else:
                entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()
