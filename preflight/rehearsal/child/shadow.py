"""A view of the user's files in which a job can write without changing them.

The shadow of `/a/b` is `ROOT/a/b`. At first it is a link to the real thing. A folder that is to be written in is
opened: the link becomes a folder of links. New files then stay in the shadow, and deleting a link deletes nothing else.
"""

from __future__ import annotations

import os
import shutil
import tempfile

# Code that isn't Python would overwrite a file through its link, so files of the usual size of an output are copied.
_LARGEST_COPY = 16 * 2**20
_MOST_COPIED = 128 * 2**20  # in one folder


def shadow_of(path: str, root: str) -> str:
    path = os.path.abspath(os.path.expanduser(path))
    return path if is_within(path, root) else root + os.path.splitdrive(path)[1].rstrip(os.sep)


def is_within(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(folder.rstrip(os.sep) + os.sep)


def open_folder(folder: str, scratch: str, *, copies: bool = False) -> None:
    """Open each link that leads out of the scratch folder on the way to this folder, which is in a shadow.

    With `copies`, the small files of the last folder are copied.
    """
    reached = scratch
    for name in os.path.relpath(folder, scratch).split(os.sep):
        reached = os.path.join(reached, name)
        if leads_out(reached, scratch) and os.path.isdir(reached):
            _replace_with_links(reached, os.path.relpath(folder, reached).split(os.sep)[0])
    if copies and os.path.isdir(folder):
        _copy_small_files(folder, scratch)


def leads_out(path: str, scratch: str) -> bool:
    return os.path.islink(path) and not is_within(os.path.realpath(path), scratch)


def own_copy(path: str, *, keeps_content: bool) -> None:
    """Replace a link to a real file with a file of the shadow's own."""
    handle, draft = tempfile.mkstemp(dir=os.path.dirname(path))
    os.close(handle)
    if keeps_content:
        shutil.copy2(os.path.realpath(path), draft)
    os.replace(draft, path)


def _replace_with_links(link: str, next_name: str) -> None:
    real = os.path.realpath(link)
    draft = tempfile.mkdtemp(dir=os.path.dirname(link))
    # A shared /home can be passed through, and not listed.
    for name in os.listdir(real) if os.access(real, os.R_OK) else {next_name} - {os.curdir}:
        os.symlink(os.path.join(real, name), os.path.join(draft, name))
    try:
        os.unlink(link)
        os.rename(draft, link)
    except OSError:  # another rank has opened it meanwhile
        shutil.rmtree(draft)


def _copy_small_files(folder: str, scratch: str) -> None:
    room = _MOST_COPIED
    for name in os.listdir(folder):
        path = os.path.join(folder, name)
        if leads_out(path, scratch) and os.path.isfile(path) and os.access(path, os.R_OK):
            size = max(os.path.getsize(path), 2**16)  # which also limits how many are copied
            if size <= min(_LARGEST_COPY, room):
                own_copy(path, keeps_content=True)
                room -= size
