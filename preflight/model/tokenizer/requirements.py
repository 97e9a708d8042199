"""What a model's tokenizer files ask of the libraries that read them."""

from __future__ import annotations

import os
import re
import zlib
from typing import Any, Mapping

from preflight.base.cache import cached, file_stamp
from preflight.base.errors import InputError

# tokenizer.json can be tens of megabytes. The added tokens and the pipeline come first, and the merges last.
_HEAD_BYTES = 2 * 2**20
_TAIL_BYTES = 256
_LLAMA_CLASSES = ("LlamaTokenizer", "LlamaTokenizerFast")


def json_traits(path: str) -> list[str]:
    key = [file_stamp(path), file_stamp(__file__)]
    return cached(f"tokenizer-{zlib.crc32(os.fsencode(os.path.abspath(path)))}", key, lambda: _read_json_traits(path))


def settings_traits(settings: Mapping[str, Any], has_pieces: bool) -> list[str]:
    """The traits that tokenizer_config.json shows. `has_pieces` says that there is a tokenizer.model beside it."""
    class_name = "" if settings.get("auto_map") else str(settings.get("tokenizer_class"))
    sets_prefix_space = settings.get("add_prefix_space") is not None
    found = {
        "tokenizer-converted": class_name in _LLAMA_CLASSES and sets_prefix_space and has_pieces,
        "tokenizer-class-4.33": class_name.startswith("CodeLlamaTokenizer"),
        "tokenizer-class-5": class_name == "TokenizersBackend",
        "extra-tokens-as-list": isinstance(settings.get("extra_special_tokens"), list),
    }
    return [trait for trait, holds in found.items() if holds]


def _read_json_traits(path: str) -> list[str]:
    try:
        with open(path, "rb") as file:
            head = file.read(_HEAD_BYTES)
            file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            tail = file.read(_TAIL_BYTES)
    except OSError as error:
        raise InputError(f"can't read {path}: {error.strerror}") from None
    # Releases just before 0.19 wrote both keys, and could read such a file back.
    metaspaces = re.findall(rb'"type"\s*:\s*"Metaspace"[^{}]*\}', head)
    found = {
        "metaspace-prepend-scheme": any(b'"add_prefix_space"' not in step for step in metaspaces),
        "merges-as-pairs": re.search(rb'"\s*\]\s*\]\s*\}\s*\}\s*$', tail) is not None,
    }
    return [trait for trait, holds in found.items() if holds]
