"""Python source as a tree of statements, each of which is parsed alone and only when needed.

So syntax that is newer than this Python costs one statement, and not its whole file.
"""

from __future__ import annotations

import ast
import re
import warnings
from typing import Iterator, NamedTuple

_TOKEN = re.compile(
    r"""\"\"\"(?:\\.|[^\\])*?\"\"\"|'''(?:\\.|[^\\])*?'''|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
    r"|#[^\n]*|\\\n|[][(){}\n]",
    re.DOTALL,
)
_DEFINITIONS = ("class ", "def ", "async def ")


class Statement(NamedTuple):
    text: str  # of a compound statement, only its first line
    body: list[Statement]
    decorators: str = ""

    @property
    def is_definition(self) -> bool:
        return self.text.startswith(_DEFINITIONS)

    def parse(self) -> ast.stmt | None:
        """Return the statement without its body, or None where this Python can't parse it."""
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # about escapes in the library's strings
                return ast.parse(self.text + ("\n pass" if self.body else "")).body[0]
        except (SyntaxError, ValueError, IndexError):
            return None

    def whole_text(self) -> str:
        return "\n".join([self.text, *(statement.whole_text() for statement in self.body)])


def outline(source: str) -> list[Statement]:
    top: list[Statement] = []
    blocks = [(-1, top)]
    decorators = ""
    for line in _logical_lines(source):
        text = line.strip()
        if text.startswith("@"):
            decorators += text
        elif text and not text.startswith("#"):
            indent = len(line) - len(line.lstrip())
            while blocks[-1][0] >= indent:
                blocks.pop()
            statement, decorators = Statement(text, [], decorators), ""
            blocks[-1][1].append(statement)
            blocks.append((indent, statement.body))
    return top


def in_scope(statements: list[Statement], *, enters_functions: bool = False) -> Iterator[Statement]:
    """Yield the statements of a module or a class, with those under `if` and `try`."""
    for statement in statements:
        yield statement
        if enters_functions or not statement.is_definition:
            yield from in_scope(statement.body, enters_functions=enters_functions)


def _logical_lines(source: str) -> Iterator[str]:
    start = depth = 0
    for token in _TOKEN.finditer(source):
        if token[0] in ("(", "[", "{"):
            depth += 1
        elif token[0] in (")", "]", "}"):
            depth -= 1
        # A definition in the first column ends whatever was misread before it.
        elif token[0] == "\n" and (depth <= 0 or source.startswith(_DEFINITIONS, token.end())):
            yield source[start : token.start()]
            start, depth = token.end(), 0
    yield source[start:]
