"""What every reader yields, and the two ways in which one gives up."""

from __future__ import annotations

from typing import Any, Iterator, NamedTuple, Tuple

ROW_LIMIT = 16 * 2**20  # characters
IGNORED_LABEL = -100

Rows = Iterator[Tuple[int, Any]]  # each row, or a Flaw, with its line or row number


class Flaw(NamedTuple):
    """A fault of the file, yielded in the place of a row. The detail never quotes the data."""

    kind: str
    detail: str
    cause: str = ""  # as in preflight.data.record.Fault


class UnreadableError(Exception):
    """The file can't be read past this line. Line 0 is the file as a whole."""

    def __init__(self, line: int, reason: str, cause: str = "bad-row") -> None:
        super().__init__(reason)
        self.line = line
        self.flaw = Flaw("unreadable", reason, cause)


class RefusedError(Exception):
    """The file may be valid, but is past a limit of ours."""


def too_long(line: int) -> RefusedError:
    return RefusedError(f"line {line} starts a row longer than the limit of {ROW_LIMIT:,} characters")


def check_decoded(text: str, first_line: int) -> None:
    """Raise UnreadableError if the text is not UTF-8.

    Files are decoded with `surrogateescape`, so that a bad byte can be given its line.
    """
    try:
        text.encode()
    except UnicodeEncodeError as error:
        line = first_line + text.count("\n", 0, error.start)
        raise UnreadableError(line, "the text is not UTF-8", "not-utf8") from None
