"""The keys of TrainingArguments that a training run computes with. Each was run with text, a fraction and no value."""

from __future__ import annotations

from preflight.trainers.start import Start

TAKE_FRACTIONS = ("lora_alpha", "warmup_steps")  # though they are declared as whole numbers
_ALWAYS = """
    dataloader_num_workers gradient_accumulation_steps hub_strategy learning_rate log_level log_level_replica max_steps
    num_train_epochs per_device_train_batch_size seed warmup_steps
"""
_OF_ADAM = ("adam_beta1", "adam_beta2", "adam_epsilon", "weight_decay")


def used_in_training(start: Start) -> list[str]:
    intervals = [f"{name}_steps" for name in ("logging", "save") if start.word(f"{name}_strategy", "steps") == "steps"]
    is_adam = start.job.optim.startswith("adamw_torch") and not start.job.deepspeed
    return [*_ALWAYS.split(), *intervals, *(_OF_ADAM if is_adam else ())]
