"""Where a notebook's settings are: in which cell, and for its paths, from which folder."""

from __future__ import annotations

import os
from typing import Mapping

from preflight.base.gaps import unread
from preflight.job.command.record import PYTHON, Launch, program_name
from preflight.job.layer import Decision, Request
from preflight.job.notebook.cells import SUFFIX
from preflight.job.record import Origin


def as_in_a_notebook(request: Request, launch: Launch, folder: str, cell_of_key: Mapping[str, int]) -> Request:
    """Return the request with cells in its origins, and with its paths from the `folder` that `%cd` leads to."""
    name = os.path.basename(launch.script)
    start = os.path.dirname(launch.script) if name.lower().endswith(SUFFIX) else ""  # a kernel starts beside it
    kernel = launch._replace(folder=os.path.join(launch.folder, start, folder))
    layer = {
        setting: Decision(_moved(setting, value, kernel), _in_cell(origin, name, cell_of_key))
        for setting, (value, origin) in request.layer.items()
    }
    cells = {key: cell_of_key[key] for key in request.invocation.keys if key in cell_of_key}
    request = request._replace(layer=layer, invocation=request.invocation._replace(cells=cells))
    if PYTHON.fullmatch(program_name(launch.program)):
        reason = f"{name} is for IPython, and plain Python stops at it"
        return request.with_notes(unread("script", reason, "Run it in Jupyter or with `ipython`."))
    return request


def _moved(setting: str, value: object, kernel: Launch) -> object:
    def moved(path: str) -> str:
        return kernel.path(path) if os.path.exists(kernel.path(path)) else path

    if setting == "data" and isinstance(value, tuple):
        return tuple(map(moved, value))
    return moved(value) if setting == "model" and isinstance(value, str) else value


def _in_cell(origin: Origin, name: str, cell_of_key: Mapping[str, int]) -> Origin:
    is_in_notebook = origin.kind == "script" and origin.where == name
    return origin.in_cell(cell_of_key.get(origin.key, 0)) if is_in_notebook else origin
