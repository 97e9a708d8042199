"""Making a config.json shallower or narrower. Plain dictionaries, so it suits architectures that nobody has seen."""

from __future__ import annotations

import copy
from collections import Counter
from typing import Any, Dict, Hashable, Sequence

Config = Dict[str, Any]

_DEPTHS = (
    *("num_hidden_layers", "num_layers", "n_layer", "n_layers"),
    *("num_decoder_layers", "decoder_layers", "encoder_layers"),
)
_WIDTHS = ("hidden_size", "n_embd", "n_embed", "d_model")
_HEADS = ("num_attention_heads", "n_head", "n_heads", "num_heads", "encoder_attention_heads", "decoder_attention_heads")
_KV_HEADS = ("num_key_value_heads", "multi_query_group_num", "num_kv_heads", "n_head_kv")
_HEAD_SIZES = ("head_dim", "d_kv", "v_head_dim")
_MLPS = (
    *("intermediate_size", "ffn_hidden_size", "ffn_dim", "inner_hidden_size", "n_inner", "d_ff"),
    *("encoder_ffn_dim", "decoder_ffn_dim", "moe_intermediate_size", "shared_expert_intermediate_size"),
)
_VOCABULARIES = ("vocab_size", "padded_vocab_size")
SIZE_KEYS = (*_DEPTHS, *_WIDTHS, *_HEADS, *_KV_HEADS, *_HEAD_SIZES, *_MLPS, *_VOCABULARIES)

_TEXT_SECTIONS = ("text_config", "llm_config", "language_config", "thinker_config")
_FEWEST_LAYERS = 2  # the first layer passes no gradient back, so alone it stands for no other
_LONGEST_PERIOD = 8
_UNIT = 64  # bitsandbytes quantizes in blocks of this size
_SMALL_VOCABULARY = 1024


def text_part(config: Config) -> Config:
    part = config.get("text_config")
    return part if isinstance(part, dict) else config


def text_path(config: Config) -> tuple[str, ...]:
    """Return the keys that lead to the language model's section, at any depth. They are none for a text model."""
    key = next((key for key in _TEXT_SECTIONS if isinstance(config.get(key), dict)), None)
    return (key, *text_path(config[key])) if key else ()


def text_section(config: Config) -> Config:
    for key in text_path(config):
        config = config[key]
    return config


def depth_of(config: Config) -> int:
    """Return the number of layers, or zero if the config doesn't say."""
    return _first(text_part(config), _DEPTHS)


def settings_by_layer(config: Config) -> list[tuple[str, ...]]:
    """Return what the config's per-layer lists, such as `layer_types`, say of each layer."""
    depth = depth_of(config)
    lists = [value for key, value in text_part(config).items() if _is_per_layer(key, value, depth)]
    kinds = [value for value in lists if len(set(map(str, value))) <= _LONGEST_PERIOD]
    return [tuple(str(value[layer]) for value in kinds) for layer in range(depth)]


def two_depths(kinds: Sequence[Hashable], fewest: int = 0, between: int = 2) -> tuple[int, int]:
    """Return two numbers of layers to try.

    The first is the fewest leading layers that hold every kind. The second adds layers mixed like all the rest.
    """
    depth = len(kinds)
    first = min(max([_FEWEST_LAYERS, fewest, *(kinds.index(kind) + 1 for kind in set(kinds))]), depth)
    rest = Counter(kinds[first:])

    def mismatch(second: int) -> float:
        added = Counter(kinds[first:second])
        return round(sum(abs(added[kind] / (second - first) - rest[kind] / (depth - first)) for kind in rest), 1)

    return first, min(range(first + between, min(first + _LONGEST_PERIOD, depth) + 1), key=mismatch, default=depth)


def cut(config: Config, layers: int) -> Config:
    """Return a copy of the config with this many layers. An encoder and its decoder are cut in proportion."""
    config, depth = copy.deepcopy(config), depth_of(config)
    part = text_part(config)
    others = {key: part[key] for key in _DEPTHS if _is_count(part.get(key)) and part[key] != depth}
    cut_section(part, depth, layers)
    part.update({key: -(-value * layers // depth) for key, value in others.items() if depth})
    return config


def cut_section(part: Config, depth: int, layers: int) -> None:
    """Cut each stack of `depth` layers in this section, and the lists that go with them."""
    for key, value in part.items() if layers != depth else ():
        if key in _DEPTHS and value == depth:
            part[key] = layers
        elif _is_per_layer(key, value, depth):
            part[key] = value[:layers]
        elif isinstance(value, list) and ("layer" in key or "idx" in key) and all(type(one) is int for one in value):
            part[key] = [index for index in value if index < layers] if "vision" not in key else value


def narrowed(config: Config, heads: int) -> Config:
    """Return a narrower copy of the config, with at most this many heads.

    Heads keep their size, which rotary settings and kernels depend on.
    """
    config = copy.deepcopy(config)
    part = text_part(config)
    width, real_heads = _first(part, _WIDTHS), _first(part, _HEADS)
    if real_heads > heads and width:
        is_free = _first(part, _HEAD_SIZES) not in (0, width // real_heads)
        small_width = heads * (_UNIT if is_free else width // real_heads)
        _lower(part, _WIDTHS, small_width)
        _lower(part, ("word_embed_proj_dim",), small_width * part.get("word_embed_proj_dim", 0) // width)
        for key in _KV_HEADS:
            _lower(part, (key,), heads if part.get(key) == real_heads else heads // 2)
        _lower(part, _HEADS, heads)
    _lower(part, _MLPS, heads * _UNIT)
    _lower(part, _VOCABULARIES, _SMALL_VOCABULARY)
    for section in [config, *(value for value in config.values() if isinstance(value, dict))]:
        _fold_token_ids(section)
        if section is not part and section is not config:  # a vision or audio tower
            _lower(section, (*_DEPTHS, "depth"), 1)
    return config


def _fold_token_ids(section: Config) -> None:
    for key, value in section.items():
        if key.endswith("_token_id") and key.startswith(("pad", "bos", "eos", "decoder", "mask", "gmask", "forced")):
            if isinstance(value, list):
                section[key] = [token % _SMALL_VOCABULARY for token in value]
            elif _is_count(value):
                section[key] = value % _SMALL_VOCABULARY


def _is_per_layer(key: str, value: object, depth: int) -> bool:
    is_sequence = isinstance(value, list) or (isinstance(value, str) and "pattern" in key)
    is_other = key == "architectures" or "token" in key
    return is_sequence and not is_other and len(value) == depth  # type: ignore[arg-type]


def _is_count(value: object) -> bool:
    return type(value) is int and value > 0


def _first(part: Config, keys: Sequence[str]) -> int:
    return next((int(part[key]) for key in keys if _is_count(part.get(key))), 0)


def _lower(part: Config, keys: Sequence[str], most: int) -> None:
    part.update({key: min(part[key], most) for key in keys if _is_count(part.get(key))})
