"""What argparse, HfArgumentParser and fire would make of the command's arguments."""

from __future__ import annotations

from typing import Any, Callable, Mapping, NamedTuple

from preflight.job.script.constants import FUNCTIONS, computed
from preflight.job.script.libraries import helpers_of, is_understood, kind_of
from preflight.job.script.state import State
from preflight.job.script.values import Call, Const, Instance, Items, Ref, Symbol, Value, items_of, text_of, truth
from preflight.machine.record import Machine

_DATACLASS_PARSERS = ("HfArgumentParser", "TrlParser")
_GROUPS = ("add_argument_group", "add_mutually_exclusive_group")
# The defaults of TrainingArguments that scripts branch on, and that no release has changed.
_OFF_BY_DEFAULT = ("fp16", "bf16", "gradient_checkpointing", "do_predict")
LIBRARY_DEFAULT = Const(False)
UNKNOWN = ...  # the value of an argument that only the shell can work out


class Invocation(NamedTuple):
    """How the script is started."""

    words: tuple[str | None, ...]  # None for one that is unknown
    texts: Mapping[str, tuple[str, ...]]  # what follows each option, by its name with underscores
    values: Mapping[str, Any]  # the same as numbers, switches and lists
    environment: Mapping[str, str | None]  # None for a variable that is known to be unset
    read_file: Callable[[str], Mapping[str, Any] | None]
    machine: Machine  # some defaults depend on its releases


class Parsers:
    def __init__(self, state: State, invocation: Invocation, after_init: Callable[[Ref], None]) -> None:
        self.state, self.invocation, self.after_init = state, invocation, after_init
        self.defaults: dict[str, Value] = {}  # of every argument that the script defines
        self.declared: set[str] = set()  # those in its dataclasses
        self.is_complete = False  # those are all that it takes, apart from a library's dataclasses
        self.takes_training_arguments = False

    def words(self) -> list[Value]:
        return [None if word is None else Const(word) for word in self.invocation.words]

    def new(self, callee: Symbol, call: Call) -> Value:
        if callee.name in _DATACLASS_PARSERS:
            return self.state.new(Instance("parser", {"": call.get("dataclass_types", 0)}, base=callee.name))
        if callee.dotted != "argparse.ArgumentParser":
            return None
        return self.state.new(Instance("parser", is_open=call.get("parents") != Const(None)))

    def method(self, parser: Ref, name: str, call: Call) -> Value:
        if name == "add_argument":
            self._add_argument(parser, call)
        elif name == "set_defaults" and call.is_open:
            self.state.forget(parser)
        elif name == "set_defaults":
            unsaid = {key: value for key, value in call.keywords.items() if key not in self.invocation.texts}
            self.state.update(parser, unsaid)
        elif name in _GROUPS:
            return parser
        elif name.startswith("parse_"):
            return self._parsed(self.state[parser], name, call)
        return None

    def fire(self, parameters: Mapping[str, Value]) -> Call:
        self.defaults.update(parameters)
        self.is_complete = True
        values = {name: _as_argument(default, name) for name, default in parameters.items()}
        values.update({name: _given(name, value) for name, value in self.invocation.values.items()})
        has_positional = bool(self.invocation.words) and not (self.invocation.words[0] or "").startswith("-")
        return Call((), {}, is_open=True) if has_positional else Call((), values)

    def _add_argument(self, parser: Ref, call: Call) -> None:
        flags = [text_of(flag) or "" for flag in call.positional]
        keys = [flag.lstrip("-").replace("-", "_") for flag in sorted(flags, key=lambda flag: flag[:2] != "--")]
        if not keys or not all(keys):
            self.state.forget(parser)
            return
        name, action = text_of(call.get("dest")) or keys[0], text_of(call.get("action", default="store"))
        default = call.get("default", default={"store_true": False, "store_false": True}.get(action or ""))
        self.defaults.update({**dict.fromkeys(keys), keys[0]: default})
        given = next((key for key in keys if key in self.invocation.texts), None)
        if action not in ("store", "store_true", "store_false") or not flags[0].startswith("-"):
            value = None
        elif given is None and name in self.state[parser].fields:  # another flag for the same destination
            return
        elif given is None:
            value = _as_argument(default, keys[0])
            value = self._converted(value, call) if text_of(value) is not None else value
        elif action == "store":
            value = self._stored(given, call)
        else:
            value = Const(action == "store_true", given)
        self.state.update(parser, {name: value})

    def _stored(self, key: str, call: Call) -> Value:
        texts = self.invocation.texts[key]
        if self.invocation.values[key] is UNKNOWN or not texts:
            return None
        if call.get("nargs") not in (Const(None), Const("?")):
            return Const(texts, key)
        return self._converted(Const(texts[0], key), call)

    def _converted(self, text: Value, call: Call) -> Value:
        """Return an argument's text converted by its `type`.

        `type=bool` makes "False" true, as it does in the script.
        """
        kind = call.get("type")
        if kind == Const(None):
            return text
        if isinstance(kind, Symbol) and kind.dotted in ("int", "float", "str", "bool"):
            return computed(FUNCTIONS[kind.dotted], [text])
        return None

    def _parsed(self, parser: Instance, name: str, call: Call) -> Value:
        if not parser.base:
            self.is_complete = not parser.is_open
            parser = self._without_abbreviated(parser)
            is_own_list = call.get("args", 0) != Const(None)
            namespace = None if is_own_list else self.state.new(parser._replace(kind="object"))
            return Items((namespace, None)) if name == "parse_known_args" else namespace
        classes = items_of(parser.fields.get("")) or (parser.fields.get(""),)
        values = self._dataclass_values(name, call)
        instances = [self._dataclass(declared, values) for declared in classes]
        self.is_complete = None not in instances
        return Items(tuple(instances)) if name != "parse_args" else self._as_one(instances)

    def _without_abbreviated(self, parser: Instance) -> Instance:
        """Return the parser with an unknown value for each argument that the command may have abbreviated.

        argparse accepts the start of a name, so that argument may not have its default.
        """
        starts = tuple(key for key in self.invocation.texts if key not in self.defaults)
        meant = [name for name in parser.fields if name.startswith(starts) and name not in self.invocation.texts]
        self.defaults.update(dict.fromkeys(meant))
        return parser._replace(fields={**parser.fields, **dict.fromkeys(meant)})

    def _dataclass_values(self, name: str, call: Call) -> Mapping[str, Any] | None:
        if name in ("parse_json_file", "parse_yaml_file"):
            path = text_of(call.get(name[len("parse_") :], 0))
            return None if path is None else self.invocation.read_file(path)
        if name == "parse_dict" or call.get("args", 0) != Const(None):
            return None
        values = self.invocation.values
        if name == "parse_args_and_config" and "config" in values:
            in_file = self.invocation.read_file(str(values["config"]))
            return None if in_file is None else {**in_file, **values}
        return values

    def _dataclass(self, declared: Value, values: Mapping[str, Any] | None) -> Value:
        own_class = self.state.thing(declared, "class")
        if own_class is None and not (isinstance(declared, Symbol) and is_understood(declared.package)):
            return None
        template = own_class or Instance("class", base=declared.dotted if isinstance(declared, Symbol) else "")
        kind = kind_of(template.base) or "object"
        self.takes_training_arguments = self.takes_training_arguments or kind == "arguments"
        fields = dict(template.fields)
        self.declared |= template.own
        for key in template.own:
            self.defaults[key] = fields.get(key)
            fields[key] = _as_argument(fields.get(key), key)
        if kind == "arguments" and template.base.startswith("transformers"):
            fields = {**dict.fromkeys(_OFF_BY_DEFAULT, LIBRARY_DEFAULT), **fields}
        helpers = helpers_of(Symbol(template.base).package)
        for key, default in helpers.DEFAULTS.get(Symbol(template.base).name, {}).items() if helpers else ():
            fields.setdefault(key, Const(default(self.invocation.machine) if callable(default) else default, key))
        for key, value in (values or {}).items():
            if key in template.own or template.base:
                fields[key] = _given(key, value)
            if key.startswith("no_") and key[3:] in template.own and truth(_given(key, value)):
                fields[key[3:]] = Const(False, key)
        instance = self.state.new(template._replace(kind=kind, fields=fields))
        if values is None:
            self.state.forget(instance)
        self.after_init(instance)
        return instance

    def _as_one(self, instances: list[Value]) -> Value:
        things = [thing for thing in map(self.state.thing, instances) if thing]
        fields = {key: value for thing in things for key, value in thing.fields.items()}
        return self.state.new(Instance("object", fields, is_open=True))


def _as_argument(default: Value, name: str) -> Value:
    return default._replace(argument=name) if isinstance(default, (Const, Symbol)) else default


def _given(name: str, value: Any) -> Value:
    return None if value is UNKNOWN else Const(tuple(value) if isinstance(value, list) else value, name)
