"""A tokenizer's size and special tokens, as transformers would have them once it is loaded."""

from __future__ import annotations

import os
import zlib
from typing import Any, Collection, Mapping

from preflight.base.cache import cached, file_stamp
from preflight.base.files import read_json_object
from preflight.model.files.checkpoint import section
from preflight.model.files.damage import placeholder_fault, read_part
from preflight.model.files.safetensors import DamagedFileError
from preflight.model.record import Fault, Model, Tokenizer
from preflight.model.tokenizer.token_tables import TokenTable, checked_ids, read_table

_TABLES = ("tokenizer.json", "tokenizer.model", "spiece.model", "vocab.json")  # the first that exists is loaded
_OTHER_FILES = ("ice_text.model", "sentencepiece.bpe.model", "qwen.tiktoken", "merges.txt", "vocab.txt")
_SPECIAL_TOKENS = "special_tokens_map.json"
_ADDED_TOKENS = "added_tokens.json"
_TEMPLATE_FILES = ("chat_template.jinja", "chat_template.json")
# In the order in which transformers appends those that the vocabulary lacks.
_ROLES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
# Other classes, such as Qwen2's and Gemma's, have a pad token by default.
_CLASSES_WITHOUT_PAD = ("Llama", "CodeLlama", "GPT2", "PreTrainedTokenizer", "TokenizersBackend")
_TYPES_WITHOUT_PAD = ("llama", "mistral", "gpt2")
_PIECES_START = b"\n"  # a tiktoken table may be called tokenizer.model too
_READERS = [__file__, os.path.join(os.path.dirname(__file__), "token_tables.py")]


def read_tokenizer(
    model: Model, folder: str, file_names: Collection[str], settings: Mapping[str, Any]
) -> Tokenizer | None:
    """What the tokenizer's files show, or None if there are none.

    Most files of a hub repository are listed but not downloaded.
    """
    own_files = [name for name in (*_TABLES, *_OTHER_FILES, _SPECIAL_TOKENS, _ADDED_TOKENS) if name in file_names]
    if not own_files and not settings:
        return None
    if model.found_in == "hub":
        has_pad_token = True if _text(settings.get("pad_token")) else None
        return Tokenizer(has_pad_token=has_pad_token, has_chat_template=_has_template(settings, file_names))
    paths = [os.path.join(folder, name) for name in (*own_files, "tokenizer_config.json")]
    key = [model.model_type, paths, list(map(file_stamp, paths + _READERS))]
    name = f"vocabulary-{zlib.crc32(os.fsencode(os.path.abspath(folder)))}"
    *fields, faults = cached(name, key, lambda: _read(model, folder, own_files, settings))
    tokenizer = Tokenizer._make([*fields, tuple(Fault(*fault) for fault in faults)])
    has_template = _has_template(settings, file_names)
    if model.found_in != "folder" and not (settings and tokenizer.size):  # the rest may not be downloaded yet
        return tokenizer._replace(has_pad_token=tokenizer.has_pad_token or None, has_chat_template=has_template or None)
    return tokenizer._replace(has_chat_template=has_template)


def _read(model: Model, folder: str, own_files: list[str], settings: Mapping[str, Any]) -> Tokenizer:
    is_custom = bool(settings.get("auto_map"))
    tables = [name for name in own_files if name in _TABLES + _OTHER_FILES]
    # Custom code opens a vocabulary file of its own, and a built-in class only tokenizer.json if that is there.
    loaded = [name for name in tables if (name == "tokenizer.json") != is_custom] or tables
    found = (placeholder_fault(os.path.join(folder, name)) for name in tables)
    faults = [fault._replace(certain=fault.file in loaded) for fault in found if fault]
    table = None
    if tables and not is_custom and not any(fault.certain for fault in faults):
        try:
            table = _table(os.path.join(folder, tables[0]))
        except DamagedFileError as error:
            faults.append(Fault("damaged", tables[0], str(error)))

    roles = _special_tokens(_optional(folder, _SPECIAL_TOKENS, own_files), settings)
    if table and table.pad_token:
        roles.setdefault("pad_token", table.pad_token)
    has_pad_token = True if "pad_token" in roles else False if _has_no_default_pad_token(model, settings) else None
    if table is None:
        return Tokenizer(has_pad_token=has_pad_token, faults=tuple(faults))
    ids = _all_ids(table, _optional(folder, _ADDED_TOKENS, own_files), settings, roles)
    placeholder = _text(settings.get("image_token"))
    return Tokenizer(
        size=max(ids.values(), default=-1) + 1,
        text_size=max((number for token, number in ids.items() if token != placeholder), default=-1) + 1,
        pad_id=ids[roles["pad_token"]] if "pad_token" in roles else None,
        end_id=ids[roles["eos_token"]] if "eos_token" in roles else None,
        has_pad_token=has_pad_token,
        faults=tuple(faults),
    )


def _table(path: str) -> TokenTable | None:
    if os.path.basename(path) not in _TABLES or (path.endswith(".model") and read_part(path, 1) != _PIECES_START):
        return None
    return read_table(path)


def _optional(folder: str, file_name: str, own_files: Collection[str]) -> Mapping[str, Any]:
    return read_json_object(os.path.join(folder, file_name)) if file_name in own_files else {}


def _special_tokens(special_map: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, str]:
    """The special tokens, by role.

    The older file overrides tokenizer_config.json, unless that has the newer list of added tokens.
    """
    sources = (special_map, settings) if "added_tokens_decoder" in settings else (settings, special_map)
    return {role: text for source in sources for role in _ROLES for text in [_text(source.get(role))] if text}


def _all_ids(
    table: TokenTable, added_file: Mapping[str, Any], settings: Mapping[str, Any], roles: Mapping[str, str]
) -> dict[str, int]:
    """The id of every token, added and special ones included.

    A token that the vocabulary lacks gets the next id, whatever number its file gives it.
    """
    decoder = section(settings, "added_tokens_decoder")
    listed = {_text(token): int(number[:9]) for number, token in decoder.items() if number.isdecimal()}
    added = {**table.added, **(listed if "added_tokens_decoder" in settings else checked_ids(added_file))}
    ids = table.ids
    for token in [*sorted(added, key=added.__getitem__), *(roles[role] for role in _ROLES if role in roles)]:
        if token:
            ids.setdefault(token, len(ids))
    return ids


def _has_no_default_pad_token(model: Model, settings: Mapping[str, Any]) -> bool:
    if settings.get("auto_map"):
        return False
    if settings.get("tokenizer_class"):
        return str(settings["tokenizer_class"]).startswith(_CLASSES_WITHOUT_PAD)
    return model.model_type in _TYPES_WITHOUT_PAD


def _has_template(settings: Mapping[str, Any], file_names: Collection[str]) -> bool | None:
    if settings.get("chat_template") or any(name in file_names for name in _TEMPLATE_FILES):
        return True
    return None if settings.get("auto_map") else False  # custom code may bring its own


def _text(token: object) -> str:
    """A token's text. It is saved as a string, or as an object that holds the string."""
    content = token.get("content") if isinstance(token, dict) else token
    return content if isinstance(content, str) else ""
