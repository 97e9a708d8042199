"""The shell's arithmetic, on 64-bit integers. None stands for an unknown number."""

from __future__ import annotations

import operator
import re
from typing import Callable

from preflight.job.command.shell import UNKNOWN
from preflight.job.command.shell.state import State

_TOKEN = re.compile(r"[\w#.\x00]+|\+\+|--|\*\*|<<=?|>>=?|&&|\|\||[-+*/%&|^<>=!]=?|\S")
_NUMBER = re.compile(r"(?:10#|(?=[1-9]))(\d{1,19})|0([0-7]{0,21})|0[xX]([\da-fA-F]{1,16})", re.ASCII)
_ASSIGNS = ("=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>=")
_MODULUS = 2**64
_MOST_NESTED = 2  # of variables that hold expressions
_MOST_TOKENS = 200


def _quotient(left: int, right: int) -> int:
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


# From the loosest binding to the tightest.
_LEVELS: tuple[dict[str, Callable[[int, int], int]], ...] = (
    {"||": lambda left, right: bool(left or right)},
    {"&&": lambda left, right: bool(left and right)},
    {"|": operator.or_},
    {"^": operator.xor},
    {"&": operator.and_},
    {"==": operator.eq, "!=": operator.ne},
    {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    {"<<": lambda left, right: left << right % 64, ">>": lambda left, right: left >> right % 64},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": _quotient, "%": lambda left, right: left - right * _quotient(left, right)},
    {"**": lambda left, right: pow(left, right, _MODULUS)},
)
_BINARY = {sign: (level, function) for level, signs in enumerate(_LEVELS) for sign, function in signs.items()}
_UNARY: dict[str, Callable[[int], int]] = {"-": operator.neg, "+": operator.pos, "~": operator.inv, "!": operator.not_}


def calculate(text: str, state: State, depth: int = 0) -> int | None:
    """Return the expression's value, and make the assignments in it."""
    tokens = _TOKEN.findall(text)
    if depth > _MOST_NESTED or len(tokens) > _MOST_TOKENS // 3**depth:
        return None
    expression = _Expression(tokens, state, depth)
    value = expression.sequence() if tokens else 0
    return None if expression.tokens else value


class _Expression:
    def __init__(self, tokens: list[str], state: State, depth: int) -> None:
        self.tokens, self.state, self.depth = tokens, state, depth
        self.may_skip_parts = bool({"&&", "||", "?"}.intersection(tokens))

    def _take(self, *wanted: str) -> str:
        return self.tokens.pop(0) if self.tokens and self.tokens[0] in wanted else ""

    def sequence(self) -> int | None:
        value = self._assignment()
        while self._take(","):
            value = self._assignment()
        return value

    def _assignment(self) -> int | None:
        if len(self.tokens) > 1 and self.tokens[1] in _ASSIGNS:
            name, sign = self.tokens.pop(0), self.tokens.pop(0)
            value = self._assignment()
            return self._assign(name, value if sign == "=" else _apply(sign[:-1], self._variable(name), value))
        condition = self._binary(0)
        if not self._take("?"):
            return condition
        when_true, when_false = self.sequence(), self._assignment() if self._take(":") else None
        return None if condition is None else when_true if condition else when_false

    def _binary(self, least_level: int) -> int | None:
        value = self._unary()
        while self.tokens and _BINARY.get(self.tokens[0], (-1,))[0] >= least_level:
            sign = self.tokens.pop(0)
            value = _apply(sign, value, self._binary(_BINARY[sign][0] + (sign != "**")))
        return value

    def _unary(self) -> int | None:
        if sign := self._take(*_UNARY):
            value = self._unary()
            return None if value is None else int(_UNARY[sign](value))
        if self._take("("):
            value = self.sequence()
            return value if self._take(")") else None
        before = self._take("++", "--")
        token = self.tokens.pop(0) if self.tokens else ""
        if not token.isidentifier():
            return None if before else _number(token)
        value = self._variable(token)
        step = before or self._take("++", "--")
        changed = self._assign(token, _apply(step[0], value, 1)) if step else value
        return changed if before else value

    def _variable(self, name: str) -> int | None:
        text = self.state.text(name)
        return None if UNKNOWN in text else calculate(text, self.state, self.depth + 1)

    def _assign(self, name: str, value: int | None) -> int | None:
        if name.isidentifier():
            self.state.set(name, UNKNOWN if value is None or self.may_skip_parts else str(value))
        return value


def _number(token: str) -> int | None:
    match = _NUMBER.fullmatch(token)
    if match is None or match.lastindex is None:
        return None
    return int(match[match.lastindex] or "0", (10, 8, 16)[match.lastindex - 1])


def _apply(sign: str, left: int | None, right: int | None) -> int | None:
    if left is None or right is None or (sign in "/%" and not right) or (sign == "**" and right < 0):
        return None
    return (_BINARY[sign][1](left, right) + _MODULUS // 2) % _MODULUS - _MODULUS // 2
