"""What each trainer silently does where the user says nothing, as read from its source.

A library whose version is unknown counts as the newest. The versions were read from the releases on each side of
the change, and LLaMA-Factory's and axolotl's defaults from 0.9.6 and 0.18.
"""

from __future__ import annotations

from typing import Any, Callable, Mapping

from preflight.base.versions import Release
from preflight.job.layer import Decision, Layer
from preflight.job.record import ALL_LINEAR, Origin
from preflight.job.settings import AUTO
from preflight.machine.record import Machine

Said = Mapping[str, Any]  # the values that the user gave, by the Job's field

_ADAPTER_SETTINGS = {"lora_rank", "lora_dropout", "lora_targets"}


def trainer_defaults(trainer: str, said: Said, machine: Machine, card_half: str) -> Layer:
    return {**training_arguments_defaults(machine), **_TRAINERS[trainer](said, machine, card_half)}


def training_arguments_defaults(machine: Machine) -> Layer:
    optim = "adamw_torch"
    if not _at_least(machine, "transformers", (4, 32)):
        optim = "adamw_hf"
    elif _at_least(machine, "transformers", (4, 54)) and _at_least(machine, "torch", (2, 8)):
        optim = "adamw_torch_fused"
    return _layer(
        "transformers",
        batch_size=("per_device_train_batch_size", 8),
        grad_accum=("gradient_accumulation_steps", 1),
        gradient_checkpointing=("gradient_checkpointing", False),
        mixed_precision=("bf16", "no"),
        optim=("optim", optim),
    )


def _transformers(said: Said, machine: Machine, card_half: str) -> Layer:
    if _at_least(machine, "transformers", (5,)):
        dtype = ("dtype", AUTO)
    else:
        dtype = ("torch_dtype", "fp16" if _is_quantized(said) else "fp32")
    return {
        **_layer(
            "transformers",
            dtype=dtype,
            compute_dtype=("bnb_4bit_compute_dtype", "fp32"),
            double_quant=("bnb_4bit_use_double_quant", False),
        ),
        **_layer("peft", lora_rank=("r", 8), lora_dropout=("lora_dropout", 0.0)),
    }


def _trl(said: Said, machine: Machine, card_half: str) -> Layer:
    layer = _transformers(said, machine, card_half)
    layer.update(_layer("trl", seq_len=("max_length", 1024), lora_rank=("lora_r", 16)))
    layer.update(_layer("trl", lora_dropout=("lora_dropout", 0.05)))
    if not _wants_adapters(said):
        layer.update(_layer("trl", method=("use_peft", "full")))
    if _at_least(machine, "trl", (0, 19)):
        layer.update(_layer("trl", mixed_precision=("bf16", "bf16")))
    layer.update(_layer("trl", gradient_checkpointing=("gradient_checkpointing", _at_least(machine, "trl", (0, 22)))))
    if _at_least(machine, "trl", (0, 26)):
        dtype = "fp32" if _at_least(machine, "trl", (0, 27)) else AUTO
        layer.update(_layer("trl", dtype=("dtype", dtype), kbit_upcast=("", False)))
    if _at_least(machine, "trl", (1, 7)):
        layer.update(_layer("trl", loss=("loss_type", "chunked")))
    if said.get("dtype") in ("fp16", "bf16"):
        layer.update(_layer("trl", compute_dtype=("dtype", said["dtype"])))
    return layer


def _llamafactory(said: Said, machine: Machine, card_half: str) -> Layer:
    # It casts whatever is trained to fp32, except under ZeRO-3.
    trains_in_fp32 = said.get("method") == "full" and said.get("strategy") != "zero3"
    precision = said.get("mixed_precision")
    computes_in = {"compute_dtype": (precision, precision)} if precision in ("fp16", "bf16") else {}
    return _layer(
        "llamafactory",
        **computes_in,
        method=("finetuning_type", "lora"),
        dtype=("", "fp32" if trains_in_fp32 else AUTO),
        seq_len=("cutoff_len", 2048),
        gradient_checkpointing=("disable_gradient_checkpointing", True),
        lora_rank=("lora_rank", 8),
        lora_dropout=("lora_dropout", 0.0),
        lora_targets=("lora_target", (ALL_LINEAR,)),
        double_quant=("double_quantization", True),
        kbit_upcast=("upcast_layernorm", False),
    )


def _axolotl(said: Said, machine: Machine, card_half: str) -> Layer:
    precision = said.get("mixed_precision", card_half)
    dtype = "fp32" if precision == "no" else precision
    layer = _layer(
        "axolotl",
        dtype=("bf16", dtype),
        compute_dtype=("bf16", dtype),
        mixed_precision=("bf16", card_half),
        batch_size=("micro_batch_size", 1),
        seq_len=("sequence_len", 512),
        optim=("optimizer", "adamw_torch_fused"),
        gradient_checkpointing=("gradient_checkpointing", False),
        double_quant=("", True),
        kbit_upcast=("", False),  # it casts back to the training dtype whatever peft has cast to fp32
    )
    if not _wants_adapters(said):
        layer.update(_layer("axolotl", method=("adapter", "full")))
    return layer


_TRAINERS: dict[str, Callable[[Said, Machine, str], Layer]] = {
    "transformers": _transformers,
    "trl": _trl,
    "llamafactory": _llamafactory,
    "axolotl": _axolotl,
}


def _layer(library: str, **defaults: tuple[str, object]) -> Layer:
    """Each default is the setting's name in that library, and its value."""
    return {name: Decision(value, Origin("library", library, key)) for name, (key, value) in defaults.items()}


def _at_least(machine: Machine, package: str, wanted: Release) -> bool:
    installed = machine.release_of(package)
    return installed is None or installed >= wanted


def _is_quantized(said: Said) -> bool:
    return said.get("quant") in ("4bit", "8bit")


def _wants_adapters(said: Said) -> bool:
    return _is_quantized(said) or not _ADAPTER_SETTINGS.isdisjoint(said)
