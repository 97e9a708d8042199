"""Guessing the dtypes that nobody gave, so that they work together with those that were given."""

from __future__ import annotations

from typing import Any, Mapping, Sequence

from preflight.machine.record import Gpu, Machine
from preflight.model.record import Model

_AMPERE = (8, 0)
_HALVES = ("fp16", "bf16")
_FP16_KERNELS = ("vendor", "gptq", "awq")  # quantized checkpoints whose kernels are written for fp16
# These releases of peft give adapters the dtype of the layer that they wrap; the others keep them in fp32.
_PEFT_WITH_HALF_ADAPTERS = ((0, 6), (0, 12))


def best_half(cards: Sequence[Gpu]) -> str:
    """Return "bf16", or "fp16" if one of the cards is older than Ampere."""
    capabilities = [card.compute_capability for card in cards if card.vendor == "nvidia" and card.compute_capability]
    return "fp16" if capabilities and min(capabilities) < _AMPERE else "bf16"


def guess_precision(known: Mapping[str, Any], machine: Machine, model: Model | None, card_half: str) -> dict[str, str]:
    """Return guesses for the weights' dtype, the compute dtype and mixed precision.

    `known` holds the method, the quantization, and any of the three dtypes.
    """
    half = _half_in_use(known, model, card_half)
    trains_loaded_weights = _trains_loaded_weights(known, machine)

    dtype = known.get("dtype", half)
    if "dtype" not in known and half == "fp16":
        # fp16's gradient scaler refuses trainable weights that are themselves 16-bit.
        scaled = known.get("mixed_precision") == "fp16"
        if known["method"] == "full" or (scaled and trains_loaded_weights):
            dtype = "fp32"

    mixed_precision = half
    scaler_would_fail = half == "fp16" and dtype in _HALVES and trains_loaded_weights
    if known["method"] == "inference" or scaler_would_fail or dtype not in (half, "fp32"):
        mixed_precision = "no"
    return {"dtype": dtype, "compute_dtype": half, "mixed_precision": mixed_precision}


def _half_in_use(known: Mapping[str, Any], model: Model | None, card_half: str) -> str:
    if card_half == "fp16":
        return card_half
    for name in ("mixed_precision", "dtype", "compute_dtype"):
        if known.get(name) in _HALVES:
            return str(known[name])
    if model and model.quantization and model.quantization.method in _FP16_KERNELS:
        return "fp16"
    return card_half


def _trains_loaded_weights(known: Mapping[str, Any], machine: Machine) -> bool:
    """Return whether what is trained has the dtype that the model was loaded in."""
    if known["method"] != "lora" or known["quant"] != "none":
        return bool(known["method"] == "full")
    peft = machine.release_of("peft")
    first, past_last = _PEFT_WITH_HALF_ADAPTERS
    return peft is not None and first <= peft < past_last
