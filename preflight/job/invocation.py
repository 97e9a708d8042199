"""What a trainer is started with, in its own keys, and what it would refuse of that."""

from __future__ import annotations

from types import MappingProxyType
from typing import Any, Literal, Mapping, NamedTuple

from preflight.base.versions import Release

Kind = Literal[
    "key",  # it has no such key
    "value",  # the value has the wrong type, or is not among its choices
    "missing",  # it needs a key that is not given
    "conflict",  # the keys contradict each other, the model or the number of processes
    "dataset",  # the dataset's name, split, columns or kind don't suit the job
    "file",  # a file or folder that a key names is not there
    "package",  # an option needs a package that is not installed
    "ignored",  # it runs, and silently doesn't do what was asked
]


class Refusal(NamedTuple):
    """One thing at which a trainer stops, or that it silently doesn't do."""

    kind: Kind
    message: str
    fix: str = ""  # in the trainer's own keys; empty where `wants` is the fix
    wants: tuple[str, ...] = ()  # requirements that would fix it
    fails_if: str = ""  # the guess that it rests on, which makes it a warning
    since: Release = ()  # the trainer's first release that refuses it, where it is found while reading


class NamedFile(NamedTuple):
    """A file or folder that the trainer will open."""

    place: str  # the key that names it
    path: str
    beside: str = ""  # another path, which is here only if this is the job's folder


class Sample(NamedTuple):
    """What the first rows of a dataset file are like, as the trainer reads them. It holds none of their text."""

    key: str  # that names the file
    name: str
    columns: tuple[str, ...]  # as the file names them
    figures: Mapping[str, int]  # what the trainer's spec has counted, for its own rules


class Invocation(NamedTuple):
    """A trainer's keys as its parser gets them: the config's, with the command's over them."""

    program: str = ""  # its command or its class; empty where only a config was given
    file: str = ""  # the config's name, or the script's
    # Only of keys in the trainer's table, since any other may hold a secret.
    values: Mapping[str, Any] = MappingProxyType({})
    typed: tuple[str, ...] = ()  # the keys that the command gives
    unread: tuple[str, ...] = ()  # the other keys that are given: their values are unknown here
    is_open: bool = False  # there may be more keys, and they may replace these
    launcher: str = ""  # that starts its processes, or "python" for one; empty where its command does that
    variables: Mapping[str, str] = MappingProxyType({})  # those of the trainer's table; "" where only the shell knows
    refusals: tuple[Refusal, ...] = ()  # found while reading the files that it names
    samples: tuple[Sample, ...] = ()
    replaced: tuple[str, ...] = ()  # the keys that the config and the command give different values
    cells: Mapping[str, int] = MappingProxyType({})  # of a notebook's keys

    @property
    def keys(self) -> tuple[str, ...]:
        return (*self.values, *self.unread)
