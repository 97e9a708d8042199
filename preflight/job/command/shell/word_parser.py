"""Parsing one word of a shell script into its text, quotes and expansions."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod

from preflight.base.errors import InputError
from preflight.job.command.shell import UNKNOWN
from preflight.job.command.shell.syntax import Arithmetic, Node, Parameter, Part, Substitution, Text, Word

WORD_ENDS = " \t\n;&|<>()"
# Examples leave these for their reader to fill in, as in `--model <model_path>`.
PLACEHOLDER = re.compile(r"<[A-Za-z][\w./-]*(?: [A-Za-z]+)*>(?![\w$\"'])")
CONTINUATION = re.compile(r"\\[ \t]*\n")

_NAME = re.compile(r"[A-Za-z_]\w*|[\d@*#?$!-]", re.ASCII)
_IN_BRACES = re.compile(r"([#!](?=[\w@*]))?([A-Za-z_]\w*|\d+|[@*#?$!-])", re.ASCII)
_OPERATOR = re.compile(r":?[-=+?]|##?|%%?|/[/#%]?|\^\^?|,,?|:")
_SINGLE = re.compile(r"'([^']*)'")
_ESCAPED_SINGLE = re.compile(r"'((?:[^'\\]|\\.)*)'", re.DOTALL)
_BACKTICKS = re.compile(r"`((?:[^`\\]|\\.)*)`", re.DOTALL)
_ORDINARY = re.compile(r"""[^\s'"\\$`;&|<>(){}\[\]/:]+|.""", re.DOTALL)
_C_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", "'": "'", '"': '"'}
_BRACKETS = {"]": "[", ")": "("}


class WordParser(ABC):
    def __init__(self, text: str) -> None:
        self.text = text
        self.position = 0
        self.subshell_starts: set[int] = set()  # remembered, since nested ones would double the work at each level
        self.broken_lines: list[int] = []  # where spaces follow a backslash that was meant to continue the line

    @abstractmethod
    def commands_until(self, *ends: str) -> Node: ...

    @property
    def line(self) -> int:
        return self.text.count("\n", 0, self.position) + 1

    def error(self, what: str) -> InputError:
        return InputError(f"the training command has {what} (line {self.line})")

    def at(self, *texts: str) -> bool:
        return self.text.startswith(texts, self.position)

    def skip(self, text: str) -> bool:
        is_there = self.at(text)
        self.position += len(text) * is_there
        return is_there

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        match = pattern.match(self.text, self.position)
        self.position = match.end() if match else self.position
        return match

    def skip_continuation(self) -> bool:
        match = self.take(CONTINUATION)
        if match and match[0] != "\\\n" and not self.broken_lines:
            self.broken_lines.append(self.line - 1)
        return bool(match)

    def word(self, ends: str = WORD_ENDS) -> Word:
        """Return the word that starts here, and stop before the first of `ends` that isn't quoted."""
        parts: list[Part] = []
        opening, depth = _BRACKETS.get(ends), 0
        while self.position < len(self.text):
            character = self.text[self.position]
            if character == "<" and ends == WORD_ENDS and self.take(PLACEHOLDER):
                parts.append(Text(UNKNOWN, is_quoted=True))
            elif self.at("<(", ">(") and ends == WORD_ENDS:
                self.position += 2
                self._substitution(is_quoted=True)
                parts.append(Text(UNKNOWN, is_quoted=True))
            elif character in ends and not depth:
                break
            elif character == "\\" and self.skip_continuation():
                if self.text[self.position - 2] != "\\":
                    break
            else:
                depth += (character == opening) - (character == ends)
                parts += self._unquoted_parts(character, parts)
        return _joined(parts)

    def _unquoted_parts(self, character: str, before: list[Part]) -> Word:
        if character == "'":
            return (Text(self._closed(_SINGLE), is_quoted=True),)
        if self.skip('"') or self.skip('$"'):
            parts = self.quoted_text('"')
            self._close('"', "a quote")
            return parts or (Text("", is_quoted=True),)
        if self.at("$'"):
            self.position += 1
            text = re.sub(r"\\(.)", lambda match: _C_ESCAPES.get(match[1], UNKNOWN), self._closed(_ESCAPED_SINGLE))
            return (Text(text, is_quoted=True),)
        if character in "$`":
            return (self._expansion(is_quoted=False),)
        if character == "\\":
            escaped = self.text[self.position + 1 : self.position + 2]
            self.position += 1 + len(escaped)
            is_in_windows_path = before and re.match(r"[\w.]", escaped)
            return (Text("\\" + escaped if is_in_windows_path else escaped, is_quoted=True),)
        return (Text(self._ordinary()),)

    def quoted_text(self, ends: str = "", escapable: str = '$`"\\') -> Word:
        """Return the parts of a text in double quotes, or without `ends`, of a heredoc."""
        parts: list[Part] = []
        while self.position < len(self.text) and self.text[self.position] not in ends:
            pair = self.text[self.position : self.position + 2]
            if pair[0] in "$`":
                parts.append(self._expansion(is_quoted=True))
            elif pair[0] == "\\" and pair[1:] in (*escapable, "\n"):
                self.position += 2
                parts.append(Text(pair[1].strip("\n"), is_quoted=True))
            elif pair[0] == '"' and "}" in ends:  # quotes nest in "${name:-"text"}"
                parts += self._unquoted_parts('"', parts)
            else:
                parts.append(Text(self._ordinary(), is_quoted=True))
        return _joined(parts)

    def arithmetic(self) -> Word | None:
        """Return the expression in `((...))`, or None where the parentheses are those of subshells."""
        start = self.position
        if start not in self.subshell_starts and self.skip("(("):
            expression = self.word(")")
            if self.skip("))"):
                return expression
            self.subshell_starts.add(start)
        self.position = start
        return None

    def _ordinary(self) -> str:
        match = self.take(_ORDINARY)
        return match[0] if match else ""

    def _closed(self, pattern: re.Pattern[str]) -> str:
        match = self.take(pattern)
        if match is None:
            raise self.error("a quote that is never closed")
        return match[1]

    def _close(self, text: str, what: str) -> None:
        if not self.skip(text):
            raise self.error(f"{what} that is never closed")

    def _expansion(self, *, is_quoted: bool) -> Part:
        if self.at("`"):
            source = re.sub(r"\\([$`\\])", r"\1", self._closed(_BACKTICKS))
            return Substitution(type(self)(source).commands_until(), source, is_quoted)
        self.position += 1
        if self.skip("{"):
            return self._parameter(is_quoted=is_quoted)
        if self.skip("["):
            parts = self.word("]")
            self._close("]", "a bracket")
            return Arithmetic(parts, is_quoted)
        if (expression := self.arithmetic()) is not None:
            return Arithmetic(expression, is_quoted)
        if self.skip("("):
            return self._substitution(is_quoted=is_quoted)
        name = self.take(_NAME)
        return Parameter(name[0], is_quoted) if name else Text("$", is_quoted)

    def _substitution(self, *, is_quoted: bool) -> Substitution:
        start = self.position
        body = self.commands_until(")")
        self._close(")", "a parenthesis")
        return Substitution(body, self.text[start : self.position - 1], is_quoted)

    def _parameter(self, *, is_quoted: bool) -> Part:
        head, subscript, replacement = self.take(_IN_BRACES), None, None
        if self.skip("["):
            subscript = self.word("]")
            self._close("]", "a bracket")
        match = self.take(_OPERATOR)
        operator = match[0] if match else ""
        separator = operator[0] if operator == ":" or operator.startswith("/") else ""
        if is_quoted and operator[-1:] in ("-", "=", "+", "?"):
            operand = self.quoted_text("}", escapable='$`"\\}')
        else:
            operand = self.word(separator + "}")
        if separator and self.skip(separator):
            replacement = self.word("}")
        self._close("}", "a brace")
        if head is None or (operand and not operator):  # such as ${name@Q}, or a template's ${{ name }}
            return Text(UNKNOWN, is_quoted=True)
        return Parameter(head[2], is_quoted, head[1] or "", subscript, operator, operand, replacement)


def _joined(parts: list[Part]) -> Word:
    joined: list[Part] = []
    for part in parts:
        last = joined[-1] if joined else None
        if isinstance(part, Text) and isinstance(last, Text) and last.is_quoted == part.is_quoted:
            joined[-1] = Text(last.text + part.text, part.is_quoted)
        else:
            joined.append(part)
    return tuple(joined)
