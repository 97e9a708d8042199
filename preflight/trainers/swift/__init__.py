"""ms-swift: TrainingArguments and keys of its own."""

from __future__ import annotations

from preflight.job.formats.keys import plain
from preflight.trainers import training_arguments
from preflight.trainers.spec import Trainer

SPEC = Trainer(
    "ms-swift",
    "ms-swift",
    (*training_arguments.KEYS, plain("model", "model")),
    rules=("preflight.trainers.swift.parser",),
    commands={"swift sft": "sft", "swift pt": "sft", "swift rlhf": None},
    launcher="torchrun",
    is_modelled=False,
)
