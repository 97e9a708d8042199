"""The traits that a model can have. Matrix entries and the catalogue use these names."""

TRAITS = {
    "nested-head": "The output head sits inside the model's last top-level child.",
    "labels-not-moved": "The loss is computed without moving the labels to the logits' device, and the head is untied.",
    "tokenizer-init-order": "The tokenizer calls its base constructor before its SentencePiece object exists.",
    "tokenizer-pad-signature": "The tokenizer's `_pad` has no `padding_side` parameter.",
    "tokenizer-needs-4.34": "The GLM-4 tokenizer, which fails before transformers 4.34.",
    "tokenizer-reload": "A saved copy of the tokenizer can't be loaded again.",
    "old-checkpointing-hook": "The code defines the old `_set_gradient_checkpointing`.",
    "checkpointing-stub": "`gradient_checkpointing_enable` is a stub, so checkpointing silently stays off.",
    "calls-sdpa": "The code calls `scaled_dot_product_attention` itself whenever torch has it.",
    "cache-get-max-length": "The code calls the cache's `get_max_length`, which matters only in `generate`.",
    "cache-seen-tokens": "The code reads the cache's `seen_tokens`, which matters only in `generate`.",
    "cache-get-usable-length": "The code calls the cache's `get_usable_length`, in any forward pass with `use_cache`.",
    "cache-from-legacy": "The code calls `from_legacy_cache`, in any forward pass with `use_cache`.",
    "flash-attn-import": "The code imports flash_attn under an `is_..._available()` test, with no `try`.",
    "stream-generator": "The code imports transformers_stream_generator, with no `try`.",
    "chatglm-code": "The custom code of any ChatGLM generation.",
    "chatglm1-code": "The custom code of ChatGLM-6B.",
    "chatglm2-code": "The custom code of ChatGLM2.",
    "chatglm3-code": "The custom code of ChatGLM3.",
    "glm4-code": "The custom code of GLM-4.",
    "quantized-embedding": "The embedding is quantized too, as in the `-qe` checkpoints.",
    "llama3-rope": "`rope_scaling` has the form that needs transformers 4.43.",
    "llama-grouped-query": "A Llama with fewer key-value heads than heads, which needs transformers 4.31.",
    "llama-head-size": "A Llama whose `head_dim` isn't its width over its heads, which needs transformers 4.45.",
    "mistral-head-size": "A Mistral whose `head_dim` isn't its width over its heads, which needs transformers 4.43.",
    "merges-as-pairs": "tokenizer.json lists its merges as pairs, which needs tokenizers 0.20.",
    "metaspace-prepend-scheme": "tokenizer.json has a Metaspace step in the form that needs tokenizers 0.19.",
    "tokenizer-converted": "A Llama tokenizer that sets `add_prefix_space`, so that tokenizer.json is ignored.",
    "tokenizer-class-4.33": "The tokenizer's class is `CodeLlamaTokenizer`, which needs transformers 4.33.",
    "tokenizer-class-5": "The tokenizer's class is `TokenizersBackend`, which needs transformers 5.",
    "extra-tokens-as-list": "`extra_special_tokens` is a list, as transformers 5 saves it.",
}

# Which of a model's files shows a trait. The rest come from config.json.
MODELING_TRAITS = frozenset(
    {"nested-head", "labels-not-moved", "old-checkpointing-hook", "checkpointing-stub", "calls-sdpa"}
    | {"cache-get-max-length", "cache-seen-tokens", "cache-get-usable-length", "cache-from-legacy"}
    | {"flash-attn-import", "stream-generator"}
)
TOKENIZER_TRAITS = frozenset(
    {"tokenizer-init-order", "tokenizer-pad-signature", "tokenizer-needs-4.34", "tokenizer-reload"}
)
TOKENIZER_JSON_TRAITS = frozenset({"merges-as-pairs", "metaspace-prepend-scheme"})
TOKENIZER_SETTINGS_TRAITS = frozenset(
    {"tokenizer-converted", "tokenizer-class-4.33", "tokenizer-class-5", "extra-tokens-as-list"}
)
