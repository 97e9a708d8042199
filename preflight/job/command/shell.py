"""Splitting a line, or a simple shell script, into commands and words as a POSIX shell would."""

from __future__ import annotations

import os
import re
from typing import Iterator, Mapping, NamedTuple

from preflight.base.errors import InputError

UNKNOWN = "\0"  # stands in a word for what only running something would tell; no real argument can hold it
LENGTH_LIMIT = 128 * 1024
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)

_SUBSTITUTION = r"\$\((?:[^()]|\([^()]*\))*\)|`[^`]*`|\$\{[^{}]*\}|\$(?:[A-Za-z_]\w*|[\d@*#?$!])"
_PIECE = re.compile(
    rf"""(?P<space>[^\S\n]+|\\[^\S\n]*\n)
    |(?P<redirection>(?:(?<!\S)\d|&)?[<>]+&?)
    |(?P<separator>&&|\|\||[;&|\n()])
    |(?P<comment>(?<![^\s;])\#[^\n]*)
    |(?P<single>'[^']*')
    |(?P<double>"(?:{_SUBSTITUTION}|\\.|[^"\\$`]|\$(?![(\w]))*")
    |(?P<substitution>{_SUBSTITUTION})
    |(?P<escape>\\.)
    |(?P<plain>[^\s'"\\$`;&|<>()]+|[$\\])""",
    re.VERBOSE | re.DOTALL,
)
_IN_QUOTES = re.compile(rf'{_SUBSTITUTION}|\\["\\$`\n]')
_OPENS, _CLOSES = ("if", "for", "while", "until", "case", "{"), ("fi", "done", "esac", "}")
_LEADS_A_COMMAND = ("then", "else", "do", "{")


class Command(NamedTuple):
    words: tuple[str, ...]
    variables: Mapping[str, str]  # those that the text exported, or unset, before it
    folder: str  # where `cd` has led; empty for here


def commands_in(text: str, environment: Mapping[str, str], arguments: tuple[str, ...] = ()) -> Iterator[Command]:
    """Yield each command in a shell text. A variable that is set under a condition or in a loop is unknown."""
    if len(text) > LENGTH_LIMIT:
        raise InputError(f"the training command is longer than the limit of {LENGTH_LIMIT // 1024} KiB")
    known = {**environment, **{str(number): word for number, word in enumerate(arguments, 1)}, "@": " ".join(arguments)}
    exported: set[str] = set()
    depth, folder = 0, ""
    for words in _Splitter(known).lines(text.replace("\r\n", "\n")):
        depth += (words[0] in _OPENS) - (words[0] in _CLOSES)
        words = words[1:] if words[0] in _LEADS_A_COMMAND else words
        is_export = words[:1] == ["export"]
        matches = [ASSIGNMENT.fullmatch(word) for word in words[is_export:]]
        if is_export or all(matches):
            assigned = {match[1]: UNKNOWN if depth else match[2] for match in matches if match}
            known.update(assigned)
            exported.update([*assigned, *words[1:]] if is_export else environment.keys() & assigned.keys())
        elif words[0] == "for":
            known.update(dict.fromkeys(words[1:2], UNKNOWN))
        elif words[0] == "cd" and len(words) == 2 and UNKNOWN not in words[1]:
            folder = os.path.join(folder, words[1])
        else:
            yield Command(tuple(words), {name: known[name] for name in exported if name in known}, folder)


class _Splitter:
    def __init__(self, variables: Mapping[str, str]) -> None:
        self.variables = variables
        self.words: list[str] = []
        self.word: str | None = None
        self.is_redirected = False

    def lines(self, text: str) -> Iterator[list[str]]:
        text, position = f"{text}\n", 0
        while position < len(text):
            match = _PIECE.match(text, position)
            if match is None:
                raise InputError("the training command has a quote that is never closed")
            kind, position = match.lastgroup or "", match.end()
            if kind not in ("space", "redirection", "separator", "comment"):
                self._extend(kind, match[0])
                continue
            self._end_word()
            self.is_redirected = kind == "redirection" or (self.is_redirected and kind == "space")
            if kind == "separator" and self.words:
                yield self.words
                self.words = []

    def _extend(self, kind: str, piece: str) -> None:
        if kind == "substitution" and not ASSIGNMENT.match(self.word or ""):
            for number, part in enumerate(re.split(r"\s+", self._expanded(piece))):
                if number:
                    self._end_word()
                self.word = (self.word or "") + part if part else self.word
            return
        if kind == "single":
            piece = piece[1:-1]
        elif kind in ("double", "substitution"):
            piece = _IN_QUOTES.sub(lambda found: self._expanded(found[0]), piece[1:-1] if kind == "double" else piece)
        elif kind == "escape" and not piece[1].isalnum():  # before a letter, it is a Windows path's
            piece = piece[1]
        elif kind == "plain" and self.word is None:
            piece = os.path.expanduser(piece)
        self.word = (self.word or "") + piece
        if len(self.word) > LENGTH_LIMIT:
            raise InputError(f"the training command expands past the limit of {LENGTH_LIMIT // 1024} KiB")

    def _end_word(self) -> None:
        if self.word is not None and not self.is_redirected:
            self.words.append(self.word)
        self.is_redirected = self.is_redirected and self.word is None
        self.word = None

    def _expanded(self, piece: str) -> str:
        if piece[0] == "\\":
            return piece[1].strip("\n")
        match = re.fullmatch(r"\$(\w+|@)|\$\{(\w+|@)(?::?-([^$`]*))?\}", piece)
        if match is None:
            return UNKNOWN
        value = self.variables.get(match[1] or match[2])
        if not value and match[3] is not None:
            return match[3].strip("\"'")
        return UNKNOWN if value is None else value
