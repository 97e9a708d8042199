"""What is known of a model's custom code when its files can't be seen."""

from __future__ import annotations

from typing import Any, Mapping, NamedTuple

from preflight.model.files.checkpoint import read_quantization


class KnownCode(NamedTuple):
    traits: tuple[str, ...] = ()
    revision_traits: tuple[str, ...] = ()
    helper_packages: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()


_CHATGLM1 = KnownCode(
    ("chatglm-code", "chatglm1-code", "old-checkpointing-hook", "tokenizer-init-order", "tokenizer-pad-signature"),
    helper_packages=("sentencepiece",),
    sources=("https://github.com/greensheng/chatglm-6b",),
)
_SINCE_CHATGLM2 = ("chatglm-code", "nested-head", "labels-not-moved")
_CHATGLM2 = KnownCode(
    (
        *_SINCE_CHATGLM2,
        "chatglm2-code",
        "calls-sdpa",
        "old-checkpointing-hook",
        "tokenizer-pad-signature",
        "tokenizer-reload",
    ),
    revision_traits=("tokenizer-init-order",),
    helper_packages=("sentencepiece",),
    sources=("https://github.com/syjjhl/chatglm2-6b",),
)
_CHATGLM3 = KnownCode(
    (*_SINCE_CHATGLM2, "chatglm3-code", "calls-sdpa", "tokenizer-pad-signature"),
    revision_traits=("old-checkpointing-hook", "checkpointing-stub", "tokenizer-reload"),
    helper_packages=("sentencepiece",),
    sources=("https://github.com/czk1997/chatglm3-copy", "https://github.com/zai-org/ChatGLM3/issues/1057"),
)
_GLM4 = KnownCode(
    (*_SINCE_CHATGLM2, "glm4-code", "tokenizer-needs-4.34"),
    revision_traits=("calls-sdpa", "checkpointing-stub", "tokenizer-pad-signature"),
    helper_packages=("tiktoken",),
    sources=("https://github.com/datawhalechina/self-llm/issues/217", "https://github.com/zai-org/GLM-4/issues/472"),
)
_MPT = KnownCode(("nested-head",), sources=("https://github.com/huggingface/transformers/pull/25105",))

_CHATGLM2_AND_3_VOCAB = 65024
_CHATGLM2_POSITIONS = 32768


def known_code(config: Mapping[str, Any], name: str) -> KnownCode:
    if config.get("model_type") == "chatglm":
        return _chatglm_generation(config, name)
    if config.get("model_type") == "mpt" and config.get("auto_map"):
        return _MPT
    return KnownCode()


def kernel_packages(config: Mapping[str, Any]) -> frozenset[str]:
    """The packages that ChatGLM's packed layers need. It imports them in a `try`, and then fails without them."""
    quantization = read_quantization(config)
    is_packed = config.get("model_type") == "chatglm" and quantization is not None and quantization.method == "vendor"
    return frozenset(["cpm-kernels"] if is_packed else [])


def _chatglm_generation(config: Mapping[str, Any], name: str) -> KnownCode:
    if "inner_hidden_size" in config or "position_encoding_2d" in config:
        return _CHATGLM1
    # GLM-4 more than doubled the vocabulary; tokens that a user adds never do.
    vocab = str(config.get("padded_vocab_size"))
    if vocab.isdecimal() and int(vocab) > 2 * _CHATGLM2_AND_3_VOCAB:
        return _GLM4
    # The second and third generations have the same sizes, so only a name tells them apart for certain.
    for hint in (config.get("auto_map"), config.get("_name_or_path"), name):
        if "chatglm3" in str(hint).lower():
            return _CHATGLM3
        if "chatglm2" in str(hint).lower():
            return _CHATGLM2
    return _CHATGLM2 if str(config.get("seq_length")) == str(_CHATGLM2_POSITIONS) else _CHATGLM3
