"""What an expression in a script can stand for. None always means unknown."""

from __future__ import annotations

import ast
from types import MappingProxyType
from typing import Any, Mapping, NamedTuple, Tuple, Union


class Const(NamedTuple):
    value: Any  # None, a number, a text, a tuple, or a section of a config file
    argument: str = ""  # the script's argument that it came from


class Symbol(NamedTuple):
    """A name from a library, such as `torch.float16`, or a builtin."""

    dotted: str
    argument: str = ""  # the script's argument that chose it

    @property
    def package(self) -> str:
        return self.dotted.partition(".")[0]

    @property
    def name(self) -> str:
        return self.dotted.rpartition(".")[2]


class Ref(NamedTuple):
    """The address of an Instance in the State."""

    address: int


class Items(NamedTuple):
    """A list or tuple that holds more than constants."""

    values: tuple[Value, ...]


class Function(NamedTuple):
    node: ast.FunctionDef
    scope: Scope
    bound: tuple[Value, ...] = ()  # a method's `self`


Value = Union[Const, Symbol, Ref, Items, Function, None]
Scope = Tuple[Ref, ...]  # the innermost first


class Instance(NamedTuple):
    """Whatever a script can change: its variables, a dict, its parsed arguments, a config, a model."""

    kind: str
    fields: Mapping[str, Value] = MappingProxyType({})
    is_open: bool = False  # it may have other fields too
    base: str = ""  # the library's class that it is, or that it extends
    own: frozenset[str] = frozenset()  # the dataclass fields that the script itself declares


class Call(NamedTuple):
    positional: tuple[Value, ...]
    keywords: Mapping[str, Value]
    is_open: bool = False  # a `*` or `**` passes more, which are unknown

    def get(self, keyword: str, position: int | None = None, default: Any = None) -> Value:
        if keyword in self.keywords:
            return self.keywords[keyword]
        if position is not None and position < len(self.positional):
            return self.positional[position]
        return None if self.is_open else Const(default)


def argument_of(*values: Value) -> str:
    return next((value.argument for value in values if isinstance(value, (Const, Symbol)) and value.argument), "")


def chosen_by(value: Value, chooser: Value) -> Value:
    """Return the value, marked with the argument that selected it."""
    if isinstance(value, (Const, Symbol)):
        return value._replace(argument=argument_of(value, chooser))
    return value


def sequence(values: list[Value]) -> Value:
    constants = [value.value for value in values if isinstance(value, Const) and not isinstance(value.value, tuple)]
    return Const(tuple(constants), argument_of(*values)) if len(constants) == len(values) else Items(tuple(values))


def items_of(value: Value) -> tuple[Value, ...] | None:
    if isinstance(value, Const) and isinstance(value.value, tuple):
        return tuple(Const(item, value.argument) for item in value.value)
    return value.values if isinstance(value, Items) else None


def text_of(value: Value) -> str | None:
    return value.value if isinstance(value, Const) and isinstance(value.value, str) else None


def is_none(value: Value) -> bool:
    return isinstance(value, Const) and value.value is None


def truth(value: Value) -> bool | None:
    return bool(value.value) if isinstance(value, Const) else None
