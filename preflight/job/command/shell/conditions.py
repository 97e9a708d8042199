"""The shell's tests: `[ ... ]` and `[[ ... ]]`. None stands for an outcome that can't be decided."""

from __future__ import annotations

import operator
import re
from typing import Sequence

from preflight.job.command.shell import UNKNOWN
from preflight.job.command.shell.arithmetic import calculate
from preflight.job.command.shell.expansion import Expander
from preflight.job.command.shell.state import State
from preflight.job.command.shell.syntax import Parameter, Text, Word, bare_text

_ON_NUMBERS = {f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_BINARY = ("=", "==", "!=", "<", ">", "-nt", "-ot", "-ef", *_ON_NUMBERS)
_FILE_TESTS = ("-e", "-f", "-r", "-s")


class Condition:
    """One test. What is on the disk when the job starts is never decided."""

    def __init__(self, words: Sequence[Word], state: State, *, is_double: bool) -> None:
        self.expander, self.is_double = Expander(state, is_test=True), is_double
        self.joins = ("||", "&&") if is_double else ("-o", "-a")
        self.words = list(words) if is_double else [(Text(text, True),) for text in self.expander.fields(words)]
        self.files: list[str] = []  # that it asks about

    def outcome(self) -> bool | None:
        if not self.words or any(bare_text(word) == "=~" for word in self.words):
            return None if self.words else False
        outcome = self._any()
        return None if self.words else outcome

    def _operator(self, position: int) -> str:
        word = self.words[position] if position < len(self.words) else ()
        return bare_text(word) if self.is_double else self.expander.text(word)

    def _skip(self, text: str) -> bool:
        return self._operator(0) == text and bool(self.words.pop(0))

    def _any(self) -> bool | None:
        outcomes = [self._all()]
        while self._skip(self.joins[0]):
            outcomes.append(self._all())
        return True if True in outcomes else None if None in outcomes else False

    def _all(self) -> bool | None:
        outcomes = [self._one()]
        while self._skip(self.joins[1]):
            outcomes.append(self._one())
        return False if False in outcomes else None if None in outcomes else True

    def _one(self) -> bool | None:
        if len(self.words) > 2 and (sign := self._operator(1)) in _BINARY:
            (left, _, right), self.words = self.words[:3], self.words[3:]
            return self._compared(self.expander.text(left), sign, right)
        if len(self.words) > 1 and self._skip("!"):
            outcome = self._one()
            return None if outcome is None else not outcome
        if len(self.words) > 1 and self._skip("("):
            outcome = self._any()
            return outcome if self._skip(")") else None
        sign = self._operator(0) if len(self.words) > 1 and re.fullmatch(r"-[a-zA-Z]", self._operator(0)) else ""
        del self.words[: bool(sign)]
        return self._of_one(sign or "-n", self.expander.text(self.words.pop(0))) if self.words else None

    def _of_one(self, sign: str, text: str) -> bool | None:
        if sign in _FILE_TESTS:
            self.files.append(text)
        if sign == "-v" and text.isidentifier():
            value = self.expander.state.get(text)
            return None if value == (UNKNOWN,) else bool(value)
        if sign not in ("-n", "-z") or (text and not text.strip(UNKNOWN)):
            return None
        return bool(text) == (sign == "-n")

    def _compared(self, left: str, sign: str, right: Word) -> bool | None:
        if sign in ("=", "==", "!="):
            is_equal = self.expander.pattern(right).matches(left)
            return None if is_equal is None else is_equal == (sign != "!=")
        texts = (left, self.expander.text(right))
        if sign not in _ON_NUMBERS or UNKNOWN in "".join(texts):
            return None
        if self.is_double:
            numbers = [calculate(text, self.expander.state) for text in texts]
            return None if None in numbers else _ON_NUMBERS[sign](*numbers)
        are_numbers = all(re.fullmatch(r"\s*[-+]?\d{1,18}\s*", text) for text in texts)
        return are_numbers and _ON_NUMBERS[sign](*map(int, texts))


def assume_equal(word: Word, other: Word, state: State) -> None:
    """Give an unknown variable the text that it was found equal to, so that a later test of it goes the same way."""
    part = word[0] if len(word) == 1 else None
    if not isinstance(part, Parameter) or part != Parameter(part.name, part.is_quoted):
        return
    text = Expander(state).text(other)
    if part.name.isidentifier() and state.get(part.name) == (UNKNOWN,) and re.fullmatch(r"[\w./-]+", text):
        state.set(part.name, text)
