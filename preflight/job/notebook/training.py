"""The job of a notebook whose training is a shell command."""

from __future__ import annotations

import os
import re
import shlex
import tempfile
from contextlib import ExitStack
from typing import TYPE_CHECKING, Callable, Iterator, Mapping, Sequence

from preflight.base.cache import cache_folder
from preflight.base.errors import InputError
from preflight.base.gaps import RUN_IT, Gap, not_modelled, unread
from preflight.job.command.launch import Launch, parse_command
from preflight.job.notebook.installs import installs_in
from preflight.job.script.session import Session, ShellLine

if TYPE_CHECKING:
    from preflight.job.command.job import CommandJob

FROM_NOTEBOOK = "!"  # among a launch's prefixes: it is a line of a notebook
_SIGN_OF_TRAINING = re.compile(r"train|tun(?:e|ing)|sft|dpo|grpo|run_[cm]lm|learning.rate|epochs")
_NEVER_TRAIN = "# cat cd cp curl du echo git head hf huggingface-cli ls mkdir mv rm tail tar unzip wc wget zip"
_MAY_BE_MADE = "no earlier cell makes what is missing"


def read_training_line(launch: Launch, session: Session, read: Callable[[Launch], CommandJob]) -> CommandJob | None:
    """Return the job of the first shell line that trains, or None where no line does."""
    if FROM_NOTEBOOK in launch.prefixes:
        return None
    start = os.path.join(launch.folder, os.path.dirname(launch.script))
    with ExitStack() as stack:
        try:
            copies = _copies_of(session.files, stack)
        except OSError as error:
            raise InputError(f"can't keep the notebook's files in {cache_folder()}: {error.strerror}") from None
        found = {number: _launch_of(line, start, copies) for number, line in enumerate(session.lines)}
        launches = {number: one for number, one in found.items() if one}
        numbers = [number for number, one in launches.items() if one.trainer or one.launcher]
        numbers = numbers or [number for number, one in launches.items() if _trains(one)]
        if not numbers:
            return None
        first = launches[numbers[0]]
        variables = {**launch.variables, **session.lines[numbers[0]].variables, **first.variables}
        job = read(first._replace(variables=variables, prefixes={**first.prefixes, FROM_NOTEBOOK: {}}))
    installs = tuple(installs_in(session.lines[: numbers[0]], start, session.files))
    gaps = _gaps(os.path.basename(launch.script), [launches[number] for number in numbers], session)
    return _in_notebook(job._replace(installs=installs + job.installs), list(gaps), list(copies.values()))


def unread_training(launch: Launch, session: Session) -> Iterator[Gap]:
    """Yield a gap if a shell line that was not read as the job may be its training."""
    lines = (part.split() for line in session.lines for part in re.split(r"&&|[;|\n]", line.text.lower()))
    programs = (words for words in lines if words and words[0] not in _NEVER_TRAIN.split() and "pip" not in words)
    if any(_SIGN_OF_TRAINING.search(" ".join(words)) for words in programs):
        reason = f"a shell line of {os.path.basename(launch.script)} may train, and can't be read"
        yield unread("command", reason, "Check that line by itself, in the folder where it runs.")


def _copies_of(files: Mapping[str, str], stack: ExitStack) -> dict[str, str]:
    """Return where each file that the notebook writes is kept while the command is read."""
    if not files:
        return {}
    os.makedirs(cache_folder(), mode=0o700, exist_ok=True)
    root = stack.enter_context(tempfile.TemporaryDirectory(dir=cache_folder()))
    copies = {}
    for path, text in files.items():
        copies[path] = os.path.join(root, *(part for part in re.split(r"[/\\:\0]", path) if part.strip(".")))
        os.makedirs(os.path.dirname(copies[path]), exist_ok=True)
        with open(copies[path], "w", encoding="utf-8", errors="replace") as file:
            file.write(text)
    return copies


def _launch_of(line: ShellLine, start: str, copies: Mapping[str, str]) -> Launch | None:
    folder = os.path.join(start, line.folder)
    try:
        return parse_command(
            f"cd {shlex.quote(folder)}\n" * bool(folder) + _with_copies(line.text, line.folder, copies)
        )
    except InputError:  # most lines start no Python
        return None


def _with_copies(text: str, folder: str, copies: Mapping[str, str]) -> str:
    def replaced(word: re.Match[str]) -> str:
        copy = copies.get(os.path.normpath(os.path.join(folder, word[0])))
        return word[0] if copy is None else copy.replace(os.sep, "/").replace(" ", "\\ ")

    return re.sub(r"[^\s\"'=;&|]+", replaced, text)


def _trains(launch: Launch) -> bool:
    options = (word for word in launch.words if word.startswith("-") and "pretrained" not in word)
    return bool(_SIGN_OF_TRAINING.search(" ".join((os.path.basename(launch.script), *options)).lower()))


def _gaps(name: str, training: Sequence[Launch], session: Session) -> Iterator[Gap]:
    if any(other != training[0] for other in training):
        yield not_modelled("a second training", name, saves_from="never")._replace(is_after_training=True)
    for reason in session.unread:
        yield unread("script", reason, RUN_IT)


def _in_notebook(job: CommandJob, gaps: Sequence[Gap], copies: Sequence[str]) -> CommandJob:
    """Return the job with no error for a file that isn't here, since a notebook fetches its own."""
    request = job.request.with_notes(*gaps)
    refusals = tuple(
        refusal._replace(fails_if=refusal.fails_if or _MAY_BE_MADE) if refusal.kind in ("file", "dataset") else refusal
        for refusal in request.invocation.refusals
    )
    is_copied = "data" in request.layer and not set(copies).isdisjoint(request.layer["data"].value)
    layer = {name: said for name, said in request.layer.items() if not (name == "data" and is_copied)}
    return job._replace(
        request=request._replace(layer=layer, invocation=request.invocation._replace(refusals=refusals))
    )
