"""The settings that an installed trainer declares."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any, Dict, Mapping, NamedTuple, Sequence

from tools.verify_trainers.mutations import read_trainer
from tools.verify_trainers.run import run_script
from tools.verify_trainers.stacks import Stack, interpreter

# What these do depends on a GPU, other processes, a server or the real model, so a run here would prove nothing.
NOT_DRAWN = re.compile(
    r"(^|_)(hub|hf|push|wandb|swanlab|mlflow|comet|trackio|otel|gradio|ray|server|host|port|url|token|revision|vllm|"
    r"sglang|cpu|cuda|mps|npu|tpu|ipex|kt|mca|device|ddp|fsdp|fsdp2|deepspeed|parallel|backend|compile|dynamo|fp16|"
    r"bf16|float16|bfloat16|tf32|fp8|workers|proc|processes|timeout|debug|local|offloading|offload|kernel)(_|$)"
)


class Option(NamedTuple):
    types: Sequence[str]
    choices: Sequence[Any]
    default: Any


Options = Dict[str, Option]


class Declared(NamedTuple):
    options: Mapping[str, Options]  # by base
    registries: Mapping[str, Sequence[str]]  # by the key that takes their names

    def of_all_bases(self) -> Options:
        return {key: option for options in self.options.values() for key, option in options.items()}


def declared(envs: Path, stack: Stack) -> Declared:
    """What the stack's own classes and registries hold. The answer is kept in its environment's folder."""
    trainer = read_trainer(stack.trainer)
    saved = envs / stack.name / "options.json"
    if not saved.exists():
        paths = {*trainer.registries.values(), *(path for paths in trainer.classes.values() for path in paths)}
        run_script(interpreter(envs, stack.name), "list_options.py", saved, *sorted(map(stack.spell, paths)))
    found = json.loads(saved.read_bytes())
    options = {
        base: {key: Option(**fields) for path in paths for key, fields in found[stack.spell(path)].items()}
        for base, paths in trainer.classes.items()
    }
    return Declared(options, {key: found[stack.spell(path)] for key, path in trainer.registries.items()})


def drawable(options: Options) -> Options:
    return {key: option for key, option in options.items() if not key.startswith("_") and not NOT_DRAWN.search(key)}
