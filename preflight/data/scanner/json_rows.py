"""Streaming the rows of JSON Lines, of an array, or of an object that holds an array."""

from __future__ import annotations

import json
import re
from typing import IO, Any

from .layouts import ROW_COLUMNS
from .rows import ROW_LIMIT, Flaw, RefusedError, Rows, UnreadableError, check_decoded, too_long

CHUNK = 2**18
_HEAD = 2**20  # how far to look for the array in an object
_LONGEST_TOKEN = 16  # an error this near the buffer's end may be only a cut literal or escape
_MOST_BAD_ROWS = 1000
_NOT_SPACE = re.compile(r"[^ \t\r\n]")
_OPENS_OBJECTS = re.compile(r"\s*\[\s*\{")
_ARRAY_A_LINE = re.compile(r"\[[^\n]*\]\s*\n\[")
_KEY = re.compile(r'\s*[{,]\s*"((?:[^"\\]|\\.)*)"\s*:\s*')
# datasets reads an array with ujson, which allows a raw tab or line break in a string. Arrow, for JSON Lines, doesn't.
_LENIENT = json.JSONDecoder(strict=False)


class _InvalidJsonError(UnreadableError):
    """In JSON Lines, reading can go on with the next row."""


class _Cursor:
    """A position in a text of any size, of which only a window is held."""

    def __init__(self, file: IO[str]) -> None:
        self.file = file
        self.window = ""
        self.index = 0
        self.line = 1

    def read_more(self, size: int = 0) -> bool:
        rest = self.window[self.index :]
        more = self.file.read(max(size, CHUNK, len(rest)))
        check_decoded(more, self.line + rest.count("\n"))
        if more:
            self.window, self.index = rest + more, 0
        return bool(more)

    def move_to(self, index: int) -> None:
        self.line += self.window.count("\n", self.index, index)
        self.index = index

    def peek(self) -> str:
        """Return the next character that isn't a space, or "" at the end."""
        while not (found := _NOT_SPACE.search(self.window, self.index)):
            self.move_to(len(self.window))
            if not self.read_more():
                return ""
        self.move_to(found.start())
        return found.group()

    def take(self, *allowed: str) -> str:
        character = self.peek()
        if not character:
            raise self._cut_short()
        if character not in allowed:
            raise UnreadableError(self.line, f"expecting {' or '.join(map(repr, allowed))}")
        self.index += 1
        return character

    def value(self, decoder: json.JSONDecoder) -> Any:
        if not self.peek():
            raise self._cut_short()
        while True:
            try:
                value, end = decoder.raw_decode(self.window, self.index)
            except json.JSONDecodeError as error:
                may_go_on = error.pos + _LONGEST_TOKEN > len(self.window) or error.msg.startswith("Unterminated")
                if not (may_go_on and self._extend_row()):
                    line = self.line + self.window.count("\n", self.index, error.pos)
                    raise _InvalidJsonError(line, f"invalid JSON: {_plain(error.msg)}") from None
            except RecursionError:
                raise RefusedError(f"line {self.line} is nested too deeply") from None
            except ValueError:
                raise RefusedError(f"line {self.line} holds a number with too many digits") from None
            else:
                if end - self.index > ROW_LIMIT:
                    raise too_long(self.line)
                if end + _LONGEST_TOKEN <= len(self.window) or not self._extend_row():  # a number may go on
                    self.move_to(end)
                    return value

    def skip_to_next_row(self) -> None:
        while (found := self.window.find("\n{", self.index)) < 0:
            self.move_to(max(self.index, len(self.window) - 1))
            if not self.read_more():
                found = len(self.window)
                break
        self.move_to(found)

    def _cut_short(self) -> UnreadableError:
        return UnreadableError(self.line, "the file is cut short", "cut-short")

    def _extend_row(self) -> bool:
        if len(self.window) - self.index > ROW_LIMIT + _LONGEST_TOKEN:
            raise too_long(self.line)
        return self.read_more()


def json_rows(file: IO[str]) -> Rows:
    cursor = _Cursor(file)
    if cursor.peek() == "[":
        yield from _one_after_another(cursor) if _has_an_array_a_line(cursor) else _array(cursor)
    elif (key := _key_of_rows(cursor)) is not None:
        yield from _array_in_object(cursor, key)
    else:
        yield from _one_after_another(cursor)
    if cursor.peek():
        raise UnreadableError(cursor.line, "more text follows the end of the JSON")


def _one_after_another(cursor: _Cursor) -> Rows:
    """Yield the rows of JSON Lines. Like Arrow's reader, it lets a row span lines."""
    bad_rows = 0
    constants: list[str] = []
    decoder = json.JSONDecoder(parse_constant=constants.append)
    while cursor.peek():
        line = cursor.line
        constants.clear()
        try:
            yield line, cursor.value(decoder)
            if constants:
                yield line, Flaw("constant", constants[0])
        except _InvalidJsonError as error:
            bad_rows += 1
            if bad_rows == _MOST_BAD_ROWS:
                raise
            yield line, error.flaw
            cursor.skip_to_next_row()


def _array(cursor: _Cursor) -> Rows:
    cursor.take("[")
    if cursor.peek() == "]":
        cursor.take("]")
        return
    while True:
        cursor.peek()
        line = cursor.line
        row = cursor.value(_LENIENT)
        yield line, {"text": row} if isinstance(row, str) else row
        if cursor.take(",", "]") == "]":
            return


def _array_in_object(cursor: _Cursor, wanted: str) -> Rows:
    cursor.take("{")
    while True:
        key = cursor.value(_LENIENT)
        cursor.take(":")
        if cursor.peek() == "[":
            yield from (row for row in _array(cursor) if key == wanted)
        else:
            cursor.value(_LENIENT)
        if cursor.take(",", "}") == "}":
            return


def _has_an_array_a_line(cursor: _Cursor) -> bool:
    cursor.read_more(_HEAD)
    return _ARRAY_A_LINE.match(cursor.window, cursor.index) is not None


def _key_of_rows(cursor: _Cursor) -> str | None:
    """Return the key that holds the rows, if the file is one object: `train`, or else the first list of objects."""
    cursor.read_more(_HEAD)
    head, index = cursor.window, cursor.index
    keys: list[str] = []
    while found := _KEY.match(head, index):
        if found.group(1) in ROW_COLUMNS:
            return None
        try:
            if _OPENS_OBJECTS.match(head, found.end()):
                keys.append(json.loads(f'"{found.group(1)}"'))
            _, index = _LENIENT.raw_decode(head, found.end())
        except (ValueError, RecursionError):  # it runs past the head, or is a fault that the real pass will report
            break
    else:
        if head[index:].partition("}")[2].strip():  # another row follows
            return None
    return "train" if "train" in keys else next(iter(keys), None)


def _plain(message: str) -> str:
    return re.sub(r"( starting)? at$", "", message[0].lower() + message[1:])
