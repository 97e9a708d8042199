"""Loading the checkpoint and adding the adapters, as the user's script would."""

from __future__ import annotations

import importlib
import re
from typing import Any

import torch
import transformers

from .checkpoint import TRANSFORMERS_RELEASE, auto_class
from .failure import SilentFailureError
from .kernels import DTYPES
from .plan import Plan

_DTYPE_KEY = "dtype" if TRANSFORMERS_RELEASE >= (4, 56) else "torch_dtype"
_QUANTIZED_LAYERS = {"Linear4bit", "Linear8bitLt"}


def load_model(plan: Plan, folder: str, device: str) -> Any:
    options: dict[str, Any] = {_DTYPE_KEY: DTYPES[plan.dtype], "trust_remote_code": plan.trust_remote_code}
    if plan.attn:
        options["attn_implementation"] = plan.attn
    if plan.quant != "none":
        options["quantization_config"] = transformers.BitsAndBytesConfig(
            load_in_4bit=plan.quant == "4bit",
            load_in_8bit=plan.quant == "8bit",
            bnb_4bit_quant_type="nf4",
            bnb_4bit_use_double_quant=plan.double_quant,
            bnb_4bit_compute_dtype=DTYPES[plan.compute_dtype],
        )
    if device == "cuda" and plan.device_map:
        options["device_map"] = "auto"
    elif plan.quant != "none":
        options["device_map"] = {"": 0 if device == "cuda" else "cpu"}
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=plan.trust_remote_code)
    model = auto_class(config).from_pretrained(folder, **options)
    if plan.quant != "none" and not any(type(module).__name__ in _QUANTIZED_LAYERS for module in model.modules()):
        linear = sum(isinstance(module, torch.nn.Linear) for module in model.modules())
        message = f"{plan.quant} was asked for, but none of the {linear} linear layers was quantized"
        raise SilentFailureError("nothing-quantized", message)
    model.config.use_cache = not plan.trains
    return model if "device_map" in options else model.to(device)


def prepare_for_adapters(plan: Plan, model: Any) -> Any:
    if plan.kbit_upcast and plan.uses_peft:
        peft = importlib.import_module("peft")
        prepare = getattr(peft, "prepare_model_for_kbit_training", None) or peft.prepare_model_for_int8_training
        model = prepare(model, use_gradient_checkpointing=plan.gradient_checkpointing)
    if plan.gradient_checkpointing and plan.method != "full":  # peft does this only for a quantized model
        model.enable_input_require_grads()
    if plan.method == "prefix" and not plan.uses_peft:  # ChatGLM's own P-Tuning
        model.transformer.prefix_encoder.float()
    return model


def adapter_config(plan: Plan, model: Any) -> Any:
    peft = importlib.import_module("peft")
    is_seq2seq = model.config.is_encoder_decoder
    task = "SEQ_2_SEQ_LM" if is_seq2seq else "CAUSAL_LM"
    if plan.method == "prefix":
        return peft.PrefixTuningConfig(task_type=task, num_virtual_tokens=plan.prefix_len)
    targets = list(plan.lora_targets) or _linear_names(model)
    return peft.LoraConfig(
        task_type=task,
        r=plan.lora_rank,
        lora_alpha=plan.lora_rank,
        lora_dropout=plan.lora_dropout,
        target_modules="all-linear" if targets == ["all-linear"] else targets,
        modules_to_save=list(plan.modules_to_save) or None,
        **({"use_dora": True} if plan.dora else {}),
    )


def require_trainable(model: Any) -> None:
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise SilentFailureError("nothing-trainable", "no parameter of the model is trainable")


def _linear_names(model: Any) -> list[str]:
    """Return the names of the linear modules inside the numbered layers.

    Early releases of peft don't know `all-linear`.
    """
    return [
        name
        for name, module in model.named_modules()
        if (isinstance(module, torch.nn.Linear) or type(module).__name__ == "Conv1D") and re.search(r"\.\d+\.", name)
    ]
