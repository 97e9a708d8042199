"""Following a dataset from `load_dataset` to the trainer, to tell whether it gets there as it was loaded."""

from __future__ import annotations

from typing import Any, Mapping

from preflight.job.script.state import State
from preflight.job.script.values import Call, Const, Instance, Ref, Value, is_none, text_of, truth

KIND = "dataset"
# These fields are no attributes' names, so a script can neither read nor replace them.
_SOURCE, _SPLIT, _STREAMS = "the source", "the split", "it streams"
_PLAIN_KEYWORDS = ("path", "data_files", "split", "streaming", "cache_dir", "num_proc", "token", "keep_in_memory")
# Each gives another dataset, which streams if this one does.
_TRANSFORMS = """
    cast cast_column filter map remove_columns rename_column rename_columns select_columns shuffle skip take with_format
"""


def load_dataset(state: State, call: Call) -> Value:
    files = call.get("data_files")
    table = state.thing(files, "dict")
    parts = {"path": call.get("path", 0), **({} if table else {"data_files": files})}
    values = (*parts.values(), *(table.fields.values() if table else ()))
    is_plain = set(call.keywords) <= set(_PLAIN_KEYWORDS) and len(call.positional) < 2 and not (table and table.is_open)
    source = None
    if is_plain and all(isinstance(value, Const) for value in values):
        in_table = {"data_files": _constants(table.fields)} if table else {}
        source = Const({**_constants(parts), **in_table})
    return state.new(Instance(KIND, {_SOURCE: source, _SPLIT: call.get("split"), _STREAMS: call.get("streaming")}))


def _constants(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: list(item.value) if isinstance(item.value, tuple) else item.value for key, item in values.items()}


def item(state: State, dataset: Ref, key: Value) -> Value:
    """Return the split that `dataset[key]` picks."""
    thing, name = state[dataset], text_of(key)
    if name is None or name in thing.fields:
        return thing.fields.get(name or "")
    if thing.is_open or "handed_over" in thing.fields or not is_none(thing.fields[_SPLIT]):
        return None
    return state.new(Instance(KIND, {_SOURCE: thing.fields[_SOURCE], _SPLIT: key, _STREAMS: thing.fields[_STREAMS]}))


def method(state: State, dataset: Ref, name: str) -> Value:
    thing = state[dataset]
    if name in _TRANSFORMS.split():
        return state.new(thing._replace(fields={**dict.fromkeys(thing.fields), **_kept_by_transforms(thing)}))
    state.forget(dataset)  # as `set_transform` and `update` change it in place
    return None


def _kept_by_transforms(thing: Instance) -> dict[str, Value]:
    return {name: thing.fields[name] for name in (_SPLIT, _STREAMS)}


def details_of(thing: Instance, *, with_source: bool) -> dict[str, Any]:
    """Return what is certain of it: whether it streams, its split (None for all of them), and what was loaded."""
    if thing.is_open or "handed_over" in thing.fields:
        return {}
    source, split = thing.fields[_SOURCE], thing.fields[_SPLIT]
    return {
        "streaming": bool(truth(thing.fields[_STREAMS])),
        **({"split": split.value} if isinstance(split, Const) else {}),
        **(source.value if with_source and isinstance(source, Const) else {}),
    }
