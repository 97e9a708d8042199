"""How a model was saved, from its config.json and the names of its files."""

from __future__ import annotations

import re
from typing import Any, Collection, Literal, Mapping

from preflight.base.errors import InputError
from preflight.model.architecture.shape import Shape
from preflight.model.record import Quantization

_DTYPES = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16"}
_BITS_OF_METHOD = {"fp8": 8, "fbgemm_fp8": 8, "eetq": 8, "mxfp4": 4}
_SENTENCEPIECE_FILES = ("tokenizer.model", "spiece.model", "sentencepiece.bpe.model", "ice_text.model")


def section(config: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    value = config.get(key) or {}
    if not isinstance(value, dict):
        raise InputError(f"{key} in the model's config must be a JSON object, in braces")
    return value


def is_true(value: object) -> bool:
    return str(value).lower() in ("true", "1")


def read_dtype(config: Mapping[str, Any]) -> str | None:
    for part in (config, section(config, "text_config")):
        dtype = part.get("dtype") or part.get("torch_dtype")
        if dtype:
            return _DTYPES.get(str(dtype).replace("torch.", ""))
    return None


def read_quantization(config: Mapping[str, Any]) -> Quantization | None:
    vendor_bits = _whole_number(config, "quantization_bit")
    if vendor_bits:
        return Quantization("vendor", vendor_bits)
    settings = section(config, "quantization_config")
    if not settings:
        return None
    # Early bitsandbytes checkpoints name no method.
    method = str(settings.get("quant_method") or "bitsandbytes").lower()
    if method == "bitsandbytes":
        if is_true(settings.get("load_in_4bit", settings.get("_load_in_4bit"))):
            double_quant = is_true(settings.get("bnb_4bit_use_double_quant"))
            return Quantization(method, 4, double_quant=double_quant, partial=_skips_layers(settings))
        if is_true(settings.get("load_in_8bit", settings.get("_load_in_8bit"))):
            return Quantization(method, 8)
        return None
    bits = _whole_number(settings, "bits") or _BITS_OF_METHOD.get(method)
    return Quantization(method, bits, _whole_number(settings, "group_size"))


def _skips_layers(settings: Mapping[str, Any]) -> bool:
    """Whether a part of a numbered layer is left unquantized, and not only the head."""
    return re.search(r"\.\d+\b", str(settings.get("llm_int8_skip_modules"))) is not None


def config_traits(config: Mapping[str, Any]) -> frozenset[str]:
    traits = set()
    if is_true(config.get("quantization_embeddings")) and _whole_number(config, "quantization_bit"):
        traits.add("quantized-embedding")
    for part in (config, section(config, "text_config")):
        rope = section(part, "rope_scaling")
        if rope.get("rope_type", rope.get("type")) == "llama3":
            traits.add("llama3-rope")
    return frozenset(traits)


def attention_traits(model_type: str, shape: Shape | None) -> frozenset[str]:
    """The traits for attention sizes that early Llama and Mistral classes ignore, so that the weights don't fit."""
    if shape is None or model_type not in ("llama", "mistral"):
        return frozenset()
    found = {
        "llama-grouped-query": model_type == "llama" and shape.kv_heads < shape.heads,
        f"{model_type}-head-size": shape.head_dim != shape.hidden // shape.heads,
    }
    return frozenset(trait for trait, holds in found.items() if holds)


def weight_format(file_names: Collection[str]) -> Literal["safetensors", "bin"] | None:
    """The format that transformers would load: safetensors where there are both."""
    if any(name.startswith("model") and ".safetensors" in name for name in file_names):
        return "safetensors"
    if any(name.startswith("pytorch_model") and ".bin" in name for name in file_names):
        return "bin"
    return None


def tokenizer_format(file_names: Collection[str], traits: Collection[str]) -> str | None:
    if "glm4-code" in traits and "tokenizer.model" in file_names:  # a tiktoken table, despite its name
        return "tiktoken"
    if "tokenizer.json" in file_names:
        return "json"
    if any(name.endswith(".tiktoken") for name in file_names):
        return "tiktoken"
    if any(name in file_names for name in _SENTENCEPIECE_FILES):
        return "sentencepiece"
    if "vocab.json" in file_names or "vocab.txt" in file_names:
        return "vocab"
    return None


def _whole_number(settings: Mapping[str, Any], key: str) -> int | None:
    """A setting as a positive integer, or None.

    Zero and below give None too: GPTQ writes a group size of -1 for "no groups".
    """
    value = settings.get(key) or 0
    try:
        number = int(value)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{key} in the model's config must be a number, not {value!r:.40}") from None
    return number if number > 0 else None
