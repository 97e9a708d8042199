"""The fields of dataclasses and pydantic models, as the topics of a release."""

from __future__ import annotations

import ast
import re
from typing import Iterable, Iterator

from preflight.libraries.parsers.literals import constants_of, items_of, words_of
from preflight.libraries.parsers.outline import Statement, in_scope
from preflight.libraries.parsers.record import ANY, CLOSED, COMMANDS, FIELDS, LINEAGES, NAMES, UNKNOWN_CLASS, Field
from preflight.libraries.parsers.source import Definition, Found, Source
from preflight.libraries.readers import Topics

_PLAIN_TYPES = {
    **{name: name for name in ("int", "float", "bool", "str", "dict")},
    "Dict": "dict",
    "list": f"[{ANY}]",
    "List": f"[{ANY}]",
}
_WITHOUT_FIELDS = ("object", "str", "ABC", "Enum", "StrEnum", "ExplicitEnum", "BaseModel")
_BOUNDS = ("ge", "gt", "le", "lt")
_MOST_ALIASES = 8  # of one type, which may refer to itself


class ClassReader:
    """It collects the topics of the classes that it is given, and of all that their fields refer to."""

    def __init__(self, source: Source, converted: Iterable[str] = ()) -> None:
        """`converted` are the fields whose values some code replaces before they are checked."""
        self._converted = " ".join(converted)
        self.source = source
        self.topics: Topics = {}
        self._names: dict[tuple[str, str], str] = {}  # in the facts, by file and class
        self._stand_ins: dict[str, type] = {}  # classes with the same bases, so that Python works out their order
        self._definitions: dict[str, Definition] = {}
        self._added: set[str] = set()

    def add_command(self, command: str, classes: Iterable[Found]) -> None:
        if names := [self.add(found) for found in classes]:
            self.topics.setdefault(COMMANDS, set()).add(f"{command.replace(' ', '/')}={','.join(names)}")

    def classes_in(self, path: str, listing: str) -> list[Found]:
        """Return the classes that the text names, as they are known in this file."""
        return [self.source.find(path, name) for name in re.findall(r"[\w.]+", listing)]

    def add(self, found: Found) -> str:
        """Read a class or an enum, and return its name in the facts."""
        name = self._stand_in(found).__name__
        if name in self._added or name not in self._definitions:
            return name
        self._added.add(name)
        lineage = [one.__name__ for one in self._stand_ins[name].__mro__]
        if any(base.endswith("Enum") for base in lineage):
            self.topics[NAMES + name] = constants_of(self._definitions[name])
            return name
        is_model = "pydantic.BaseModel" in lineage
        kept = []
        for base in lineage:
            definition = self._definitions.get(base)
            if definition is None:
                kept += [base] * (base.rpartition(".")[2] not in _WITHOUT_FIELDS)
            elif (is_model or "dataclass" in definition.statement.decorators) and self._read_fields(base, definition):
                kept.append(base)
        self.topics.setdefault(LINEAGES, set()).add(f"{name}={','.join(kept)}")
        return name

    def _stand_in(self, found: Found) -> type:
        if not isinstance(found, Definition) or not found.is_class:
            name = found if isinstance(found, str) else UNKNOWN_CLASS
            return self._stand_ins.setdefault(name, type(name, (), {}))
        if found[:2] in self._names:  # a class that is still being read has itself among its bases
            return self._stand_ins.get(self._names[found.path, found.name]) or self._stand_in(None)
        name = found.name
        while name in self._definitions:
            name += "_"
        self._names[found.path, found.name], self._definitions[name] = name, found
        header = found.statement.parse()
        nodes = header.bases if isinstance(header, ast.ClassDef) else [ast.Constant(None)]
        bases = (self.source.evaluate(found.path, node) or _builtin(node) for node in nodes)
        try:
            self._stand_ins[name] = type(name, tuple(dict.fromkeys(map(self._stand_in, bases))), {})
        except TypeError:  # bases that aren't followed may seem to have no consistent order
            self._stand_ins[name] = type(name, (self._stand_in(None),), {})
        return self._stand_ins[name]

    def _read_fields(self, name: str, definition: Definition) -> bool:
        """Read the fields that a class declares itself, and return whether it has any."""
        if FIELDS + name not in self.topics:
            self.topics[FIELDS + name] = set()
            self.topics[FIELDS + name] = {field.word for field in self._fields(definition)}
        return bool(self.topics[FIELDS + name])

    def _fields(self, definition: Definition) -> Iterable[Field]:
        body = definition.statement.body
        converters = " ".join(one.decorators for one in body if re.search("before|wrap|plain", one.decorators))
        converters += f" {self._converted}"
        asserted = dict(_assertions(body))
        fields = {}
        for statement in in_scope(body):
            if re.match(r"""model_config\b.*\bextra\W+forbid""", statement.text, re.DOTALL):
                fields[CLOSED] = Field(CLOSED)
            declared = re.match(r"(\w+) *:(?! *(?:typing\.)?ClassVar)", statement.text)
            if not declared or statement.body:
                continue
            name, node = declared[1], statement.parse()
            # Its type is unknown where it depends on a condition, or where a validator converts the value first.
            if not isinstance(node, ast.AnnAssign) or statement not in body:
                fields[name] = Field(name)
                continue
            types = [ANY] if re.search(rf"\b{name}\b", converters) else self._types(definition.path, node.annotation)
            traits = {**_traits(node.value, types), **({"asserted": asserted[name]} if name in asserted else {})}
            fields[name] = Field(name, tuple(dict.fromkeys(types)), traits)
        return fields.values()

    def _types(self, path: str, node: ast.expr, depth: int = 0) -> list[str]:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            quoted = Statement(node.value, []).parse()
            return self._types(path, quoted.value, depth) if isinstance(quoted, ast.Expr) else [ANY]
        if isinstance(node, ast.Constant):
            return ["none"]
        if isinstance(node, ast.BinOp):
            return self._types(path, node.left, depth) + self._types(path, node.right, depth)
        if isinstance(node, ast.Subscript):
            return self._subscripted_types(path, node, depth)
        if _last_name(node) in _PLAIN_TYPES:
            return [_PLAIN_TYPES[_last_name(node)]]
        found = self.source.evaluate(path, node)
        if isinstance(found, Definition) and not found.is_class:
            value = found.value
            return self._types(found.path, value, depth + 1) if value and depth < _MOST_ALIASES else [ANY]
        return [f"@{self.add(found)}"] if found and found != "typing.Any" else [ANY]

    def _subscripted_types(self, path: str, node: ast.Subscript, depth: int) -> list[str]:
        inner: ast.expr = node.slice.value if type(node.slice).__name__ == "Index" else node.slice  # type: ignore[attr-defined]
        arguments, generic = inner.elts if isinstance(inner, ast.Tuple) else [inner], _last_name(node.value)
        if generic == "Literal":
            return [f"'{word}" for word in words_of(arguments) or ()] or [ANY]
        if generic in ("Optional", "Union"):
            types = [one for argument in arguments for one in self._types(path, argument, depth)]
            return types + ["none"] * (generic == "Optional")
        if generic == "Annotated":
            pattern = re.search(r"arg='pattern', value=Constant\(value='\^(\w+)'", ast.dump(inner))
            return [f"^{pattern[1]}"] if pattern else self._types(path, arguments[0], depth)
        if generic in ("list", "List", "conlist"):
            items = (ANY if item.startswith("[") else item for item in self._types(path, arguments[0], depth))
            return [f"[{'|'.join(dict.fromkeys(items))}]"]
        return [_PLAIN_TYPES.get(generic, ANY)]


def _last_name(node: ast.expr) -> str:
    return str(getattr(node, "id", getattr(node, "attr", "")))


def _builtin(node: ast.expr) -> str | None:
    return _last_name(node) if _last_name(node) in _WITHOUT_FIELDS else None


def _traits(value: ast.expr | None, types: list[str]) -> dict[str, str]:
    """Return what a field's default, or its call of `field` or `Field`, says of it."""
    if not (isinstance(value, ast.Call) and _last_name(value.func) in ("field", "Field")):
        return _of_default(value, types)
    keywords = {str(keyword.arg): keyword.value for keyword in value.keywords}
    default = next(iter(value.args), keywords.get("default", keywords.get("default_factory")))
    traits = _of_default(default, types)
    if isinstance(metadata := keywords.get("metadata"), ast.Dict):
        keywords.update(zip(words_of(metadata.keys) or (), metadata.values))
    if words_of([keywords.get("init")]) == ["False"]:
        return {"hidden": ""}
    for name in ("nargs", *_BOUNDS):
        if isinstance(node := keywords.get(name), ast.Constant):
            traits[name] = str(node.value)
    if choices := items_of(keywords.get("choices")):
        traits["choices"] = ",".join(choices)
    named = (keywords[name] for name in ("alias", "aliases", "validation_alias") if name in keywords)
    aliases = words_of(node for one in named for node in ast.walk(one) if isinstance(node, ast.Constant))
    return {**traits, "alias": ",".join(alias.lstrip("-") for alias in aliases)} if aliases else traits


def _of_default(default: ast.expr | None, types: list[str]) -> dict[str, str]:
    if default is None or getattr(default, "value", None) is ...:
        return {"required": ""}
    # A switch's default decides whether its flag needs a value, and whether it has a `--no_` form.
    word = str(default.value) if isinstance(default, ast.Constant) else "unknown"
    return {"default": word} if "bool" in types and word != "False" else {}


def _assertions(body: list[Statement]) -> Iterator[tuple[str, str]]:
    """Yield each field for which `__post_init__` always starts from `assert self.name in [...]`, with that list."""
    for method in (one for one in body if one.text.startswith("def __post_init__(")):
        for statement in method.body:
            asserted = re.match(r"assert self\.(\w+) in ", statement.text)
            test = getattr(statement.parse(), "test", None) if asserted else None
            if asserted and isinstance(test, ast.Compare) and f"self.{asserted[1]} = " not in method.whole_text():
                yield from ((asserted[1], ",".join(items)) for items in [items_of(test.comparators[0])] if items)
