"""All that a script has set so far, and what is left of it after a branch that may go either way."""

from __future__ import annotations

from collections import ChainMap
from itertools import count
from typing import Callable, Mapping

from preflight.job.script.values import Const, Instance, Items, Ref, Scope, Value, truth

STEP_LIMIT = 100_000
_LIBRARY_KINDS = ("model", "quantization", "adapter", "arguments", "trainer")
_DEEPEST = 4  # a DeepSpeed config's sections


class TooComplexError(Exception):
    """The error raised when following the script would take too long."""


class State:
    def __init__(self) -> None:
        self._things: ChainMap[Ref, Instance] = ChainMap()
        self._addresses = count()
        self._steps = 0
        self._open_branches = 0
        self.cell = 0  # of a notebook, where the latest call is; 0 elsewhere
        self.cell_of_key: dict[str, int] = {}  # where each keyword, and each `Class()`, was last given to a library
        self.facts = self.new(Instance("facts"))  # what the script has done with the libraries
        self.has_trained = False  # nothing after that affects the job

    @property
    def is_certain(self) -> bool:
        """Return whether the script reaches this point whatever its unknown conditions are."""
        return not self._open_branches

    def step(self, cost: int = 1) -> None:
        self._steps += cost
        if self._steps > STEP_LIMIT:
            raise TooComplexError

    def new(self, thing: Instance) -> Ref:
        ref = Ref(next(self._addresses))
        self._things[ref] = thing
        if self.cell and thing.kind in _LIBRARY_KINDS:
            call = "from_pretrained" if thing.kind == "model" else thing.base.rpartition(".")[2]
            self.cell_of_key.update(dict.fromkeys((*thing.fields, f"{call}()"), self.cell))
        return ref

    def __getitem__(self, ref: Ref) -> Instance:
        return self._things[ref]

    def thing(self, value: Value, *kinds: str) -> Instance | None:
        found = self._things.get(value) if isinstance(value, Ref) else None
        return found if found and (found.kind in kinds or not kinds) else None

    def constant(self, value: Value, depth: int = _DEEPEST) -> Const | None:
        """Return the value as a constant. A dict is one where all of its items are known."""
        self.step()
        table = self.thing(value, "dict")
        if table and not table.is_open and depth:
            items = {name: self.constant(item, depth - 1) for name, item in table.fields.items()}
            known = {name: item.value for name, item in items.items() if item is not None}
            return Const(known) if len(known) == len(items) else None
        if isinstance(value, Items) and depth:
            listed = [self.constant(item, depth - 1) for item in value.values]
            return Const([item.value for item in listed if item]) if all(listed) else None
        return value if isinstance(value, Const) else None

    def update(self, ref: Ref, fields: Mapping[str, Value]) -> None:
        thing = self[ref]
        self.step(len(thing.fields) // 100)
        self._things[ref] = thing._replace(fields={**thing.fields, **fields})

    def forget(self, ref: Ref) -> None:
        """Mark all of an object's fields as unknown, after a write to it under an unknown name."""
        self._things[ref] = self[ref]._replace(fields=dict.fromkeys(self[ref].fields), is_open=True)

    def note(self, **facts: Value) -> None:
        self.update(self.facts, facts)

    def holder(self, scope: Scope, name: str) -> Ref | None:
        return next((ref for ref in scope if name in self[ref].fields), None)

    def either(self, first: Callable[[], bool], second: Callable[[], bool]) -> bool:
        """Follow both branches, and keep what they agree on. A branch returns False if it ends the program."""
        before, arms = self._things, []
        self._open_branches += 1
        for arm in (first, second):
            self._things, self.has_trained = before.new_child(), False
            if arm():
                arms.append((self.has_trained, self._things))
        self._open_branches -= 1
        # The question is how the script trains, so a path that never gets there is ignored.
        self.has_trained = any(has_trained for has_trained, _ in arms)
        kept = [things for has_trained, things in arms if has_trained == self.has_trained]
        self._things = before
        written = {ref: thing for things in kept for ref, thing in things.maps[0].items()}
        if len(kept) == 2:
            written.update(_Join(self, *kept).things([ref for ref in written if ref in before]))
        before.update(written)
        return bool(kept)


class _Join:
    """What two branches agree on. Two models or configs, one from each branch, become one."""

    def __init__(self, state: State, one: Mapping[Ref, Instance], other: Mapping[Ref, Instance]) -> None:
        self.state, self.one, self.other = state, one, other
        self.pairs: dict[tuple[Ref, Ref], Ref] = {}
        self.joined: dict[Ref, Instance] = {}

    def things(self, changed: list[Ref]) -> dict[Ref, Instance]:
        for ref in changed:
            self.joined[ref] = self._thing(self.one[ref], self.other[ref])
        return self.joined

    def _thing(self, one: Instance, other: Instance) -> Instance:
        fields = {**one.fields, **other.fields}
        self.state.step(len(fields) // 10)
        for name in fields:
            if name in one.fields and name in other.fields:
                fields[name] = self._value(one.fields[name], other.fields[name])
            elif one.kind != "scope":  # a variable that only one branch sets can be read only after that branch
                fields[name] = None
        is_one_class = one.base == other.base
        base = one.base if is_one_class or one.kind not in ("adapter", "trainer") else ""
        return one._replace(fields=fields, is_open=one.is_open or other.is_open or not is_one_class, base=base)

    def _value(self, one: Value, other: Value) -> Value:
        if one == other or (isinstance(one, Const) and isinstance(other, Const) and one.value == other.value):
            return one
        if not (isinstance(one, Ref) and isinstance(other, Ref)) or self.one[one].kind != self.other[other].kind:
            return None
        if (one, other) not in self.pairs:
            ref = self.pairs[one, other] = self.state.new(self.one[one])
            self.joined[ref] = self._thing(self.one[one], self.other[other])
        return self.pairs[one, other]


def note_requires_grad(state: State, is_trained: Value) -> None:
    """Note that the script freezes some weights, or may unfreeze some."""
    state.note(alters_weights=Const(True), **{"freezes" if truth(is_trained) is False else "unfreezes": Const(True)})
