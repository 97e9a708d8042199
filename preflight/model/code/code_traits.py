"""The traits of a model's custom code, from its syntax tree. The code is never run."""

from __future__ import annotations

import ast
import warnings
from typing import Iterator, Sequence

_SPECIAL_TOKENS = ("unk_token", "pad_token", "eos_token", "bos_token")
_CACHE_MEMBERS = {
    "get_max_length": "cache-get-max-length",
    "seen_tokens": "cache-seen-tokens",
    "get_usable_length": "cache-get-usable-length",
    "from_legacy_cache": "cache-from-legacy",
}
_DTYPE_NAMES = {"float", "float16", "float32", "float64", "bfloat16", "half", "double", "long", "int32", "int64"}


def parse(source: bytes) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of the code's own style, such as a bad escape in a string
        return ast.parse(source)


def traits_of(module: ast.Module, class_name: str) -> list[str]:
    """The traits of a model or tokenizer class. `labels-not-moved` holds only if the head is untied as well."""
    classes = {node.name: node for node in module.body if isinstance(node, ast.ClassDef)}
    if class_name not in classes:
        return _cache_traits(module)
    methods = _methods(class_name, classes)
    found = {
        "nested-head": _head_is_nested(methods, classes),
        "labels-not-moved": _leaves_labels(methods.get("forward")),
        "old-checkpointing-hook": "value" in _parameters(methods.get("_set_gradient_checkpointing")),
        "checkpointing-stub": _is_stub(methods.get("gradient_checkpointing_enable")),
        "calls-sdpa": _calls_sdpa(module),
        "tokenizer-init-order": _builds_vocabulary_late(methods.get("__init__"), classes, module)
        or ("PreTrainedTokenizer" in _class_and_bases(class_name, classes) and _reads_vocabulary_early(methods)),
        "tokenizer-pad-signature": _rejects_padding_side(methods.get("_pad")),
        "tokenizer-needs-4.34": class_name == "ChatGLM4Tokenizer",
        "tokenizer-reload": any(_is_read_only(methods.get(token)) for token in _SPECIAL_TOKENS),
    }
    return [trait for trait, holds in found.items() if holds] + _cache_traits(module)


def _cache_traits(module: ast.Module) -> list[str]:
    """The traits for the cache members that the code needs.

    Code that defines a member itself, asks for it by name or wraps it in a `try` works without it.
    """
    used: set[str] = set()
    handled: set[str] = set()
    for node in ast.walk(module):
        if isinstance(node, ast.Attribute):
            (used if isinstance(node.ctx, ast.Load) else handled).add(node.attr)
        elif isinstance(node, ast.FunctionDef):
            handled.add(node.name)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            handled.add(node.value)
        elif isinstance(node, ast.Try):
            handled |= _names(node)
    return [trait for member, trait in _CACHE_MEMBERS.items() if member in used and member not in handled]


def _class_and_bases(name: str, classes: dict[str, ast.ClassDef]) -> list[str]:
    """A class and its bases, nearest first, as far as this file names them."""
    class_names = [name]
    for ancestor in class_names:
        bases = classes[ancestor].bases if ancestor in classes else []
        class_names.extend(base for base in map(_last_name, bases) if base not in class_names)
    return class_names


def _methods(name: str, classes: dict[str, ast.ClassDef]) -> dict[str, ast.FunctionDef]:
    methods = {}
    for ancestor in reversed(_class_and_bases(name, classes)):
        if ancestor in classes:
            methods.update({node.name: node for node in classes[ancestor].body if isinstance(node, ast.FunctionDef)})
    return methods


def _last_name(node: ast.AST) -> str:
    """The last part of a dotted name: `Linear` for both `Linear` and `nn.Linear`."""
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""


def _names(node: ast.AST) -> set[str]:
    return {_last_name(child) for child in ast.walk(node)}


def _calls(node: ast.AST) -> Iterator[ast.Call]:
    return (child for child in ast.walk(node) if isinstance(child, ast.Call))


def _parameters(method: ast.FunctionDef | None) -> list[str]:
    return [parameter.arg for parameter in method.args.args + method.args.kwonlyargs] if method else []


def _attributes_built(constructor: ast.FunctionDef) -> list[ast.Call]:
    """The right-hand sides of `self.x = f(...)`, in the order written."""
    calls = []
    for node in ast.walk(constructor):
        if isinstance(node, (ast.Assign, ast.AnnAssign)) and isinstance(node.value, ast.Call):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            if isinstance(target, ast.Attribute) and _last_name(target.value) == "self":
                calls.append(node.value)
    return sorted(calls, key=lambda call: call.lineno)


def _head_is_nested(methods: dict[str, ast.FunctionDef], classes: dict[str, ast.ClassDef]) -> bool:
    """Whether the class predicts labels, yet the last child that it builds is the whole backbone."""
    if "__init__" not in methods or "labels" not in _parameters(methods.get("forward")):
        return False
    children = [call for call in _attributes_built(methods["__init__"]) if any(n[:1].isupper() for n in _names(call))]
    return bool(children) and "PreTrainedModel" in _class_and_bases(_last_name(children[-1].func), classes)


def _leaves_labels(forward: ast.FunctionDef | None) -> bool:
    if forward is None or "labels" not in _parameters(forward):
        return False
    computes_loss = bool(_names(forward) & {"CrossEntropyLoss", "cross_entropy"})
    return computes_loss and not any(_moves_labels_or_logits(call) for call in _calls(forward))


def _moves_labels_or_logits(call: ast.Call) -> bool:
    if not isinstance(call.func, ast.Attribute) or call.func.attr not in ("to", "cuda", "cpu"):
        return False
    if not any("label" in name or "logits" in name for name in _names(call.func.value)):
        return False
    targets = call.args[:1] + [keyword.value for keyword in call.keywords if keyword.arg == "device"]
    return call.func.attr != "to" or any(not _is_dtype(target) for target in targets)


def _is_dtype(node: ast.AST) -> bool:
    name = _last_name(node)
    return name.endswith("dtype") or name in _DTYPE_NAMES


def _is_stub(method: ast.FunctionDef | None) -> bool:
    """Whether the method sets nothing, and calls nothing but the error that it may raise."""
    if method is None:
        return False
    nodes = list(ast.walk(method))
    raised = {call for node in nodes if isinstance(node, ast.Raise) for call in _calls(node)}
    return not any(isinstance(node, (ast.Assign, ast.Call)) and node not in raised for node in nodes)


def _calls_sdpa(module: ast.Module) -> bool:
    """Whether the code calls SDPA whatever `attn_implementation` says.

    A class with Sdpa in its name doesn't count: it is one of several that this setting chooses among.
    """
    unconditional = (node for node in module.body if "sdpa" not in getattr(node, "name", "").lower())
    called = (_last_name(call.func) for node in unconditional for call in _calls(node))
    return "scaled_dot_product_attention" in called


def _builds_vocabulary_late(
    constructor: ast.FunctionDef | None, classes: dict[str, ast.ClassDef], module: ast.Module
) -> bool:
    if constructor is None or "SentencePieceProcessor" not in _names(module):
        return False
    builders = {"SentencePieceProcessor", *classes}
    built = [call.lineno for call in _attributes_built(constructor) if _last_name(call.func) in builders]
    base_calls = [call.lineno for call in _calls(constructor) if _last_name(call.func) == "__init__"]
    return bool(built and base_calls) and min(base_calls) < min(built)


def _reads_vocabulary_early(methods: dict[str, ast.FunctionDef]) -> bool:
    """Whether `get_vocab`, which the base constructor calls, reads an attribute that is set only after that call."""
    if "__init__" not in methods or "get_vocab" not in methods:
        return False
    if "_add_tokens" in methods:  # it is the base's own that calls `get_vocab`; Qwen's doesn't
        return False
    base_calls = [call for call in _calls(methods["__init__"]) if _last_name(call.func) == "__init__"]
    if not base_calls:
        return False
    readers = _reached_from([methods["get_vocab"]], methods)
    is_guarded = (isinstance(node, (ast.If, ast.IfExp, ast.Try)) for reader in readers for node in ast.walk(reader))
    if any(is_guarded):
        return False
    statements = methods["__init__"].body
    before = _reached_from([each for each in statements if each.lineno <= base_calls[0].lineno], methods)
    after = [each for each in statements if each.lineno > base_calls[0].lineno]
    return bool(_own_attributes(readers, ast.Load) & _own_attributes(after, ast.Store) - _own_attributes(before))


def _own_attributes(code: Sequence[ast.AST], use: type = ast.expr_context) -> set[str]:
    attributes = (node for part in code for node in ast.walk(part) if isinstance(node, ast.Attribute))
    return {node.attr for node in attributes if _last_name(node.value) == "self" and isinstance(node.ctx, use)}


def _reached_from(code: Sequence[ast.AST], methods: dict[str, ast.FunctionDef]) -> list[ast.AST]:
    """The code, and the methods and properties of its class that it uses."""
    reached = list(code)
    for part in reached:
        reached.extend(
            [methods[name] for name in _own_attributes([part]) & set(methods) if methods[name] not in reached]
        )
    return reached


def _rejects_padding_side(pad: ast.FunctionDef | None) -> bool:
    return pad is not None and pad.args.kwarg is None and "padding_side" not in _parameters(pad)


def _is_read_only(method: ast.FunctionDef | None) -> bool:
    """Whether this is a property without a setter.

    A setter comes after its getter under the same name, so the getter is last only when it is alone.
    """
    return method is not None and "property" in map(_last_name, method.decorator_list)
