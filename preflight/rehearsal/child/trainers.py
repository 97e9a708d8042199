"""The job's own trainer, in whichever form the installed release has it."""

from __future__ import annotations

import importlib
import inspect
import os
from functools import partial
from typing import Any

import transformers

from .loading import adapter_config
from .plan import Plan
from .tokens import batch_of, text_of, word_tokenizer

# The fp16 scaler skips steps until it has halved its scale often enough. Watch ends training once the weights move.
MOST_STEPS = 20
_LEARNING_RATE = 1e-3  # enough to move a bf16 weight
_MOST_ACCUMULATION = 2  # further batches hold no more memory than the second


def build_trainer(plan: Plan, model: Any, tokenizer: Any, device: str) -> Any:
    if plan.uses_trl:
        return _trl_trainer(plan, model, device)
    rows = [{"input_ids": [0]}] * _row_count(plan)
    return transformers.Trainer(
        model=model,
        args=_arguments(transformers.TrainingArguments, plan, device, remove_unused_columns=False),
        data_collator=partial(batch_of, plan=plan, config=model.config, tokenizer=tokenizer),
        train_dataset=rows,
        eval_dataset=rows[: plan.eval_batch_size] if plan.eval_batch_size else None,
    )


def _trl_trainer(plan: Plan, model: Any, device: str) -> Any:
    """Build the job's TRL trainer.

    Over its releases, TRL has moved these settings from the trainer to its config, and renamed them.
    """
    trl, datasets = importlib.import_module("trl"), importlib.import_module("datasets")
    name = plan.trl_trainer[: -len("Trainer")]
    trainer_class, config_class = getattr(trl, f"{name}Trainer"), getattr(trl, f"{name}Config", None)
    settings: dict[str, Any] = {"max_length": plan.seq_len, "max_seq_length": plan.seq_len}
    if plan.has_pairs:
        quarter = plan.seq_len // 4
        row = {"prompt": text_of(quarter), "chosen": text_of(3 * quarter - 1), "rejected": text_of(2 * quarter)}
        rows = [row] * _row_count(plan)
        settings.update(max_prompt_length=2 * quarter, remove_unused_columns=False)
    else:
        rows = [{"text": text_of(plan.seq_len)}] * _row_count(plan)
        settings.update(dataset_text_field="text", **({"loss_type": "nll"} if plan.loss == "full" else {}))
    config_class = config_class or transformers.TrainingArguments
    in_config = {key: value for key, value in settings.items() if _takes(config_class, key)}
    if "max_length" in in_config:
        in_config.pop("max_seq_length", None)
    given = {key: value for key, value in settings.items() if _takes(trainer_class, key) and key not in in_config}
    given["processing_class" if _takes(trainer_class, "processing_class") else "tokenizer"] = word_tokenizer()
    dataset = datasets.Dataset.from_list(rows)
    return trainer_class(
        model=model,
        args=_arguments(config_class, plan, device, **in_config),
        train_dataset=dataset,
        eval_dataset=dataset.select(range(plan.eval_batch_size)) if plan.eval_batch_size else None,
        peft_config=adapter_config(plan, model) if plan.uses_peft else None,
        **given,
    )


def _arguments(kind: Any, plan: Plan, device: str, **more: Any) -> Any:
    arguments = {
        "output_dir": os.path.join(plan.work, "output"),
        "max_steps": MOST_STEPS,
        "per_device_train_batch_size": plan.batch_size,
        "per_device_eval_batch_size": plan.eval_batch_size or 1,
        "gradient_accumulation_steps": min(plan.grad_accum, _MOST_ACCUMULATION),
        "gradient_checkpointing": plan.gradient_checkpointing,
        "bf16": plan.mixed_precision == "bf16",
        "fp16": plan.mixed_precision == "fp16",
        "optim": plan.optim,
        "learning_rate": _LEARNING_RATE,
        "prediction_loss_only": True,
        "save_strategy": "no",
        "report_to": [],
        "disable_tqdm": True,
        **more,
        **{key: value for key, value in plan.step_options.items() if _takes(kind, key)},
    }
    if plan.loss == "liger":
        arguments["use_liger_kernel"] = True
    if device == "cpu":
        arguments["use_cpu" if _takes(kind, "use_cpu") else "no_cuda"] = True
    return kind(**arguments)


def _takes(kind: Any, name: str) -> bool:
    return name in inspect.signature(kind.__init__).parameters


def _row_count(plan: Plan) -> int:
    return max(2 * _MOST_ACCUMULATION * plan.batch_size, plan.eval_batch_size or 0)
