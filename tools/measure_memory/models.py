"""Writes a checkpoint of random weights, and loads and prepares it as a user's script would."""

from __future__ import annotations

import gc
import json
import shutil
from pathlib import Path
from typing import Any

import peft
import torch
import transformers

from preflight.base.versions import release
from preflight.job.record import ALL_LINEAR, Job
from tools.measure_memory.plan import Plan

_DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
_DTYPE_KEY = "dtype" if (release(transformers.__version__) or ()) >= (4, 56) else "torch_dtype"


def write_checkpoint(plan: Plan, folder: Path) -> None:
    for code in plan.folder.glob("*.py"):
        shutil.copy(code, folder)
    (folder / "config.json").write_text(json.dumps(plan.config), encoding="utf-8")
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=_has_code(plan))
    with torch.device("meta"):
        model = _auto_class(plan).from_config(config, trust_remote_code=_has_code(plan))
    model.to(torch.bfloat16).to_empty(device="cpu").tie_weights()
    noise = torch.empty(2**22 + 1, dtype=torch.bfloat16).normal_(std=0.02)
    for tensor in model.state_dict().values():
        for piece in tensor.view(-1).split(len(noise)):
            piece.copy_(noise[: len(piece)])
    model.save_pretrained(folder, max_shard_size="100GB")
    if plan.prequantized:
        load(plan._replace(prequantized=False), folder).save_pretrained(folder / "quantized")
        gc.collect()
        torch.cuda.empty_cache()


def load(plan: Plan, folder: Path) -> Any:
    job = plan.job
    options: dict[str, Any] = {_DTYPE_KEY: _DTYPES[job.dtype], "trust_remote_code": _has_code(plan)}
    if job.attn:
        options["attn_implementation"] = job.attn
    if job.quant != "none" and not plan.prequantized:
        options["quantization_config"] = transformers.BitsAndBytesConfig(
            load_in_4bit=job.quant == "4bit",
            load_in_8bit=job.quant == "8bit",
            bnb_4bit_quant_type="nf4",
            bnb_4bit_use_double_quant=job.double_quant,
            bnb_4bit_compute_dtype=_DTYPES[job.compute_dtype],
        )
    source = folder / "quantized" if plan.prequantized else folder
    model = _auto_class(plan).from_pretrained(source, device_map={"": 0}, **options)
    model.config.use_cache = not job.trains
    return model


def prepare(model: Any, job: Job) -> Any:
    """TRL adds the adapters itself, and chooses their dtype."""
    if not job.trains:
        return model
    if job.kbit_upcast:
        model = peft.prepare_model_for_kbit_training(model, use_gradient_checkpointing=job.gradient_checkpointing)
    elif job.gradient_checkpointing and job.method != "full":
        model.enable_input_require_grads()
    adapters = adapter_config(model, job)
    return peft.get_peft_model(model, adapters) if adapters and job.trainer != "trl" else model


def adapter_config(model: Any, job: Job) -> Any:
    task = "SEQ_2_SEQ_LM" if model.config.is_encoder_decoder else "CAUSAL_LM"
    if job.method == "full":
        return None
    if job.method == "prefix":
        return peft.PrefixTuningConfig(task_type=task, num_virtual_tokens=job.prefix_len)
    return peft.LoraConfig(
        task_type=task,
        r=job.lora_rank,
        lora_dropout=job.lora_dropout,
        target_modules=ALL_LINEAR if ALL_LINEAR in job.lora_targets else list(job.lora_targets),
        modules_to_save=list(job.modules_to_save) or None,
        use_dora=job.dora,
    )


def _has_code(plan: Plan) -> bool:
    return any(plan.folder.glob("modeling_*.py"))


def _auto_class(plan: Plan) -> Any:
    seq2seq = plan.config.get("is_encoder_decoder")
    return transformers.AutoModelForSeq2SeqLM if seq2seq else transformers.AutoModelForCausalLM
