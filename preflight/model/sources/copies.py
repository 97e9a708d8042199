"""Taking an id for a copy of a catalogue model, when the hub can't say what it is."""

from __future__ import annotations

import re

from preflight.model.record import Model, Quantization
from preflight.model.sources import catalogue
from preflight.model.sources.names import key_of

# Owners who publish other people's models under the same names, and publishers' own names on ModelScope.
_MIRRORS = frozenset(
    {"unsloth", "nousresearch", "mistral-community", "llm-research", "ai-modelscope", "modelscope", "swift"}
    | {"01ai", "iic", "minimax", "nv-community", "openai-mirror", "openmoss", "paddlepaddle"}
    | {"shanghai_ai_laboratory", "tencent-hunyuan"}
)
_BNB_4BIT = Quantization("bitsandbytes", 4, double_quant=True)
# The endings that say how a copy is stored. None is 16 bits. The first that matches is used.
_ENDINGS = {
    "-unsloth-bnb-4bit": _BNB_4BIT._replace(partial=True),
    "-bnb-(4bit|nf4|nf4-bf16)": _BNB_4BIT,
    "-awq(-int4)?": Quantization("awq", 4),
    "-gptq(-int4)?": Quantization("gptq", 4),
    "-gptq-int8": Quantization("gptq", 8),
    "-(bf16|fp16)": None,
}


def find_copy(name: str) -> Model | None:
    """The catalogue's model that this id seems to be a copy of, under this id; or None."""
    owner, repository = key_of(name)
    if not owner:
        return None
    plain, quantization = _without_ending(repository)
    spellings = [*_renamings(plain), *_renamings(repository), *_renamings(f"{plain}-bf16")]
    if owner in _MIRRORS:  # elsewhere, a name without this ending is the model in its maker's own format
        spellings += [f"{spelling}-hf" for spelling in _renamings(plain)]
    # The owner's own line comes first: Unsloth, for one, publishes Phi converted to a Llama.
    candidates = (f"{prefix}{spelling}" for prefix in (f"{owner}/", "") for spelling in dict.fromkeys(spellings))
    original = next(filter(None, map(catalogue.look_up, candidates)), None)
    if original is None:
        return None
    if plain != repository:
        original = original._replace(quantization=quantization, weight_format=None)
    return original._replace(name=name, figures_from="copy" if owner in _MIRRORS else "namesake", copy_of=original.name)


def stated_quantization(name: str) -> Quantization | None:
    """The quantization that the name's ending states."""
    return _without_ending(key_of(name).repository)[1]


def _without_ending(repository: str) -> tuple[str, Quantization | None]:
    for ending, quantization in _ENDINGS.items():
        if found := re.search(f"{ending}$", repository):
            return repository[: found.start()], quantization
    return repository, None


def _renamings(repository: str) -> tuple[str, ...]:
    """The names that the original may have, the likeliest first."""
    short = re.sub("^meta-|-ms$", "", repository)
    return (repository, short, f"meta-{short}", f"nvidia-{short}")
