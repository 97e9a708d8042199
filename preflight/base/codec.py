"""Records as plain JSON values, and back, by their annotations.

`converters` replace the usual way for a type, such as `int`, or for one field, such as `Gpu.name`. A field whose
converter is None is left out.
"""

from __future__ import annotations

from collections import abc
from typing import Any, Callable, Literal, Mapping, NoReturn, TypeVar, Union, get_args, get_origin, overload

from preflight.base.errors import InputError

T = TypeVar("T")
Converters = Mapping[object, "Callable[[Any], object] | None"]

_EXPECTED = {str: "text", int: "a whole number", float: "a number", bool: "true or false"}


class Node:
    """A JSON value with its place, so that an error names the file and the key. An absent value is None, as null is."""

    def __init__(self, value: Any, file_name: str = "", path: str = "") -> None:
        self.value, self.file_name, self.path = value, file_name, path

    def __getitem__(self, key: str) -> Node:
        return Node(self.table().get(key), self.file_name, f"{self.path}.{key}" if self.path else key)

    def __contains__(self, key: str) -> bool:
        return self.table().get(key) is not None

    def table(self) -> Mapping[str, Any]:
        """Return the JSON object unchanged, with its nulls."""
        if self.value is not None and not isinstance(self.value, abc.Mapping):
            self.refuse("an object, in braces")
        return self.value or {}

    def entries(self) -> dict[str, Node]:
        """Return an object's values by name, without its nulls."""
        for name in self.table():
            if not name.isprintable():
                self.fail(f"has the key {name!r:.60}, which is not a name")
        return {name: self[name] for name in self.table() if name in self}

    def items(self) -> list[Node]:
        """Return a list's items, without its nulls."""
        if self.value is not None and not isinstance(self.value, list):
            self.refuse("a list, in square brackets")
        numbered = enumerate(self.value or ())
        return [Node(item, self.file_name, f"{self.path}[{number}]") for number, item in numbered if item is not None]

    def with_defaults(self, **defaults: object) -> Node:
        absent = {key: value for key, value in defaults.items() if key not in self}
        return Node({**self.table(), **absent}, self.file_name, self.path)

    def one_of(self, spellings: Mapping[str, T]) -> T:
        """Return the choice that the value names. `spellings` are in lower case."""
        spelling = str(self.value).strip().lower()
        if self.value is None or spelling not in spellings:
            self.refuse("one of " + ", ".join(dict.fromkeys(map(str, spellings.values()))))
        return spellings[spelling]

    def refuse(self, expected: str) -> NoReturn:
        self.fail(f"must be {expected}, not {'missing' if self.value is None else repr(self.value)[:60]}")

    def fail(self, problem: str) -> NoReturn:
        raise InputError(": ".join(filter(None, (self.file_name, f"{self.path} {problem}".lstrip()))))


def to_json(value: Any, converters: Converters | None = None, *, omit_defaults: bool = False) -> Any:
    """Return plain JSON values. Converters are for fields, and take the value. `omit_defaults` also omits None."""
    converters = converters or {}

    def plain(value: Any) -> Any:
        if hasattr(value, "_asdict"):
            return {
                name: item if item is None else convert(item)
                for name, item in value._asdict().items()
                if (convert := converters.get(getattr(type(value), name), plain))
                and not (omit_defaults and item in (None, value._field_defaults.get(name)))
            }
        if isinstance(value, abc.Mapping):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, (tuple, list, frozenset)):
            return [plain(item) for item in (sorted(value) if isinstance(value, frozenset) else value)]
        return value

    return plain(value)


@overload
def from_json(kind: type[T], node: Node, converters: Converters | None = None) -> T: ...
@overload
def from_json(kind: object, node: Node, converters: Converters | None = None) -> Any: ...
def from_json(kind: Any, node: Node, converters: Converters | None = None) -> Any:
    """Return a value of this type, or raise InputError. Converters take the Node.

    A record ignores keys that it lacks, which a later release may have written. An absent key takes the field's
    default. Without a default it is None or empty where the type allows that, and else a converter may supply it.
    """
    converters = converters or {}
    if convert := converters.get(kind):
        return convert(node)
    if kind in _EXPECTED:
        return _scalar(kind, node)
    if kind is Any:
        return node.value
    if hasattr(kind, "_fields"):
        return _record(kind, node, converters)

    origin, parts = get_origin(kind), get_args(kind)
    if origin is Literal:
        return node.one_of({str(choice).lower(): choice for choice in parts})
    if _is_optional(kind) and len(parts) == 2:
        present = next(part for part in parts if part is not type(None))
        return None if node.value is None else from_json(present, node, converters)
    if origin in (abc.Mapping, dict) and parts[0] is str:
        if parts[1] is Any:
            return node.table()
        return {name: from_json(parts[1], entry, converters) for name, entry in node.entries().items()}
    if origin in (frozenset, list) or (origin is tuple and parts[-1] is ...):
        return origin(from_json(parts[0], item, converters) for item in node.items())
    if origin is tuple:
        if not isinstance(node.value, list) or len(node.value) != len(parts):
            node.refuse(f"a list of {len(parts)} items")
        items = (Node(item, node.file_name, f"{node.path}[{number}]") for number, item in enumerate(node.value))
        return tuple(from_json(part, item, converters) for part, item in zip(parts, items))
    raise TypeError(f"{kind} has no JSON form, so {node.path} needs a converter")


def _scalar(kind: type, node: Node) -> Any:
    if node.value is None:
        node.fail("is missing")
    if type(node.value) is not kind and (type(node.value), kind) != (int, float):
        node.refuse(_EXPECTED[kind])
    return node.value


def _record(record: Any, node: Node, converters: Converters) -> Any:
    values: dict[str, Any] = {}
    table = node.table()
    for name in record._fields:
        field, is_absent = getattr(record, name), table.get(name) is None
        if (is_absent or converters.get(field, True) is None) and name in record._field_defaults:
            continue
        if is_absent and _is_optional(_type_of(record, name)):
            values[name] = None
        elif convert := converters.get(field):
            values[name] = convert(node[name])
        else:
            values[name] = from_json(_type_of(record, name), node[name], converters)
    return record(**values)


def _type_of(record: Any, field: str) -> Any:
    from preflight.base.annotations import field_type  # a check of this machine reads no field

    return field_type(record, field)


def _is_optional(kind: object) -> bool:
    return get_origin(kind) is Union and type(None) in get_args(kind)
