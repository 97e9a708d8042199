"""IPython's syntax, turned into the calls of `get_ipython()` that nbconvert writes for it."""

from __future__ import annotations

import re
import textwrap
from typing import Iterator

# Their body is Python, which runs as usual.
PYTHON_MAGICS = ("capture", "time", "timeit", "prun")

_CELL_MAGIC = re.compile(r"(?:[ \t]*(?:#.*)?\n)*[ \t]*%%(\w+)[ \t]*(.*)\n?")  # Colab allows comments before it
_ESCAPE = re.compile(r"(?P<indent>\s*)(?P<target>[\w.,\[\]() ]+=\s*)?(?P<mark>!!?|%%?)(?P<rest>.*)", re.DOTALL)
_WITHOUT_MARK = re.compile(
    r"(\s*)(?=(?:pip|uv|conda|cd|ls|mkdir|env|cat|rm|cp|mv) +(?!in |if |is |and |or )[-\w/~\"'])"
)
_HELP = re.compile(r"(\s*)(?:\?\??[\w.*]+|[\w.*]+\?\??)\s*")
_TOKEN = re.compile(r"""#|'''|\"\"\"|\\.|['"()\[\]{}]""", re.DOTALL)


def as_python(cell: str) -> str:
    """Return a cell's source as plain Python."""
    text = textwrap.dedent(cell.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff"))
    while magic := _CELL_MAGIC.match(text):
        name, line, text = magic[1], magic[2], text[magic.end() :]
        if name not in PYTHON_MAGICS:
            return f"get_ipython().run_cell_magic({name!r}, {line!r}, {text!r})"
        text = textwrap.dedent(text)
    return "\n".join(_lines(iter(text.split("\n"))))


def _lines(lines: Iterator[str]) -> Iterator[str]:
    quote, depth, is_continued = "", 0, False
    for line in lines:
        if not (quote or depth or is_continued):
            line = _as_statement(line, lines)
        yield line
        for token in _tokens(line, quote):
            if token in "()[]{}":
                depth = max(0, depth + (1 if token in "([{" else -1))
            else:
                quote = "" if quote else token
        is_continued = line.endswith("\\") and not line.lstrip().startswith("#")
        quote = quote if len(quote) > 1 or is_continued else ""


def _tokens(line: str, quote: str) -> Iterator[str]:
    """Yield the brackets of a line of Python, and the quotes that open and close its strings."""
    position = 0
    while found := _TOKEN.search(line, position):
        token, position = found[0], found.end()
        if quote and token.startswith(quote):
            position = found.start() + len(quote)
            yield quote
            quote = ""
        elif quote and token[0] != "\\":
            position = found.start() + 1
        elif token == "#":
            return
        elif token[0] != "\\":
            quote = token if token[0] in "'\"" else ""
            yield token


def _as_statement(line: str, following: Iterator[str]) -> str:
    if asks_help := _HELP.fullmatch(line):
        return f"{asks_help[1]}pass"
    if bare := _WITHOUT_MARK.match(line):
        line = f"{bare[1]}%{line[bare.end() :]}"
    found = _ESCAPE.fullmatch(line) if "!" in line or "%" in line else None
    if found is None:
        return line
    parts = [found["rest"].rstrip()]
    while parts[-1].endswith("\\"):
        parts[-1:] = [parts[-1][:-1], next(following, "").rstrip()]
    start, rest = found["indent"] + (found["target"] or ""), " ".join(parts)
    if found["mark"][0] == "!":
        return f"{start}get_ipython().system({rest!r})"
    name, _, words = rest.partition(" ")
    if name == "time" and words:
        return start + words.lstrip()
    return f"{start}get_ipython().run_line_magic({name!r}, {words!r})"
