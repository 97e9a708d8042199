"""What a shell script does to files before it trains. Nothing is written where the script would write it."""

from __future__ import annotations

import os
from contextlib import contextmanager
from typing import Iterator, Sequence

from preflight.base.cache import cache_folder
from preflight.base.errors import InputError
from preflight.base.gaps import Gap, unread
from preflight.job.command.record import EarlierFiles, Launch, program_name
from preflight.job.command.shell import UNKNOWN
from preflight.job.command.shell.follow import Command

_WRITES_NOTHING = """
    [ cat date df du echo env free grep head hostname id ls lscpu nproc nvcc nvidia-smi printenv printf ps pwd rm
    scontrol sleep tail type uname wc which whoami
"""
_WRITES_WHAT_IT_NAMES = ("mkdir", "touch", "tee", "sed", "chmod")
_READ_SUFFIXES = (".json", ".yaml", ".yml", ".py")


def files_before(command: Command, commands: Sequence[Command], before: EarlierFiles) -> EarlierFiles:
    """Return what the commands that may run before this one do to the disk."""
    may_be_any, named, written = before.may_be_any, set(before.named), dict(before.written)
    for number, earlier in enumerate(commands):
        if not command.may_follow >> number & 1:
            continue
        name = program_name(earlier.words[0]) if earlier.words else "echo"
        texts = dict(_texts_written(earlier, name))
        is_certain = command.must_follow >> number & 1
        written.update({_absolute(path, earlier): text if is_certain else UNKNOWN for path, text in texts.items()})
        if name not in _WRITES_NOTHING.split():
            named.update(_absolute(word.rpartition("=")[2], earlier) for word in earlier.words[1:])
            may_be_any |= name not in _WRITES_WHAT_IT_NAMES or UNKNOWN in "".join(earlier.words[1:]) * (name != "mkdir")
    return EarlierFiles(may_be_any, frozenset(named.union(written)), written)


def _texts_written(command: Command, name: str) -> Iterator[tuple[str, str]]:
    paths = [word for word in command.words[1:] if not word.startswith("-")]
    copies_input = name == "tee" or (name == "cat" and not paths)
    text = command.standard_input if copies_input and command.standard_input is not None else UNKNOWN
    yield from ((path, text if operator in (">", ">|") else UNKNOWN) for operator, path in command.outputs)
    if name == "tee":
        yield from ((path, UNKNOWN if "-a" in command.words else text) for path in paths)
    elif name in ("cp", "mv") or (name in ("sed", "yq") and any(word.startswith("-i") for word in command.words)):
        yield from ((path, UNKNOWN) for path in paths[-1:])


def not_written_yet(path: str) -> Gap:
    reason = f"{os.path.basename(path).replace(UNKNOWN, '')} is written, or found, only as the script runs"
    return unread("command", reason, "Run the script up to its training command, and check that command.")


def _absolute(path: str, command: Command) -> str:
    return os.path.abspath(os.path.join(command.folder, path).replace(UNKNOWN, os.curdir))


@contextmanager
def with_written_files(launch: Launch) -> Iterator[Launch]:
    """Yield the launch with each config or script that a heredoc writes replaced by a short-lived copy in the cache.

    The path of one whose new text is unknown becomes unknown, so that its old text isn't read.
    """
    written = {path: text for path, text in launch.earlier.written.items() if path.lower().endswith(_READ_SUFFIXES)}
    if not written:
        yield launch
        return
    from tempfile import TemporaryDirectory

    def replaced(word: str) -> str:
        option, equals, typed = word.rpartition("=")
        text = written.get(os.path.abspath(launch.path(typed))) if typed and UNKNOWN not in typed else None
        if text is None:
            return word
        return option + equals + (UNKNOWN + typed if UNKNOWN in text else os.path.join(folder, os.path.basename(typed)))

    try:
        os.makedirs(cache_folder(), mode=0o700, exist_ok=True)
        copies = TemporaryDirectory(dir=cache_folder())
    except OSError as error:
        raise InputError(f"can't write in {cache_folder()}: {error.strerror}; set PREFLIGHT_CACHE") from None
    with copies as folder:
        for path, text in written.items():
            if UNKNOWN not in text and len(os.fsencode(os.path.basename(path))) < 256:
                with open(
                    os.path.join(folder, os.path.basename(path)), "w", encoding="utf-8", errors="replace"
                ) as file:
                    file.write(text)
        options = {name: replaced(value) for name, value in launch.options.items()}
        yield launch._replace(script=replaced(launch.script), options=options, words=tuple(map(replaced, launch.words)))
