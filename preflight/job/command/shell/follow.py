"""The commands that a shell text starts."""

from __future__ import annotations

import os
from typing import Mapping, NamedTuple, Sequence

from preflight.base.errors import InputError
from preflight.base.files import as_text, read_small_file
from preflight.job.command.shell import LENGTH_LIMIT, MOST_NESTED, UNKNOWN, syntax
from preflight.job.command.shell.activation import follow_activation, is_set_up_file, prints_set_up
from preflight.job.command.shell.builtins import BUILTINS, assign, declare
from preflight.job.command.shell.expansion import Expander
from preflight.job.command.shell.flow import Flow
from preflight.job.command.shell.parser import DECLARERS, Parser
from preflight.job.command.shell.state import State, Steps
from preflight.job.command.shell.syntax import bare_text

# A script doesn't expect these to fail. Any other program may be a question, as `grep` and `nvidia-smi` are.
_ACTIONS = ("echo", "printf", "mkdir", "cp", "mv", "rm", "ln", "touch", "chmod", "sleep", "cat", "tee", "date")
_CHARACTERS_A_STEP, _STEPS_A_COMMAND = 200, 9


class Command(NamedTuple):
    words: tuple[str, ...]  # none, where it only redirects
    variables: Mapping[str, str | None]  # those that the text exported before it, or with None unset
    folder: str  # where `cd` has led; empty for here
    standard_input: str | None = None  # the text of its heredoc
    outputs: tuple[tuple[str, str], ...] = ()  # each redirection's operator and file
    # The commands that may have run before it, and those that must have: a bit for each place in the list.
    may_follow: int = 0
    must_follow: int = 0
    doubts: tuple[str, ...] = ()  # what wasn't read before it, each as a gap's reason


def commands_in(
    text: str,
    environment: Mapping[str, str],
    arguments: Sequence[str] = (),
    *,
    folder: str = "",
    script: str = "",
    lacks_input: bool = False,
    steps: Steps | None = None,
) -> list[Command]:
    """Return each command that the text may start, once for each way that leads to it.

    `script` is the path of the text's file. With `lacks_input`, a test of what was not given can't be decided.
    """
    state = State(environment, arguments, folder, steps or Steps())
    state.lacks_input = lacks_input
    state.variables.update(dict.fromkeys(("0", "BASH_SOURCE"), (script or UNKNOWN,)))
    follower = _Follower()
    try:
        follower.follow(text, state, script)
    except RecursionError:
        raise InputError("the training command is nested too deeply") from None
    return follower.commands


def refuse_if_too_long(length: int) -> None:
    if length > LENGTH_LIMIT:
        raise InputError(f"the training command is longer than the limit of {LENGTH_LIMIT // 1024} KiB")


class _Follower(Flow):
    def __init__(self) -> None:
        super().__init__()
        self.commands: list[Command] = []
        self.depth = 0  # of functions, sourced files and `eval`
        self.functions_running = 0

    def follow(self, text: str, state: State, script: str = "") -> list[State]:
        refuse_if_too_long(len(text))
        state.steps.count(len(text) // _CHARACTERS_A_STEP)
        parser = Parser(text.replace("\r\n", "\n") + "\n")
        tree = parser.commands_until()
        if script and parser.broken_lines:
            place = f"line {parser.broken_lines[0]} of {os.path.basename(script).replace(UNKNOWN, '')}"
            state.doubts += (f"a space follows the backslash on {place}, so the shell ends the command there",)
        return self._nested(tree, state)

    def _nested(self, node: syntax.Node, state: State) -> list[State]:
        self.depth += 1
        if self.depth > MOST_NESTED:
            raise InputError(f"the training command is nested more than {MOST_NESTED} deep")
        states = self.run(node, [state])
        self.depth -= 1
        return states

    def simple(self, node: syntax.Simple, state: State) -> list[State]:
        name = bare_text(node.words[0]) if node.words else ""
        if name in ("[", "test"):
            return self.test(node.words[1 : -1 if name == "[" else None], state, is_double=False)
        words = Expander(state).fields(node.words)
        before = {one.name: state.variables.get(one.name) for one in node.assignments}
        for assignment in node.assignments:
            assign(assignment, state)
        state.steps.count(sum(map(len, (*words, *map(state.text, before)))) // _CHARACTERS_A_STEP)
        if not words:
            self._record(node, words, state)
            is_asked = any(isinstance(part, syntax.Substitution) for one in node.assignments for part in one.value)
            state.succeeded = None if is_asked else True
            return [state]
        # Assignments before a command are for that command alone.
        for_now = before.keys() - state.exported
        state.exported |= for_now
        states = self._command(node, words, state)
        for one in states:
            _restore(one, before)
            one.exported -= for_now
        return states

    def _command(self, node: syntax.Simple, words: list[str], state: State) -> list[State]:
        name, rest = words[0], words[1:]
        if name in state.functions:
            return self._call(state.functions[name], rest, state)
        if name in ("exit", "return", "break", "continue"):
            return [_leaving(name, rest, state)]
        state.succeeded = True
        if name in ("source", ".") and rest:
            return self._source(rest, state)
        if name == "eval":
            return self._eval(node, " ".join(rest), state)
        if name in DECLARERS:
            declare(words, node.declared, state, is_in_function=self.functions_running > 0)
        elif name in BUILTINS:
            BUILTINS[name](state, rest, Expander(state).standard_input(node.redirections))
        elif name == "printf" and rest[:1] == ["-v"]:
            state.variables.update(dict.fromkeys(rest[1:2], (UNKNOWN,)))
        elif not follow_activation(words, state):
            self._record(node, words, state)
            state.succeeded = True if name in _ACTIONS else None
            state.leaving = "exit" if name == "exec" and rest else ""
        return [state]

    def _record(self, node: syntax.Simple, words: Sequence[str], state: State) -> None:
        expander = Expander(state)
        writes = (one for one in node.redirections if one.operator.endswith((">", ">|")))
        outputs = tuple((one.operator, expander.text(one.target)) for one in writes)
        if not (words or outputs):
            return
        state.steps.count(_STEPS_A_COMMAND)
        text, bit = expander.standard_input(node.redirections), 1 << len(self.commands)
        history = (state.may_follow, state.must_follow, state.doubts)
        self.commands.append(Command(tuple(words), state.exported_changes(), state.folder, text, outputs, *history))
        state.may_follow |= bit
        state.must_follow |= bit

    def _call(self, body: syntax.Node, arguments: Sequence[str], state: State) -> list[State]:
        outer = (state.arguments, state.shadowed)
        state.arguments, state.shadowed = tuple(arguments), {}
        self.functions_running += 1
        states = _returned(self._nested(body, state))
        self.functions_running -= 1
        for one in states:
            _restore(one, one.shadowed)
            one.arguments, one.shadowed = outer
        return states

    def _source(self, words: Sequence[str], state: State) -> list[State]:
        path = state.path(words[0])
        if follow_activation(words, state) or is_set_up_file(words[0]):
            return [state]
        if UNKNOWN in path or not os.path.isfile(path):
            if UNKNOWN in path or path not in self.tested_files:  # or else the script does without it
                name = os.path.basename(words[0]).replace(UNKNOWN, "") or "a file"
                state.doubts += (f"{name[:80]}, which the script sources, is not here",)
                state.may_have_more = True
            return [state]
        outer_arguments, outer_name = state.arguments, {"BASH_SOURCE": state.get("BASH_SOURCE")}
        state.arguments = tuple(words[1:]) or state.arguments
        state.variables["BASH_SOURCE"] = (words[0],)
        states = _returned(self.follow(as_text(read_small_file(path)), state, path))
        for one in states:
            _restore(one, outer_name)
            one.arguments = outer_arguments if words[1:] else one.arguments
        return states

    def _eval(self, node: syntax.Simple, text: str, state: State) -> list[State]:
        if text != UNKNOWN:
            return self.follow(text, state)
        sources = [part.source for word in node.words for part in word if isinstance(part, syntax.Substitution)]
        if not any(map(prints_set_up, sources)):
            state.may_have_more = True
            state.doubts += ("the script has a line that preflight can't follow, such as an `eval` or a `goto`",)
        return [state]


def _leaving(name: str, words: Sequence[str], state: State) -> State:
    number = int(words[0]) if words and words[0].isdecimal() and len(words[0]) < 4 else None
    state.leaving = name
    if name in ("break", "continue"):
        state.loops_to_leave, state.succeeded = number or 1, True
    elif words:
        state.succeeded = None if number is None else number == 0
    return state


def _returned(states: list[State]) -> list[State]:
    for state in states:
        state.leaving = "" if state.leaving == "return" else state.leaving
    return states


def _restore(state: State, values: Mapping[str, tuple[str, ...] | dict[str, str] | None]) -> None:
    for name, value in values.items():
        if value is None:
            state.variables.pop(name, None)
        else:
            state.variables[name] = value
