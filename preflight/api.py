"""The Python interface: `preflight.check()` and `preflight.require()`."""

from __future__ import annotations

import os
from typing import Any, Iterable, Sequence, Union

from preflight.base.errors import PreflightError
from preflight.check.gather import Where
from preflight.check.run import rehearsal_asked, run_check
from preflight.report.record import Report

Path = Union[str, "os.PathLike[str]"]


def check(
    model: Path | None = None,
    *,
    command: str | Sequence[Path] | None = None,
    config: Path | Iterable[Path] | None = None,
    python: Path | None = None,
    machine: Path | None = None,
    assume_gpu: str | None = None,
    ignore: str | Iterable[str] | None = None,
    strict: bool = False,
    matrix: Path | Iterable[Path] | None = None,
    rehearse: bool = False,
    rehearse_timeout: float | None = None,
    **settings: object,
) -> Report:
    """Judge a job, or with no model the environment alone.

    Every argument is the flag of `preflight check` with the same name, and `settings` are the job's flags:

        preflight.check("Qwen/Qwen2.5-7B-Instruct", quant="4bit", batch_size=4)

    `command` is a training command, as one string or as its words. It is read and never run.

    The running interpreter is judged unless `python`, `machine` or the command names another. Raises InputError for a
    value or a file that can't be used.
    """
    where = Where(_path(python), _path(machine), assume_gpu)
    flags = {"model": model, **settings}
    words = command if command is None or isinstance(command, str) else [str(word) for word in command]
    report = run_check(
        flags,
        _texts(config),
        where,
        command=words,
        ignore=_texts(ignore),
        strict=strict,
        matrix_files=_texts(matrix),
        rehearse=rehearsal_asked(rehearse, rehearse_timeout),
    )
    if report.rehearsal and report.rehearsal.interrupted:
        raise KeyboardInterrupt  # or the caller's script would go on to train
    return report


def require(model: Path | None = None, **arguments: Any) -> Report:
    """Return the report as `check` does, but raise PreflightError on no-go. An unknown verdict raises nothing."""
    report = check(model, **arguments)
    if report.verdict == "no-go":
        raise PreflightError(f"this job would fail\n\n{report}", report)
    return report


def _path(path: Path | None) -> str | None:
    return None if path is None else os.path.expanduser(path)


def _texts(one_or_many: Path | Iterable[Path] | None) -> list[str]:
    if isinstance(one_or_many, (str, os.PathLike)):
        one_or_many = [one_or_many]
    return [os.path.expanduser(text) for text in one_or_many or ()]
