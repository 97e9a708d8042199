"""What a script does outside Python before it trains: its shell lines, its magics, and the files that it writes."""

from __future__ import annotations

import ast
import os
import re
from typing import TYPE_CHECKING, Mapping, NamedTuple

from preflight.job.command.shell import UNKNOWN
from preflight.job.script.values import Call, Const, Instance, Ref, Scope, Symbol, Value, items_of, text_of

if TYPE_CHECKING:
    from preflight.job.script.walk import Walk

_SHELL_CELLS = ("bash", "sh", "shell", "script", "system")
_SHOWN_CELLS = ("html", "HTML", "javascript", "js", "latex", "markdown", "svg")
_RUNNERS = ("os.system", *(f"subprocess.{name}" for name in ("run", "call", "check_call", "check_output")))
_DUMPERS = ("json.dump", "yaml.dump", "yaml.safe_dump")
FUNCTIONS = ("get_ipython", "IPython.get_ipython", "os.chdir", "open", *_RUNNERS, *_DUMPERS)
KINDS = ("ipython", "file")
_VARIABLE = re.compile(r"\{\{|\}\}|\$?\{([^{}]{1,200})\}|\$([A-Za-z_][\w.]*)")


class ShellLine(NamedTuple):
    text: str
    is_certain: bool  # no condition that can't be decided is around it
    folder: str  # from the one where the script starts
    variables: Mapping[str, str]


class Session:
    def __init__(self) -> None:
        self.lines: list[ShellLine] = []
        self.files: dict[str, str] = {}  # their texts, by their paths from the folder where the script starts
        self.folder = ""
        self.unread: list[str] = []  # why, for each cell that was not read
        self.has_magics = False

    def function(self, walk: Walk, callee: Symbol, call: Call) -> Value:
        first = call.get("args", 0)
        if callee.name == "get_ipython":
            return walk.state.new(Instance("ipython"))
        if callee.name == "open":
            is_written = (text_of(call.get("mode", 1)) or "").startswith("w")
            return walk.state.new(Instance("file", {"name": first})) if is_written else None
        if callee.name == "chdir":
            self._move(text_of(first))
        elif callee.dotted in _DUMPERS:
            self._dump(walk, first, call.get("fp", 1))
        else:
            self._run(walk, text_of(first) or " ".join(map(_as_word, items_of(first) or ())))
        return None

    def method(self, walk: Walk, owner: Ref, name: str, node: ast.Call, scope: Scope) -> None:
        """Follow a method of IPython's shell or of a file. Its texts may be longer than a value can be."""
        values = [arg.value if isinstance(arg, ast.Constant) else text_of(walk.value(arg, scope)) for arg in node.args]
        first, second, third, *_ = (UNKNOWN if value is None else str(value) for value in (*values, "", "", ""))
        if walk.state[owner].kind == "file":
            if name == "write":
                self._write(text_of(walk.state[owner].fields.get("name")), first)
            return
        self.has_magics = self.has_magics or name.startswith(("system", "getoutput", "run_"))
        if name in ("system", "getoutput"):
            self._run(walk, _expanded(walk, first, scope))
        elif name == "run_line_magic":
            self._line_magic(walk, first, _expanded(walk, second, scope).strip())
        elif name == "run_cell_magic":
            self._cell_magic(walk, first, _expanded(walk, second, scope).strip(), third)
        elif name == "unparsed":
            self._leave_cell(walk, f"{walk.place(int(first) if first.isdecimal() else 0)} can't be parsed: {second}")
            if third == "True":
                self._run(walk, f"pip install {os.curdir}")  # which may change any package

    def _line_magic(self, walk: Walk, name: str, words: str) -> None:
        if name in ("pip", "uv", "run"):
            self._run(walk, f"{'python' if name == 'run' else name} {words}")
        elif name == "cd":
            self._move(re.sub(r"^-q\s+", "", words).strip("\"'"))
        elif name in ("env", "set_env") and (found := re.fullmatch(r"(\w+)(?:\s*=\s*|\s+)(.*)", words)):
            walk.store(walk.environment, found[1], None if UNKNOWN in found[2] else Const(found[2]))

    def _cell_magic(self, walk: Walk, name: str, words: str, body: str) -> None:
        if name in _SHELL_CELLS:
            self._run(walk, body)
        elif name in ("writefile", "file"):
            option, _, rest = words.partition(" ")
            path = (rest if option in ("-a", "--append") else words).strip("\"' ")
            self._write(path, self.files.get(self._path(path), "") + body if path != words.strip("\"' ") else body)
        elif name not in _SHOWN_CELLS:
            self._leave_cell(walk, f"preflight doesn't know %%{name:.40} in {walk.place(walk.state.cell)}")

    def _leave_cell(self, walk: Walk, reason: str) -> None:
        self.unread.append(reason)
        model = walk.state[walk.state.facts].fields.get("model")
        if isinstance(model, Ref):
            walk.state.update(model, {"handed_over": Const(True)})

    def _run(self, walk: Walk, text: str) -> None:
        variables = {name: text_of(value) for name, value in walk.state[walk.environment].fields.items()}
        known = {name: value for name, value in variables.items() if value is not None}
        self.lines.append(ShellLine(text, walk.state.is_certain, self.folder, known))

    def _move(self, folder: str | None) -> None:
        if folder and UNKNOWN not in folder:
            self.folder = self._path(folder)

    def _path(self, typed: str) -> str:
        return os.path.normpath(os.path.join(self.folder, typed))

    def _write(self, path: str | None, text: str) -> None:
        if path and UNKNOWN not in path + text and os.path.basename(self._path(path)).strip("."):
            self.files[self._path(path)] = text

    def _dump(self, walk: Walk, content: Value, target: Value) -> None:
        import json

        file, table = walk.state.thing(target, "file"), walk.state.constant(content)
        if file and table:
            self._write(text_of(file.fields.get("name")), json.dumps(table.value, default=str))  # which is YAML too


def _as_word(value: Value) -> str:
    import shlex

    if value == Symbol("sys.executable"):
        return "python"
    return shlex.quote(str(value.value)) if isinstance(value, Const) else UNKNOWN


def _expanded(walk: Walk, text: str, scope: Scope) -> str:
    """Return a line with Python's variables in place of `{name}` and `$name`, as IPython does."""

    def replaced(found: re.Match[str]) -> str:
        source = found[1] or found[2]
        if source is None:
            return found[0][0]
        try:
            value = walk.value(ast.parse(source.strip(), mode="eval").body, scope)
        except (SyntaxError, ValueError):
            return found[0]
        if isinstance(value, Symbol):  # no variable of Python's, so it is the shell's
            return "python" if value.dotted == "sys.executable" else found[0]
        return str(value.value) if isinstance(value, Const) else UNKNOWN

    return _VARIABLE.sub(replaced, text)
