"""The configs of models that read a text both ways: BERT, RoBERTa, DistilBERT, DeBERTa-v3 and ModernBERT."""

from __future__ import annotations

from typing import Any, Mapping

Config = Mapping[str, Any]

# Their names for what other configs call otherwise.
_USUAL_NAMES = {
    "n_layers": "num_hidden_layers",
    "dim": "hidden_size",
    "n_heads": "num_attention_heads",
    "hidden_dim": "intermediate_size",
    "hidden_dropout_prob": "dropout",
    "attention_probs_dropout_prob": "attention_dropout",
    "local_attention": "sliding_window",
    "global_attn_every_n_layers": "sliding_window_pattern",
}


def in_usual_names(config: Config) -> Config:
    return {**config, **{usual: config[own] for own, usual in _USUAL_NAMES.items() if own in config}}


def is_modelled(config: Config) -> bool:
    """Whether the config asks for its family's usual layers, in transformers' own code."""
    if config.get("is_decoder") or config.get("auto_map") or config.get("mlp_dropout"):
        return False
    if config.get("model_type") != "deberta-v2":
        return config.get("position_embedding_type", "absolute") in ("absolute", "sans_pos")
    terms = str(config.get("pos_att_type"))
    is_as_v3 = config.get("relative_attention") and config.get("share_att_key") and "c2p" in terms and "p2c" in terms
    has_more = config.get("position_biased_input", True) or config.get("conv_kernel_size")
    buckets = config.get("position_buckets")
    is_whole_width = config.get("embedding_size") in (None, config.get("hidden_size"))
    return bool(is_as_v3 and not has_more and is_whole_width and type(buckets) is int and buckets > 0)
