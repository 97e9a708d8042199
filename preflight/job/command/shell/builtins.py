"""The shell's own commands that change its variables, its arguments or its folder."""

from __future__ import annotations

import os
import re
from typing import Callable, Iterable, Sequence

from preflight.job.command.shell import UNKNOWN
from preflight.job.command.shell.arithmetic import calculate
from preflight.job.command.shell.expansion import BLANKS, Expander, split_fields
from preflight.job.command.shell.state import State, Value
from preflight.job.command.shell.syntax import Assignment

# The shell's own notes, under names that no script can use.
_FOLDERS, _INTEGERS = "pushed folders", "integer variables"


def assign(assignment: Assignment, state: State) -> None:
    name, expander = assignment.name, Expander(state)
    old = state.get(name) or ()
    if assignment.items is not None:
        is_table = isinstance(state.get(name), dict)
        value: Value = old if assignment.appends and old else {} if is_table else ()
        for item in assignment.items:
            if isinstance(item, Assignment):
                value = _with_item(value, item, expander)
            else:
                value = (UNKNOWN,) if isinstance(value, dict) else (*value, *expander.fields([item]))
        state.set(name, value)
    elif name in state.variables.get(_INTEGERS, ()):
        number = calculate(f"{name}+" * assignment.appends + f"({expander.text(assignment.value)})", state)
        state.set(name, UNKNOWN if number is None else str(number))
    else:
        state.set(name, _with_item(state.get(name), assignment, expander))


def _with_item(old: Value | None, assignment: Assignment, expander: Expander) -> Value:
    text = expander.text(assignment.value)
    if isinstance(old, dict):
        key = expander.text(assignment.subscript or ())
        return {**old, key: old.get(key, "") * assignment.appends + text}
    items = old or ()
    index = 0 if assignment.subscript is None else expander.number(assignment.subscript)
    if index is None or not 0 <= index <= len(items) or UNKNOWN in items[:index]:
        return (UNKNOWN,)  # an array with holes
    return (*items[:index], "".join(items[index : index + 1]) * assignment.appends + text, *items[index + 1 :])


def declare(words: Sequence[str], assignments: Sequence[Assignment], state: State, *, is_in_function: bool) -> None:
    """Follow `export`, `local`, `declare` or `readonly`, which is the first word."""
    flags = "".join(word[1:] for word in words[1:] if word.startswith("-"))
    texts = [word.partition("=") for word in words[1:] if not word.startswith(("-", "+"))]
    state.may_have_more |= any(UNKNOWN in name for name, _, _ in texts)
    assigned = {*(one.name for one in assignments), *(name for name, equals, _ in texts if equals)}
    names = assigned.union(name for name, _, _ in texts)
    if {"f", "p", "F"}.intersection(flags):
        return
    if is_in_function and words[0] not in ("export", "readonly") and "g" not in flags:
        new = names.difference(state.shadowed)
        state.shadowed = {**state.shadowed, **{name: state.variables.get(name) for name in new}}
        state.variables.update(dict.fromkeys(new - assigned, ()))
    if "A" in flags:
        state.variables.update({name: {} for name in names})
    if "i" in flags:
        state.set(_INTEGERS, (*state.variables.get(_INTEGERS, ()), *sorted(names)))
    for assignment in assignments:
        assign(assignment, state)
    for name, equals, text in texts:
        if equals:
            state.set(name, text)
    if {"n", "l", "u"}.intersection(flags):  # references, and changes of case
        state.variables.update(dict.fromkeys(names, (UNKNOWN,)))
    elif words[0] == "export" or "x" in flags:
        state.exported |= names


def _unset(state: State, words: Sequence[str], text: str | None) -> None:
    for word in words:
        name, subscript, _ = word.partition("[")
        if name.isidentifier() and "-f" not in words:
            state.set(name, (UNKNOWN,) if subscript else ())


def _set(state: State, words: Sequence[str], text: str | None) -> None:
    rest = list(words)
    while rest and rest[0].startswith(("-", "+")):
        option = rest.pop(0)
        if option == "--":
            state.arguments = tuple(rest)
            return
        name = rest.pop(0) if option.endswith("o") and rest else ""
        if "a" in option or name == "allexport":
            state.exports_all = option[0] == "-"
    state.arguments = tuple(rest) or state.arguments


def _shift(state: State, words: Sequence[str], text: str | None) -> None:
    count = calculate(words[0], state) if words else 1
    if count is None or UNKNOWN in state.arguments[:count]:
        state.arguments = (UNKNOWN,)
    elif 0 <= count <= len(state.arguments):
        state.arguments = state.arguments[count:]
    else:
        state.succeeded = None if state.lacks_input else False


def _cd(state: State, words: Sequence[str], text: str | None) -> None:
    paths = [word for word in words if word not in ("--", "-P", "-L")] or [state.text("HOME")]
    target = state.text("OLDPWD") if paths[0] == "-" else paths[0]
    state.variables["OLDPWD"] = (state.text("PWD"),)
    state.variables.pop("PWD", None)
    state.folder = UNKNOWN if UNKNOWN in target else os.path.join(state.folder, target)


def _pushd(state: State, words: Sequence[str], text: str | None) -> None:
    state.set(_FOLDERS, (state.folder, *state.variables.get(_FOLDERS, ())))
    _cd(state, words or [UNKNOWN], text)


def _popd(state: State, words: Sequence[str], text: str | None) -> None:
    state.folder, *rest = state.variables.get(_FOLDERS) or (state.folder,)
    state.set(_FOLDERS, tuple(rest))


def _let(state: State, words: Sequence[str], text: str | None) -> None:
    numbers = [calculate(word, state) for word in words]
    state.succeeded = None if not numbers or numbers[-1] is None else bool(numbers[-1])


def _options(words: Iterable[str], with_value: str) -> tuple[dict[str, str], list[str]]:
    """Return a builtin's one-letter options, and the words after them."""
    options, rest = {}, list(words)
    while rest and (match := re.fullmatch(rf"-([^{with_value}]*)(?:([{with_value}])(.*))?", rest[0], re.DOTALL)):
        del rest[0]
        options.update(dict.fromkeys(match[1], ""))
        if match[2]:
            options[match[2]] = match[3] or (rest.pop(0) if rest else "")
    return options, rest


def _read(state: State, words: Sequence[str], text: str | None) -> None:
    options, names = _options(words, "adinNptu")
    names = [options["a"]] if "a" in options else names or ["REPLY"]
    state.succeeded = None
    if text is None or {"n", "N", "u"}.intersection(options):
        state.variables.update(dict.fromkeys(names, (UNKNOWN,)))
        return
    text = text if "r" in options else re.sub(r"(?s)\\(.)", lambda match: match[1].strip("\n"), text)
    end = options.get("d", "\n")[:1]
    line = text.partition(end)[0] if end else text
    line = line.strip("".join(blank for blank in BLANKS if len(split_fields(blank, state)) > 1))
    if "a" in options:
        fields = split_fields(line, state)[::2]
        state.set(names[0], tuple(fields if fields[-1] else fields[:-1]))
        return
    fields = split_fields(line, state, len(names) - 1)[::2] if len(names) > 1 else [line]
    if len(names) > 1 and UNKNOWN in line:
        fields = [UNKNOWN] * len(names)
    for name, field in zip(names, [*fields, *[""] * len(names)]):
        state.set(name, field)


def _mapfile(state: State, words: Sequence[str], text: str | None) -> None:
    options, names = _options(words, "dnOsuCc")
    lines = text.split("\n")[:-1] if text is not None and list(options) == ["t"] else [UNKNOWN]
    state.set(names[0] if names else "MAPFILE", tuple(lines))


def _getopts(state: State, words: Sequence[str], text: str | None) -> None:
    letters, name, *given = (*words, "", "")[: max(len(words), 2)]
    position = calculate(state.text("OPTIND", "1"), state) or 0
    word, following, *_ = (*(tuple(given) or state.arguments)[position - 1 :], "", "")
    letter, attached = word[1:2], word[2:]
    takes_value = f"{letter}:" in letters
    if position < 1 or UNKNOWN in word or (word[0:1] == "-" and attached and not takes_value):
        state.variables.update(dict.fromkeys((name, "OPTARG", "OPTIND"), (UNKNOWN,)))
        state.succeeded = None
    elif word.startswith("-") and letter not in ("", "-"):
        state.set(name, letter if letter in letters else "?")
        state.set("OPTARG", attached or following if takes_value else ())
        state.set("OPTIND", str(position + 1 + (takes_value and not attached)))
    else:
        state.set("OPTIND", str(position + (word == "--")))
        state.set(name, "?")
        state.succeeded = False


def _false(state: State, words: Sequence[str], text: str | None) -> None:
    state.succeeded = False


# Each gets the state, its arguments and its standard input.
BUILTINS: dict[str, Callable[[State, Sequence[str], str | None], None]] = {
    **dict.fromkeys((":", "true", "trap", "wait", "ulimit", "umask", "shopt", "alias", "hash"), lambda *_: None),
    "false": _false,
    "unset": _unset,
    "set": _set,
    "shift": _shift,
    "cd": _cd,
    "pushd": _pushd,
    "popd": _popd,
    "let": _let,
    "read": _read,
    "mapfile": _mapfile,
    "readarray": _mapfile,
    "getopts": _getopts,
}
