"""Finding a model's custom code among its files, and what it shows."""

from __future__ import annotations

import os
import zlib
from typing import Any, Mapping, NamedTuple

from preflight.base.cache import cached, file_stamp
from preflight.base.files import read_small_file
from preflight.base.findings import Skip
from preflight.model.files.checkpoint import is_true, section
from preflight.model.traits import MODELING_TRAITS, TOKENIZER_TRAITS

# ChatGLM-6B registers its language model under the last two only.
_MODEL_ENTRIES = ("AutoModelForCausalLM", "AutoModelForSeq2SeqLM", "AutoModel")
_PARSERS = [os.path.join(os.path.dirname(__file__), name) for name in ("code_traits.py", "code_imports.py")]


class CodeReading(NamedTuple):
    decided: frozenset[str] = frozenset()  # the traits that the files showed to be either present or absent
    present: frozenset[str] = frozenset()
    imports: frozenset[str] = frozenset()
    helper_packages: frozenset[str] = frozenset()
    skipped: tuple[Skip, ...] = ()


def read_modeling_code(folder: str, config: Mapping[str, Any]) -> CodeReading:
    auto_map = section(config, "auto_map")
    reference = next((auto_map[entry] for entry in _MODEL_ENTRIES if entry in auto_map), None)
    reading = _read_class(folder, reference, MODELING_TRAITS)
    if is_true(config.get("tie_word_embeddings", True)):  # a tied head stays on the labels' GPU
        return reading._replace(present=reading.present - {"labels-not-moved"})
    return reading


def read_tokenizer_code(folder: str, settings: Mapping[str, Any]) -> CodeReading:
    auto_map = settings.get("auto_map")
    # A pair of the slow and the fast class, which early releases wrote without the key.
    pair = auto_map.get("AutoTokenizer") if isinstance(auto_map, dict) else auto_map
    if not isinstance(pair, list) or not pair:
        return CodeReading()
    return _read_class(folder, pair[-1] or pair[0], TOKENIZER_TRAITS)


def _read_class(folder: str, reference: object, traits: frozenset[str]) -> CodeReading:
    """What the code of a class shows, with the modules beside it that it imports.

    A reference is `module.Class`; `owner/name--module.Class` points into another repository.
    """
    module, _, class_name = str(reference).rpartition(".")
    if not _is_in(folder, module):
        return CodeReading()
    modules = [module]
    found: dict[str, set[str]] = {"traits": set(), "imports": set(), "helpers": set()}
    for name in modules:
        try:
            facts = _read_module(folder, name, class_name)
        except (SyntaxError, ValueError, RecursionError) as error:
            return CodeReading(skipped=(Skip("model-code", f"{name}.py can't be parsed: {error}"),))
        for kind, names in found.items():
            names.update(facts[kind])
        modules.extend(other for other in facts["siblings"] if other not in modules and _is_in(folder, other))
    return CodeReading(traits, traits & found["traits"], frozenset(found["imports"]), frozenset(found["helpers"]))


def _is_in(folder: str, module: str) -> bool:
    return module.isidentifier() and os.path.isfile(os.path.join(folder, f"{module}.py"))


def _read_module(folder: str, module: str, class_name: str) -> dict[str, list[str]]:
    source = read_small_file(os.path.join(folder, f"{module}.py"))

    def parse() -> dict[str, list[str]]:
        from preflight.model.code import code_imports, code_traits

        tree = code_traits.parse(source)
        return {
            "traits": code_traits.traits_of(tree, class_name) + code_imports.import_traits(tree),
            "imports": code_imports.transformers_imports(tree),
            "helpers": code_imports.helper_packages(tree),
            "siblings": code_imports.sibling_modules(tree),
        }

    key = [len(source), zlib.crc32(source), [file_stamp(parser) for parser in _PARSERS]]
    return cached(f"model-code-{zlib.crc32(os.fsencode(f'{module}.{class_name}'))}", key, parse)
