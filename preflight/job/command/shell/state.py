"""What the shell holds at one point of a script, on one way through its branches."""

from __future__ import annotations

import os
from copy import copy
from typing import Callable, Dict, Iterable, Mapping, Sequence, Tuple, TypeVar, Union

from preflight.base.errors import InputError
from preflight.job.command.shell import LENGTH_LIMIT, UNKNOWN
from preflight.job.command.shell.syntax import Node

# A plain variable is an array of one, and one that is known to be unset is an empty array.
Value = Union[Tuple[str, ...], Dict[str, str]]
_Item = TypeVar("_Item")
_MOST_STATES = 16
_STEP_LIMIT = 50_000
# The shell sets these anew for each run.
_CHANGING = ("RANDOM", "SRANDOM", "SECONDS", "LINENO", "BASHPID", "PPID", "UID", "EUID", "HOSTNAME", "OSTYPE", "_")


class Steps:
    """The work done on one command, with all the scripts that it starts."""

    def __init__(self) -> None:
        self.done = 0

    def count(self, steps: int = 1) -> None:
        self.done += steps
        if self.done > _STEP_LIMIT:
            raise InputError(f"the training command takes more than the limit of {_STEP_LIMIT:,} steps to follow")


class State:
    def __init__(self, environment: Mapping[str, str], arguments: Sequence[str], folder: str, steps: Steps) -> None:
        self.steps = steps
        self.environment = environment
        self.variables: dict[str, Value] = {}  # that the script has set
        self.exported: frozenset[str] = frozenset()
        self.arguments = tuple(arguments)
        self.folder = folder  # empty for here
        self.functions: Mapping[str, Node] = {}
        self.shadowed: Mapping[str, Value | None] = {}  # what the running function's locals hide
        self.exports_all = False
        self.may_have_more = False  # something that wasn't read may have set variables
        self.lacks_input = False  # a variable or an argument that isn't given is taken as unknown, even in a test
        self.succeeded: bool | None = True  # of the last command; None is unknown
        self.leaving = ""  # "exit", "return", "break" or "continue", until that is done
        self.loops_to_leave = 0
        self.doubts: tuple[str, ...] = ()  # what wasn't read, each as a gap's reason
        # The commands so far, each as a bit at its place in the list of all commands.
        self.may_follow = 0
        self.must_follow = 0

    def fork(self) -> State:
        other = copy(self)
        other.variables = dict(self.variables)
        return other

    def outcomes(self) -> list[State]:
        """Return the states in which the last command's success is decided: two, where it is unknown."""
        if self.succeeded is not None or self.leaving:
            return [self]
        failed = self.fork()
        self.succeeded, failed.succeeded = True, False
        return [self, failed]

    def get(self, name: str) -> Value | None:
        """Return a variable's value, or None where neither the script nor the environment has it."""
        if name in ("@", "*"):
            return self.arguments
        if name.isdecimal() and name != "0":
            return self._argument(int(name[:9]))
        if name == "#":
            return (UNKNOWN if self.lacks_input or UNKNOWN in self.arguments else str(len(self.arguments)),)
        if name == "?":
            return ("0" if self.succeeded else UNKNOWN,)
        if name == "PWD" and name not in self.variables:
            return (self.folder if UNKNOWN in self.folder else os.path.abspath(self.folder),)
        if name in self.variables:
            return self.variables[name]
        if name in _CHANGING or not name.isidentifier():
            return (UNKNOWN,)
        if name in self.environment:
            return (self.environment[name],)
        return (UNKNOWN,) if self.may_have_more else None

    def _argument(self, number: int) -> Value | None:
        if UNKNOWN in self.arguments[:number]:  # which may be any number of words
            return (UNKNOWN,)
        return self.arguments[number - 1 : number] or (None if self.lacks_input else ())

    def text(self, name: str, otherwise: str = UNKNOWN) -> str:
        value = self.get(name)
        return otherwise if not value or isinstance(value, dict) else value[0]

    def set(self, name: str, value: str | Value) -> None:
        value = (value,) if isinstance(value, str) else value
        within_limit(value.values() if isinstance(value, dict) else value)
        self.variables[name] = value
        if self.exports_all:
            self.exported |= {name}

    def export(self, name: str, value: str) -> None:
        self.set(name, value)
        self.exported |= {name}

    def exported_changes(self) -> dict[str, str | None]:
        """Return how a program's environment differs from the script's own at its start. None is a removed variable."""
        return {
            name: " ".join(value) if value else None
            for name, value in self.variables.items()
            if name in self.exported or name in self.environment
        }

    def path(self, typed: str) -> str:
        return os.path.normpath(os.path.join(self.folder, typed))

    def is_like(self, other: State) -> bool:
        fields = ("variables", "exported", "arguments", "folder", "leaving", "loops_to_leave", "may_have_more")
        is_same = all(getattr(self, field) == getattr(other, field) for field in fields)
        return is_same and self.functions == other.functions

    def absorb(self, other: State) -> None:
        """Keep only what is also true of the other state. All else becomes unknown."""
        for name in self.variables.keys() | other.variables.keys():
            own, its = self.get(name), other.get(name)
            if own != its:
                self.variables[name] = (UNKNOWN,)
        self.arguments = self.arguments if self.arguments == other.arguments else (UNKNOWN,)
        self.folder = self.folder if self.folder == other.folder else UNKNOWN
        self.succeeded = self.succeeded if self.succeeded == other.succeeded else None
        self.exported |= other.exported
        self.may_have_more |= other.may_have_more
        self.shadowed = {**other.shadowed, **self.shadowed}
        self.doubts = tuple(dict.fromkeys(self.doubts + other.doubts))
        self.may_follow |= other.may_follow
        self.must_follow &= other.must_follow


def distinct(states: Sequence[State]) -> list[State]:
    """Return the states without repeats. Where they are too many, those that go on the same way become one."""
    kept: list[State] = []
    for state in states:
        like = next((one for one in kept if one.is_like(state)), None)
        if like is None and len(kept) >= _MOST_STATES:
            way = (state.leaving, state.loops_to_leave)
            like = next((one for one in kept if (one.leaving, one.loops_to_leave) == way), None)
        if like is None:
            kept.append(state)
        else:
            like.absorb(state)
    return kept


def within_limit(items: Iterable[_Item], text_of: Callable[[_Item], str] = str) -> list[_Item]:
    """Return the items, or raise InputError as soon as their text is too long."""
    kept, length = [], 0
    for item in items:
        kept.append(item)
        length += len(text_of(item)) + 1
        if length > LENGTH_LIMIT:
            raise InputError(f"the training command expands past the limit of {LENGTH_LIMIT // 1024} KiB")
    return kept
