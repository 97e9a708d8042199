"""The vision towers that are loaded along with a text model."""

from __future__ import annotations

from typing import NamedTuple


class Tower(NamedTuple):
    attention: tuple[str, ...]  # (q, k, v, out) or (fused qkv, out)
    mlp: tuple[str, ...]  # (gate, up, down) or (up, down)
    merger: tuple[str, ...] = ()  # the two linear layers that lead merged patches into the text model
    norm_bias: bool = True


_QWEN_ATTENTION = ("attn.qkv", "attn.proj")
_QWEN_MERGER = ("merger.mlp.0", "merger.mlp.2")

SIGLIP = Tower(tuple(f"self_attn.{name}_proj" for name in ("q", "k", "v", "out")), ("mlp.fc1", "mlp.fc2"))
QWEN2 = Tower(_QWEN_ATTENTION, ("mlp.fc1", "mlp.fc2"), _QWEN_MERGER)
QWEN2_5 = Tower(_QWEN_ATTENTION, ("mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"), _QWEN_MERGER, norm_bias=False)
QWEN3 = Tower(_QWEN_ATTENTION, ("mlp.linear_fc1", "mlp.linear_fc2"), ("merger.linear_fc1", "merger.linear_fc2"))
