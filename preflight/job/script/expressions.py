"""The value of an expression, where it can be known."""

from __future__ import annotations

import ast
import operator
from abc import ABC, abstractmethod

from preflight.job.script import loaded_data
from preflight.job.script.constants import PATH_PARTS, computed, operated
from preflight.job.script.state import State
from preflight.job.script.values import (
    Call,
    Const,
    Function,
    Instance,
    Items,
    Ref,
    Scope,
    Symbol,
    Value,
    chosen_by,
    items_of,
    sequence,
    text_of,
    truth,
)


class Expressions(ABC):
    state: State

    @abstractmethod
    def call(self, node: ast.Call, scope: Scope) -> Value: ...

    @abstractmethod
    def symbol(self, dotted: str) -> Value: ...

    def value(self, node: ast.AST, scope: Scope) -> Value:
        self.state.step()
        if isinstance(node, ast.Constant):
            return computed(lambda: node.value, []) if not isinstance(node.value, (bytes, type(...))) else None
        if isinstance(node, ast.Name):
            holder = self.state.holder(scope, node.id)
            return self.state[holder].fields[node.id] if holder else Symbol(node.id)
        if isinstance(node, ast.Attribute):
            return self.attribute(self.value(node.value, scope), node.attr)
        if isinstance(node, ast.Call):
            return self.call(node, scope)
        if isinstance(node, ast.Subscript):
            return self.item(self.value(node.value, scope), self.index(node, scope))
        if isinstance(node, (ast.List, ast.Tuple, ast.Set)):
            values = [self.value(element, scope) for element in node.elts]
            return None if any(isinstance(element, ast.Starred) for element in node.elts) else sequence(values)
        if isinstance(node, ast.Dict):
            return self._dict(node, scope)
        return self._operation(node, scope)

    def _operation(self, node: ast.AST, scope: Scope) -> Value:
        if isinstance(node, ast.BinOp):
            return operated(node.op, self.value(node.left, scope), self.value(node.right, scope))
        if isinstance(node, ast.UnaryOp):
            return operated(node.op, self.value(node.operand, scope))
        if isinstance(node, ast.Compare) and len(node.ops) == 1:
            return operated(node.ops[0], self.value(node.left, scope), self.value(node.comparators[0], scope))
        if isinstance(node, ast.BoolOp):
            return self._and_or(node, scope)
        if isinstance(node, ast.IfExp):
            return self._conditional(node, scope)
        if isinstance(node, ast.JoinedStr):
            parts = [self.value(part, scope) for part in node.values]
            return computed(lambda *texts: "".join(map(str, texts)), parts)
        if isinstance(node, ast.FormattedValue) and node.format_spec is None and node.conversion < 0:
            return self.value(node.value, scope)
        if isinstance(node, ast.NamedExpr):
            self.state.update(scope[0], {node.target.id: None})
        return None

    def _conditional(self, node: ast.IfExp, scope: Scope) -> Value:
        test = self.value(node.test, scope)
        if truth(test) is not None:
            return chosen_by(self.value(node.body if truth(test) else node.orelse, scope), test)
        result = self.state.new(Instance("result"))

        def arm(expression: ast.expr) -> bool:
            self.state.update(result, {"value": self.value(expression, scope)})
            return True

        self.state.either(lambda: arm(node.body), lambda: arm(node.orelse))
        return self.state[result].fields["value"]

    def _and_or(self, node: ast.BoolOp, scope: Scope) -> Value:
        decisive, is_known, value = isinstance(node.op, ast.Or), True, None
        for operand in node.values:
            value = self.value(operand, scope)
            if truth(value) is decisive:
                # Whatever came before it, `and False` is false; what an `or` gives depends on which part is true.
                return value if is_known or not decisive else None
            is_known = is_known and (truth(value) is not None or operand is node.values[-1])
        return value if is_known else None

    def _dict(self, node: ast.Dict, scope: Scope) -> Value:
        keys = [None if key is None else text_of(self.value(key, scope)) for key in node.keys]
        call = self.keywords(keys, node.values, scope)
        return self.state.new(Instance("dict", call.keywords, call.is_open))

    def keywords(self, keys: list[str | None], nodes: list[ast.expr], scope: Scope) -> Call:
        """Evaluate a call's keywords or a dict's items. A key of None is a `**`, or is unknown."""
        fields: dict[str, Value] = {}
        is_open = False
        for key, node in zip(keys, nodes):
            value = self.value(node, scope)
            spread = self.state.thing(value)
            if key is not None:
                fields[key] = value
            elif spread:
                fields.update(spread.fields)
            is_open = is_open or (key is None and (spread is None or spread.is_open))
        return Call((), fields, is_open)

    def arguments(self, node: ast.Call, scope: Scope) -> Call:
        positional = []
        for argument in node.args:
            if isinstance(argument, ast.Starred):
                break
            positional.append(self.value(argument, scope))
        call = self.keywords([word.arg for word in node.keywords], [word.value for word in node.keywords], scope)
        return Call(tuple(positional), call.keywords, call.is_open or len(positional) < len(node.args))

    def attribute(self, owner: Value, name: str) -> Value:
        if isinstance(owner, Symbol):
            return self.symbol(f"{owner.dotted}.{name}")
        if text_of(owner) is not None and name in PATH_PARTS:
            return computed(PATH_PARTS[name], [owner])
        thing = self.state.thing(owner)
        if thing is None or thing.kind in ("dict", "model"):
            return None
        if name == "__dict__":
            return owner
        value = thing.fields.get(name)
        if isinstance(value, Function) and thing.kind not in ("scope", "class") and not value.node.decorator_list:
            return value._replace(bound=(owner,))
        return value

    def index(self, node: ast.Subscript, scope: Scope) -> Value:
        index = node.slice
        if type(index).__name__ == "Index":  # Python 3.8 wraps it
            index = vars(index)["value"]
        return self.value(index, scope)

    def item(self, container: Value, key: Value) -> Value:
        if isinstance(container, Ref) and self.state[container].kind == loaded_data.KIND:
            return loaded_data.item(self.state, container, key)
        if isinstance(container, Ref):
            name = text_of(key)
            return None if name is None else chosen_by(self.state[container].fields.get(name), key)
        items = items_of(container)
        if isinstance(container, Items) and items and isinstance(key, Const) and isinstance(key.value, int):
            return items[key.value] if -len(items) <= key.value < len(items) else None
        return computed(operator.getitem, [container, key])
