"""Converters for the codec that suit JSON which a person may have written or edited."""

from __future__ import annotations

import re
from typing import Any, Callable, Tuple, TypeVar

from preflight.base.codec import Converters, Node, from_json

T = TypeVar("T")

_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_LARGEST_FIGURE = 2**31


def amount(node: Node) -> int:
    """Return a whole number, which may be written as text or with a fraction."""
    if node.value is None:
        return 0
    text = str(node.value).strip()
    return int(float(text)) if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", text) else node.refuse("a number, zero or more")


def figure(kind: type) -> Callable[[Node], Any]:
    """Return a converter for a number that is safe to compute with."""

    def convert(node: Node) -> Any:
        number: Any = from_json(kind, node)
        return number if 0 <= number <= _LARGEST_FIGURE else node.refuse(f"from 0 to {_LARGEST_FIGURE}")

    return convert


def flag(node: Node) -> bool:
    found = False if node.value is None else _FLAGS.get(str(node.value).strip().lower())
    return node.refuse("true or false") if found is None else found


def any_text(node: Node) -> str:
    return "" if node.value is None else from_json(str, node)


def line(node: Node) -> str:
    """Return one line of text. Control characters are refused, since a terminal would act on them."""
    text = "" if node.value is None else str(node.value).strip()
    if isinstance(node.value, (list, dict)) or re.search(r"[\x00-\x1f\x7f-\x9f]", text):
        node.refuse("one line of text")
    return text


def required_line(node: Node) -> str:
    return line(node) or node.refuse("one line of text")


def each(convert: Callable[[Node], T]) -> Callable[[Node], tuple[T, ...]]:
    return lambda node: tuple(map(convert, node.items()))


def one_or_more(convert: Callable[[Node], T]) -> Callable[[Node], tuple[T, ...]]:
    return lambda node: each(convert)(node) or node.refuse("a list with at least one item")


FORGIVING: Converters = {int: amount, bool: flag, str: any_text, Tuple[str, ...]: each(required_line)}
