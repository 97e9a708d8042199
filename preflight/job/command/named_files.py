"""Whether the files that a trainer's keys name will be there when its command starts."""

from __future__ import annotations

import os
from contextlib import suppress

from preflight.base.findings import Skip
from preflight.job.command.record import Launch
from preflight.job.invocation import NamedFile, Refusal
from preflight.job.layer import Request

_ALIKE = 0.85  # difflib's ratio for two names that differ by a slip of the hand


def with_missing_files(request: Request, launch: Launch, *, is_elsewhere: bool) -> Request:
    """Return the request with a refusal for each file that is certainly missing, and a skip for the others.

    A job for another machine is judged by this disk only where this is evidently its folder: its data is here, a
    file of nearly that name, or the one that it should be beside. A file that an earlier command may create is never
    missing.
    """
    data = request.layer["data"].value if "data" in request.layer else ()
    is_its_folder = any(not os.path.isabs(path) and os.path.exists(launch.path(path)) for path in data)
    refusals, skips = [], []
    for named in request.files:
        path = launch.path(named.path)
        if os.path.exists(path):
            continue
        nearest = _nearest(path)
        is_evident = is_its_folder or (named.beside and os.path.exists(launch.path(named.beside)))
        is_missing = not is_elsewhere or nearest or (is_evident and not os.path.isabs(named.path))
        if is_missing and not launch.earlier.may_create(path):
            refusals.append(_refusal(named, nearest))
        else:
            skips.append(Skip("command", f"{named.path[:200]!r} ({named.place}) is not on this disk"))
    invocation = request.invocation._replace(refusals=(*request.invocation.refusals, *refusals))
    return request._replace(invocation=invocation).with_notes(*skips)


def _nearest(path: str) -> str:
    from difflib import get_close_matches

    folder, name = os.path.split(os.path.normpath(path))
    with suppress(OSError, ValueError):
        return next(iter(get_close_matches(name, os.listdir(folder or os.curdir), n=1, cutoff=_ALIKE)), "")
    return ""


def _refusal(named: NamedFile, nearest: str) -> Refusal:
    message = f"{named.place} names {named.path[:200]!r}, which is not there."
    return Refusal("file", message, f"Did you mean {nearest}?" if nearest else "")
