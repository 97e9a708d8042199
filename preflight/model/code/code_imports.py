"""What a model's custom code imports, from its syntax tree."""

from __future__ import annotations

import ast
from typing import Iterator, Union

Import = Union[ast.Import, ast.ImportFrom]

# An import's name doesn't tell which distribution provides it, so only these are judged.
_DISTRIBUTIONS = {
    "causal_conv1d": "causal-conv1d",
    "cpm_kernels": "cpm-kernels",
    "einops": "einops",
    "flash_attn": "flash-attn",
    "icetk": "icetk",
    "jieba": "jieba",
    "mamba_ssm": "mamba-ssm",
    "sentencepiece": "sentencepiece",
    "tiktoken": "tiktoken",
    "timm": "timm",
    "torchvision": "torchvision",
    "transformers_stream_generator": "transformers-stream-generator",
    "xformers": "xformers",
}


def transformers_imports(module: ast.Module) -> list[str]:
    """The names imported from transformers, as `module:name`. Only top-level imports count, since they always run."""
    statements = (node for node in module.body if isinstance(node, ast.ImportFrom))
    own = (node for node in statements if _packages(node) == ["transformers"])
    return [f"{node.module}:{alias.name}" for node in own for alias in node.names if alias.name != "*"]


def sibling_modules(module: ast.Module) -> list[str]:
    return [node.module for node in module.body if isinstance(node, ast.ImportFrom) and node.level == 1 and node.module]


def helper_packages(module: ast.Module) -> list[str]:
    """The well-known distributions that the code needs.

    transformers refuses a file if any import outside a `try` is missing, even in a function that is never called.
    """
    packages = {package for node in _checked(module, skip_tests=True) for package in _packages(node)}
    return sorted(_DISTRIBUTIONS[package] for package in packages if package in _DISTRIBUTIONS)


def import_traits(module: ast.Module) -> list[str]:
    helpers = helper_packages(module)
    outside_try = {package for node in _checked(module, skip_tests=False) for package in _packages(node)}
    found = {
        "flash-attn-import": "flash_attn" in outside_try and "flash-attn" not in helpers,
        "stream-generator": "transformers-stream-generator" in helpers,
    }
    return [trait for trait, holds in found.items() if holds]


def _checked(node: ast.AST, skip_tests: bool) -> Iterator[Import]:
    if isinstance(node, (ast.Import, ast.ImportFrom)):
        yield node
    elif not isinstance(node, ast.Try) and not (skip_tests and _tests_availability(node)):
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, ast.expr):
                yield from _checked(child, skip_tests)


def _tests_availability(node: ast.AST) -> bool:
    if not isinstance(node, ast.If):
        return False
    names = (child.id for child in ast.walk(node.test) if isinstance(child, ast.Name))
    return any(name.startswith("is_") and name.endswith("available") for name in names)


def _packages(node: Import) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name.partition(".")[0] for alias in node.names]
    return [node.module.partition(".")[0]] if node.module and not node.level else []
