"""The summary of a job's data: from its files, or else from a saved report."""

from __future__ import annotations

import os
from typing import Any, Mapping

from preflight.base.errors import InputError
from preflight.base.findings import Skip
from preflight.data.as_json import data_from_json
from preflight.data.record import Data
from preflight.data.scan import Reader, scan_data
from preflight.job.layer import Request
from preflight.machine.interpreter import Interpreter, find_interpreter
from preflight.machine.system import ProbeError
from preflight.model.record import Model
from preflight.tasks import task_named


def find_data(
    request: Request,
    model: Model | None,
    saved: Mapping[str, Any],
    file_name: str,
    python: str | None,
    *,
    running: bool,
) -> Data | Skip:
    """Return the summary of the job's data.

    A path that the job names and that can't be read is a skip. One from `--data` raises InputError.
    """
    if "data" not in request.layer:
        return _saved(data_from_json(saved["data"], file_name), model)
    paths, origin = request.layer["data"]
    try:
        return scan_data(
            paths,
            _named_columns(request),
            _with_pictures(_reader(model), request, model)._replace(prompts_only=_generates(request)),
            _interpreter(python, running),
        )
    except InputError as error:
        if origin.kind == "flag":
            raise
        return Skip("data", f"the data was not read: {error}")


def _saved(data: Data, model: Model | None) -> Data | Skip:
    if data.model != (model.name if model else None):
        return Skip("data", "the report's data was not read for this model")
    return data


def _named_columns(request: Request) -> tuple[str, ...]:
    if "data_columns" in request.layer:
        return tuple(request.layer["data_columns"].value)
    return request.arguments.text_columns


def _generates(request: Request) -> bool:
    return "objective" in request.layer and task_named(request.layer["objective"].value).generates


def _reader(model: Model | None) -> Reader:
    if model is None:
        return Reader()
    tokenizer_file = os.path.abspath(os.path.join(model.folder, "tokenizer.json")) if model.folder else ""
    return Reader(model.name, model.embedding_rows, tokenizer_file if os.path.isfile(tokenizer_file) else None)


def _with_pictures(reader: Reader, request: Request, model: Model | None) -> Reader:
    if not (model and model.shape and model.shape.vision_layers):
        return reader
    folders, images = (request.layer.get(name) for name in ("picture_folders", "images"))
    return reader._replace(
        picture_folders=folders.value if folders else (), expects_pictures=bool(images and images.value)
    )


def _interpreter(python: str | None, running: bool) -> Interpreter | None:
    try:
        return find_interpreter(python, running=running)
    except (ProbeError, TimeoutError):  # the machine's probe reports it
        return None
