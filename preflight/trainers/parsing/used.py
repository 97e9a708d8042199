"""The keys of TrainingArguments that every training run computes with."""

from __future__ import annotations

USED_IN_TRAINING = (
    *("per_device_train_batch_size", "gradient_accumulation_steps", "max_steps", "learning_rate", "seed"),
    *("adam_beta1", "adam_beta2", "adam_epsilon", "hub_strategy", "dataloader_num_workers"),
)
