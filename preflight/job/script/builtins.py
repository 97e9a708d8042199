"""The few of Python's own functions and methods that scripts pass their settings through."""

from __future__ import annotations

from preflight.job.script.constants import FUNCTIONS, TEXT_METHODS, computed
from preflight.job.script.statements import Statements
from preflight.job.script.values import Call, Const, Instance, Ref, Value, chosen_by, text_of

ENVIRONMENT = "os.environ"
_RECORDS = {"dict": "dict", "argparse.Namespace": "object", "types.SimpleNamespace": "object"}
_VIEWS = ("vars", "dataclasses.asdict")
NAMES = (*FUNCTIONS, *_RECORDS, *_VIEWS, "getattr", "setattr")
_READING_METHODS = ("keys", "values", "items")


def function(walk: Statements, dotted: str, call: Call) -> Value:
    first, second = call.get("", 0), call.get("", 1)
    if dotted in _RECORDS:
        return walk.state.new(Instance(_RECORDS[dotted], call.keywords, call.is_open or bool(call.positional)))
    if dotted in _VIEWS:
        return first
    if dotted == "getattr":
        name = text_of(second)
        return None if name is None else chosen_by(walk.attribute(first, name), second)
    if dotted == "setattr":
        walk.store(first, text_of(second), call.get("", 2))
        return None
    return None if call.keywords or call.is_open else computed(FUNCTIONS[dotted], call.positional)


def method(walk: Statements, owner: Value, name: str, call: Call) -> Value:
    if not isinstance(owner, Ref):
        is_simple = text_of(owner) is not None and name in TEXT_METHODS and not call.keywords
        return computed(getattr(str, name), [owner, *call.positional]) if is_simple else None
    state, table = walk.state, walk.state[owner]
    if name == "copy":
        return state.new(table)
    if name == "update":
        other = state.thing(call.get("", 0))
        if call.is_open or (call.positional and (other is None or other.is_open)):
            state.forget(owner)
        state.update(owner, {**(other.fields if other else {}), **call.keywords})
    elif name in ("get", "setdefault"):
        value = _looked_up(table, call)
        if name == "setdefault":
            walk.store(owner, text_of(call.get("", 0)), value)
        return value
    elif name not in _READING_METHODS:
        walk.store(owner, text_of(call.get("", 0)), None)
    return None


def _looked_up(table: Instance, call: Call) -> Value:
    key, default = call.get("key", 0), call.get("default", 1)
    name = text_of(key)
    if name is None or name not in table.fields:
        return None if name is None or table.is_open else default
    value = table.fields[name]
    is_unset = table.base == ENVIRONMENT and value == Const(None)
    return default if is_unset else chosen_by(value, key)
